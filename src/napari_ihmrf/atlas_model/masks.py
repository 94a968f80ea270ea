"""The masks that a fitted atlas gives: the inside of the skull, and the whole head."""

import numpy as np

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.arrays import BoolArray, SiteArray, bounding_box, chunks, largest_piece
from napari_ihmrf.atlas_model.coarse_image import CoarseImage, atlas_bounds
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.model.kernels.executor import Executor

# The most that air has of the brain's intensity.
_AIR = 0.15
_PLANES = 16


def intracranial_mask(head: HeadFit, executor: Executor) -> BoolArray:
    """All that the deformed atlas puts inside the skull. A scan with none keeps its own mask."""
    from scipy import ndimage  # slow to import

    scan, registration = head.scan, head.model.spatial_prior.registration
    if not head.has_skull:
        return scan.content

    def probability(places: SiteArray) -> SiteArray:
        return atlas.intracranial_probability().at(registration.deform(places))

    bounds = atlas_bounds(registration.affine, scan.content.shape)
    mask = np.zeros(scan.content.shape, np.bool_, order="F")
    inside = CoarseImage.of(probability, registration.affine, bounds, 2.5, executor)

    def fill(planes: slice) -> None:
        z = range(bounds[2].start, bounds[2].stop)[planes]
        block = *bounds[:2], slice(z.start, z.stop)
        mask[block] = inside.at(block) > 0.5

    executor.map(fill, chunks(bounds[2].stop - bounds[2].start, _PLANES))
    box = bounding_box(mask)
    padding = mask[box] & ~scan.content[box]
    if padding.any():
        # Dark voxels that merely have the padding's value are told from it by being enclosed.
        pieces = ndimage.label(np.pad(~scan.content[box], 1, constant_values=True).T)[0]
        is_outside = pieces.T[1:-1, 1:-1, 1:-1] == pieces.flat[0]
        mask[box] &= ~is_outside & np.isfinite(scan.channels[0][box])
    return mask


def head_mask(head: HeadFit) -> BoolArray:
    """All but the air round the head."""
    from scipy import ndimage  # slow to import

    scan, affine = head.scan, head.model.spatial_prior.registration.affine
    if scan.is_stripped:
        return scan.content
    whole = tuple(slice(0, length) for length in scan.content.shape)
    depth, indices = CoarseImage.of(atlas.depth().at, affine, whole, 2.0)
    sparse = np.ix_(*(each.clip(max=s.stop - 1) for each, s in zip(indices, whole, strict=True)))
    values = scan.standardise([scan.channels[0][sparse].ravel()]).reshape(depth.shape)
    values = ndimage.gaussian_filter(np.nan_to_num(values) * scan.content[sparse], 0.75)
    solid = largest_piece((values > _AIR) | (depth > -8))
    # The airways are open at one end, so they are holes only in cross-section.
    for axis in range(3):
        in_plane = np.expand_dims(ndimage.generate_binary_structure(2, 1), axis)
        solid = ndimage.binary_fill_holes(solid, in_plane)
    return scan.content & (CoarseImage(solid.astype(np.float32), indices).at(whole) > 0.5)
