"""The extras that need the brain's anatomy. docs/measures.md describes them."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from napari_ihmrf.anatomy.standard_space import SPACE
from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.errors import InputError, InputWarning, warn
from napari_ihmrf.io import nifti
from napari_ihmrf.io.names import with_description, with_entity
from napari_ihmrf.io.regions import Regions
from napari_ihmrf.io.tsv import Cell, encode_rows
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.results.brain import NO_BRAIN, NO_SIDES, TISSUE_OF_NAME, LabelledBrain
from napari_ihmrf.results.five_tissues import FIVE_TISSUES, five_tissue_image
from napari_ihmrf.results.saved import LABELS, TABLE, encode_sidecar
from napari_ihmrf.settings import Extra

Encoders = dict[str, Callable[[], bytes]]

_IN_MNI_SPACE = {"mni", "transforms", "regions"}
_OF_THE_BRAIN = {"structures", "brain-mask", "5tt", *_IN_MNI_SPACE}


def check_brain_extras(inputs: Subject, extras: Collection[Extra], regions: Regions | None) -> None:
    """Refuse, before the fit, what these inputs are sure not to give."""
    asked, keywords = _asked(extras, regions), inputs.keywords
    is_2d = len(inputs.grid.shape) < 3 or keywords["only_slice"] is not None
    if asked and (is_2d or keywords["priors"] is None):
        raise InputError(f"Leave out {_listed(asked)}, or give other inputs. {NO_BRAIN}")
    if asked & _IN_MNI_SPACE and not inputs.grid.oriented:
        raise InputError(f"Leave out {_listed(asked & _IN_MNI_SPACE)}. {NO_SIDES}")


def brain_files(
    stem: str,
    brain: LabelledBrain | None,
    extras: Collection[Extra],
    regions: Regions | None,
    fractions: Callable[[], SiteArray] | None,
) -> Encoders:
    """Those that can be made. The rest get a warning, so that the labels are still saved.

    `fractions` are in the order of the brain's names. Labels that were edited on disk have none.
    """
    asked = _asked(extras, regions)
    if impossible := asked if brain is None else not brain.has_sides and asked & _IN_MNI_SPACE:
        reason = NO_SIDES if brain else NO_BRAIN
        warn(f"No files were written for {_listed(impossible)}. {reason}", InputWarning)
        asked -= impossible
    files: Encoders = {}
    if brain is None:
        return files
    if "brain-mask" in asked:
        name = with_description(stem, "brain") + "_mask.nii.gz"
        files[name] = lambda: nifti.encode(brain.mask.view(np.uint8), brain.grid)
    if "structures" in asked:
        files |= _structure_files(with_description(stem, "aseg"), brain)
    if regions and "regions" in asked:
        files |= _region_files(with_entity(stem, "seg", regions.title), brain, regions)
    if "transforms" in asked:
        files |= _transform_files(stem, brain)
    if fractions and "mni" in asked:
        files |= _mni_files(with_entity(stem, "space", SPACE), brain, fractions)
    if fractions and "5tt" in asked:
        files |= _five_tissue_files(with_description(stem, "5tt"), brain, fractions)
    return files


def _asked(extras: Collection[Extra], regions: Regions | None) -> set[str]:
    return _OF_THE_BRAIN.intersection(extras) | ({"regions"} if regions else set())


def _listed(names: Collection[str]) -> str:
    return ", ".join(map(repr, sorted(names)))


def _structure_files(stem: str, brain: LabelledBrain) -> Encoders:
    def table() -> bytes:
        rows = [(n, name, brain.structures_ml[name]) for n, name in brain.structure_names.items()]
        return encode_rows([["index", "name", "volume_ml"], *rows])

    return {
        stem + LABELS: lambda: nifti.encode(brain.structures, brain.grid, labels=True),
        stem + TABLE: table,
    }


def _region_files(stem: str, brain: LabelledBrain, regions: Regions) -> Encoders:
    def table() -> bytes:
        volumes = brain.regions_ml(regions)
        rows: list[list[Cell]] = [
            [n, name, *volumes[name].values()] for n, name in regions.names.items()
        ]
        return encode_rows([["index", "name", *(f"{t.lower()}_ml" for t in TISSUE_OF_NAME)], *rows])

    return {
        stem + LABELS: lambda: nifti.encode(brain.region_labels(regions), brain.grid, labels=True),
        stem + TABLE: table,
    }


def _transform_files(stem: str, brain: LabelledBrain) -> Encoders:
    from napari_ihmrf.results import transforms  # h5py is slow to import

    return {
        f"{stem}_from-orig_to-{SPACE}_mode-image_xfm.h5": lambda: transforms.encode_to_mni(
            brain.standard_space, brain.grid.affine
        ),
        f"{stem}_from-{SPACE}_to-orig_mode-image_xfm.h5": lambda: transforms.encode_from_mni(
            brain.standard_space, brain.grid.affine
        ),
    }


def _mni_files(stem: str, brain: LabelledBrain, fractions: Callable[[], SiteArray]) -> Encoders:
    def encode(index: int, modulate: bool) -> bytes:
        return nifti.encode_image(brain.to_mni(fractions()[index], modulate=modulate))

    files: Encoders = {}
    for index, name in enumerate(brain.names.values()):
        if name in TISSUE_OF_NAME:
            plain = with_entity(stem, "label", name)
            files[f"{plain}_probseg.nii.gz"] = partial(encode, index, False)
            modulated = with_description(plain, "modulated")
            files[f"{modulated}_probseg.nii.gz"] = partial(encode, index, True)
    return files


def _five_tissue_files(
    stem: str, brain: LabelledBrain, fractions: Callable[[], SiteArray]
) -> Encoders:
    return {
        f"{stem}_probseg.nii.gz": lambda: nifti.encode(
            five_tissue_image(brain, fractions()), brain.grid
        ),
        f"{stem}_probseg.json": partial(encode_sidecar, {"LabelMap": FIVE_TISSUES}),
    }
