"""A brain's labels with the atlas's place in them: all that structures and standard space need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import nibabel as nib
import numpy as np

from napari_ihmrf.anatomy import standard_space, structures
from napari_ihmrf.anatomy.deformation import Registration
from napari_ihmrf.anatomy.label_registration import Tissue
from napari_ihmrf.anatomy.standard_space import ATLAS_TO_MNI, StandardSpace
from napari_ihmrf.anatomy.tissues import CSF, GM, LESION, WM
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, LabelArray
from napari_ihmrf.blas import single_threaded_blas
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.regions import Regions
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.results.brain_mask import enclose_brain
from napari_ihmrf.results.saved import SavedResult

NO_BRAIN = (
    "Anatomy is known only in a 3D scan of a human brain in which the atlas has named GM and WM. "
    "Segment such a scan with the default priors, and keep those names."
)
NO_SIDES = (
    "MNI space needs left and right, but the scan has no orientation, or one that contradicts its "
    "anatomy. Give a file or a nibabel image with the true affine."
)

TISSUE_OF_NAME = {CSF: Tissue.CSF, GM: Tissue.GM, WM: Tissue.WM, LESION: Tissue.LESION}

# A header that is further than this from the anatomy is wrong, and may as well be mirrored.
_MOST_TURN_DEGREES = 70


@dataclass(frozen=True, eq=False)
class LabelledBrain:
    """Named labels and their affine registration to the atlas.

    It needs no fit, so labels that were edited on disk are measured as any others are.
    """

    labels: LabelArray
    names: Mapping[int, str]
    """Of the segments, by label."""
    grid: Volume
    to_atlas: FloatArray
    """The affine registration, from the grid's indices to the atlas's millimetres."""
    threads: int | None = 1
    _last_regions: dict[Regions, Array] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def tissues(self) -> LabelArray:
        """Each voxel's `Tissue`."""
        tissue_of_label = np.full(256, Tissue.OTHER, np.uint8)
        tissue_of_label[0] = Tissue.UNLABELLED
        for label, name in self.names.items():
            tissue_of_label[label] = TISSUE_OF_NAME.get(name, Tissue.OTHER)
        return tissue_of_label[self.labels]

    @cached_property
    def mask(self) -> BoolArray:
        """See `Segmentation.brain_mask`."""
        return enclose_brain(self.tissues, [Tissue.GM, Tissue.WM, Tissue.LESION], self.grid.spacing)

    @cached_property
    def has_sides(self) -> bool:
        """Whether left and right are known. The atlas is symmetric, so only a header can tell."""
        left, _, right = np.linalg.svd((self.to_atlas @ np.linalg.inv(self.grid.affine))[:3, :3])
        cosine = (np.trace(left @ right) - 1) / 2
        return self.grid.oriented and bool(cosine > np.cos(np.radians(_MOST_TURN_DEGREES)))

    @cached_property
    def structure_names(self) -> dict[int, str]:
        """By their numbers in `structures`."""
        return structures.structure_names(sided=self.has_sides)

    @cached_property
    def structures(self) -> LabelArray:
        """See `Segmentation.structures`."""
        return structures.label_structures(
            self.tissues, self._atlas, self.threads, sided=self.has_sides
        )

    @cached_property
    def structures_ml(self) -> dict[str, float]:
        """By name."""
        flat = self.structures.ravel("K")
        counts = np.bincount(flat[flat > 0], minlength=256)
        voxel_ml = self.grid.voxel_ml
        return {name: int(counts[n]) * voxel_ml for n, name in self.structure_names.items()}

    def is_subcortical(self, where: BoolArray) -> BoolArray:
        """For the voxels of a mask, whether any GM in them would be subcortical."""
        as_gm = where.view(np.uint8) * np.uint8(Tissue.GM)
        found = structures.label_structures(as_gm, self._atlas, self.threads, sided=False)
        return np.isin(found, structures.SUBCORTICAL_GM, kind="table")

    @cached_property
    def standard_space(self) -> StandardSpace:
        """The registration to the template."""
        if not self.has_sides:
            raise InputError(NO_SIDES)
        return StandardSpace.of(self.tissues, self.to_atlas, self.threads)

    @single_threaded_blas()
    def to_mni(self, array: Array, *, modulate: bool = False) -> nib.Nifti1Image:
        """See `Segmentation.to_mni`."""
        array = np.asarray(array)
        if array.shape != self.labels.shape or array.dtype.kind not in "buif":
            raise InputError(
                f"The array holds {array.dtype} and has shape {array.shape}. Give one of real "
                f"numbers on the scan's grid, of shape {self.labels.shape}."
            )
        space = self.standard_space
        if modulate:
            data = space.to_template(array.astype(np.float32, copy=False))
            data *= space.scan_voxels_per_voxel * np.float32(1000 * self.grid.voxel_ml)
        else:
            data = space.to_template(array.view(np.uint8) if array.dtype == bool else array)
        image = nib.Nifti1Image(data, standard_space.AFFINE, dtype=data.dtype)
        image.set_qform(standard_space.AFFINE, "mni")
        image.set_sform(standard_space.AFFINE, "mni")
        image.header.set_xyzt_units("mm")
        return image

    @single_threaded_blas()
    def from_mni(self, image: Any) -> Array:
        """See `Segmentation.from_mni`."""
        if isinstance(image, np.ndarray) and image.shape == standard_space.SHAPE:
            image = Volume(image, standard_space.AFFINE)
        volume = as_volume(image)
        if not volume.oriented or volume.data.ndim != 3:
            raise InputError(
                f"{volume.name} has no place in MNI space. Give a 3D file or nibabel image, or an "
                f"array on the template's grid, of shape {standard_space.SHAPE}."
            )
        return self.standard_space.to_scan(volume.data, volume.affine)

    @single_threaded_blas()
    def region_labels(self, regions: Regions) -> Array:
        """The region of each labelled voxel."""
        if (found := self._last_regions.get(regions)) is None:
            found = self.standard_space.to_scan(regions.labels, regions.affine) * (self.labels > 0)
            self._last_regions.clear()
            self._last_regions[regions] = found
        return found

    def regions_ml(self, regions: Regions) -> dict[str, dict[str, float]]:
        """By region and then by tissue."""
        region_labels = self.region_labels(regions)
        inside, numbers = region_labels > 0, list(regions.names)
        pairs = np.searchsorted(numbers, region_labels[inside]) * len(Tissue) + self.tissues[inside]
        counts = np.bincount(pairs, minlength=len(numbers) * len(Tissue)).reshape(-1, len(Tissue))
        return {
            region: {name: float(row[tissue]) for name, tissue in TISSUE_OF_NAME.items()}
            for region, row in zip(regions.names.values(), counts * self.grid.voxel_ml, strict=True)
        }

    @property
    def affine_to_mni(self) -> FloatArray:
        """The affine registration as a sidecar keeps it: from the scan's millimetres to MNI's."""
        return np.asarray(ATLAS_TO_MNI @ self.to_atlas @ np.linalg.inv(self.grid.affine))

    @cached_property
    def _atlas(self) -> Registration:
        return structures.register_atlas(self.tissues, self.to_atlas, self.threads)


