"""Which way the viewer's axes run through the patient."""

import numpy as np
from napari import Viewer
from napari.layers import Image
from nibabel.orientations import aff2axcodes

from napari_ihmrf.plugin.placement import KEY

OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))


def topmost_scan(viewer: Viewer) -> Image | None:
    """The visible image that covers the others."""
    return next((e for e in reversed(viewer.layers) if isinstance(e, Image) and e.visible), None)


def anatomical_directions(viewer: Viewer) -> dict[int, str]:
    """For each of the viewer's axes, the letter that it runs towards in the topmost scan.

    It is empty unless that is certain: another reader's layer, or one that the user has turned or
    mirrored, gets no letters.
    """
    layer = topmost_scan(viewer)
    placement = layer.metadata.get(KEY) if layer else None
    if not (layer and placement and placement.volume.oriented):
        return {}
    shape = tuple(layer.level_shapes[0][: layer.ndim])
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    steps = np.array([layer.data_to_world(step) - origin for step in np.eye(layer.ndim)])
    is_upright = (np.diag(steps) > 0.9 * np.linalg.norm(steps, axis=1)).all()
    if shape != placement.shown_shape or not is_upright:
        return {}
    # napari matches a layer's axes with the viewer's last ones.
    axes = range(viewer.dims.ndim - layer.ndim, viewer.dims.ndim)
    return dict(zip(axes, aff2axcodes(placement.affine), strict=False))
