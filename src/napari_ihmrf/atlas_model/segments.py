"""Which components make up each segment, and what the segments are called."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from napari_ihmrf.anatomy import atlas, tissues
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import IntArray
from napari_ihmrf.atlas_model.classes import ATYPICAL, MASS, N_NORMAL, TISSUE_OF_CLASS
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.model import hyperparameters as hyper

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


class _Candidate(NamedTuple):
    """Some components that may be given a segment of their own."""

    components: Sequence[int]
    evidence: float = 0.0
    name: str | None = None


def choose_segments(
    head: HeadFit, count: int | None, most: int, *, with_extracranial: bool
) -> Segments | None:
    """Those that the data support, or this many if the model can give them."""
    class_of = head.model.components.class_of
    outside = range(len(AtlasClass))[atlas.EXTRACRANIAL] if with_extracranial else ()
    required = [_Candidate(np.flatnonzero(class_of == each).tolist()) for each in outside]
    supported = _atypical_candidates(head)
    optional = supported + [_Candidate(each, -hyper.COMPONENT_PENALTY) for each in _FURTHER]
    fewest = len(tissues.TISSUES) + len(required)
    count = count or min(fewest + len(supported), most)
    if not fewest <= count <= fewest + len(optional):
        return None

    chosen = sorted(required + optional[: count - fewest], key=lambda each: each.name is None)
    segment_of = TISSUE_OF_CLASS[class_of]
    for segment, candidate in enumerate(chosen, len(tissues.TISSUES)):
        segment_of[candidate.components] = segment
    totals = np.cumsum([0.0, *(each.evidence for each in optional)])
    return Segments(
        segment_of,
        [*tissues.TISSUES, *(each.name for each in chosen if each.name)],
        dict(enumerate((totals - totals.max()).tolist(), fewest)),
    )


def _atypical_candidates(head: HeadFit) -> list[_Candidate]:
    """Each component of a mass, and all WM lesions together, by falling evidence."""
    class_of, evidence = head.model.components.class_of, np.pad(head.evidence, (N_NORMAL, 0))
    candidates = [_Candidate([k], evidence[k]) for k in np.flatnonzero(class_of == MASS).tolist()]
    if lesions := np.flatnonzero(class_of == ATYPICAL).tolist():
        candidates.append(_Candidate(lesions, evidence[lesions].sum(), tissues.LESION))
    return sorted(candidates, key=lambda each: -each.evidence)