def labelled_brain(
    labels: LabelArray,
    names: Mapping[int, str],
    grid: Volume,
    to_atlas: FloatArray | None,
    threads: int | None = 1,
) -> LabelledBrain | None:
    """`None` unless the atlas was registered, and GM and WM are named."""
    if to_atlas is None or not {GM, WM} <= set(names.values()):
        return None
    return LabelledBrain(labels, names, grid, to_atlas, threads)


def require(brain: LabelledBrain | None) -> LabelledBrain:
    """For a user who has asked for something that cannot do without it."""
    if brain is None:
        raise InputError(NO_BRAIN)
    return brain


def saved_brain(saved: SavedResult, labels: LabelArray, scan: Volume) -> LabelledBrain | None:
    """Likewise for a result on disk, whose labels have been put on its scan's grid."""
    names = {row.label: row.name for row in saved.table}
    return labelled_brain(labels, names, scan, saved_to_atlas(saved, scan))


def saved_to_atlas(saved: SavedResult, scan: Volume) -> FloatArray | None:
    """The affine registration that a sidecar keeps, as `LabelledBrain.to_atlas`."""
    to_mni = saved.sidecar.get("AffineToMNI")
    return np.linalg.solve(ATLAS_TO_MNI, to_mni) @ scan.affine if to_mni else None
