"""Colours in CIELAB, where equal distances look about equally different."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.color import rgb2lab

from napari_ihmrf.arrays import Array, BoolArray, SiteArray


def perceptual_colours(channels: Sequence[Array], inside: BoolArray, *, is_rgb: bool) -> SiteArray:
    """The channels along a first axis. Any that are not RGB are stretched to a lightness's range.

    Outside the mask each voxel takes its nearest inside, so that the mask's edge is no texture.
    """
    colours = np.array(channels, np.result_type(*channels, np.float32))
    if not inside.all():
        nearest = ndimage.distance_transform_edt(
            ~inside, return_distances=False, return_indices=True
        )
        colours = colours[:, *nearest]
    if is_rgb and colours.min() >= 0:
        highest = colours.max()
        white = 1 if highest <= 1 else max(highest, 255)
        return np.asarray(rgb2lab(colours.astype(np.float32) / white, channel_axis=0), np.float32)
    for channel in colours:
        low, high = np.quantile(channel[inside], [0.005, 0.995])
        channel[...] = np.clip(100 * (channel - low) / (high - low or 1), -50, 150)
    return colours.astype(np.float32)
