"""Which components make up each segment, and what the segments are called."""

from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas, tissues
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import IntArray
from napari_ihmrf.atlas_model.components import ATYPICAL, N_CLASSES, N_NORMAL
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.model import hyperparameters as hyper

_CSF, _GM, _WM = range(len(tissues.TISSUES))

TISSUE_OF_CLASS = np.full(N_CLASSES, _CSF)
TISSUE_OF_CLASS[atlas.BRAIN] = TISSUE_OF_CLASS[ATYPICAL:] = _WM
TISSUE_OF_CLASS[AtlasClass.CORTEX] = TISSUE_OF_CLASS[atlas.NUCLEI] = _GM

# What is set apart, in turn, for a user who asks for more segments than the data support.
_FURTHER = (
    [AtlasClass.THALAMUS, AtlasClass.PUTAMEN, AtlasClass.PALLIDUM],
    [AtlasClass.VENTRICLES, AtlasClass.CHOROID_PLEXUS],
    [AtlasClass.BRAINSTEM],
)


class Segments(NamedTuple):
    """Segments are numbered from 0, and the named ones come first."""

    of_component: IntArray
    names: list[str]
    evidence: dict[int, float]
    """In nats relative to the best, for each count that the atlas model can give."""

    def __len__(self) -> int:
        return int(self.of_component.max()) + 1


def choose_segments(
    head: HeadFit, count: int | None, most: int, *, with_extracranial: bool
) -> Segments | None:
    """Those that the data support, or this many if the model can give them.

    Unless `with_extracranial`, whatever looks like skull or scalp counts as CSF, as dura does.
    """
    class_of = head.model.components.class_of
    segment_of = TISSUE_OF_CLASS[class_of]
    is_lesion = class_of[N_NORMAL:] == ATYPICAL
    lesions = np.flatnonzero(is_lesion)
    groups = [lesions] * bool(len(lesions)) + list(np.flatnonzero(~is_lesion)[:, None])
    groups.sort(key=lambda group: -head.evidence[group].sum())

    # Each candidate is some components, and the evidence for giving them a segment of their own.
    outside = range(len(AtlasClass))[atlas.EXTRACRANIAL] if with_extracranial else ()
    required = [np.flatnonzero(class_of == each) for each in outside]
    optional = [N_NORMAL + group for group in groups] + [np.array(each) for each in _FURTHER]
    gains = [head.evidence[group].sum() for group in groups]
    gains += [-hyper.COMPONENT_PENALTY] * len(_FURTHER)
    fewest = len(tissues.TISSUES) + len(required)
    count = count or min(fewest + len(groups), most)
    if not fewest <= count <= fewest + len(optional):
        return None

    chosen = required + optional[: count - fewest]
    named = [each for each in chosen if np.array_equal(each, N_NORMAL + lesions)]
    for segment, members in enumerate(
        named + [c for c in chosen if all(c is not n for n in named)], 3
    ):
        segment_of[members] = segment
    totals = np.cumsum([0.0, *gains])
    evidence = dict(enumerate((totals - totals.max()).tolist(), fewest))
    return Segments(segment_of, [*tissues.TISSUES, *[tissues.LESION] * len(named)], evidence)
