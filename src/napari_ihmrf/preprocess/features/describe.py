"""An image's colour and texture features, each scaled so that 1 is the least SD of a class."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from napari_ihmrf.arrays import Array, SiteArray
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.preprocess.features.colour import perceptual_colours
from napari_ihmrf.preprocess.features.layout import eigenmap
from napari_ihmrf.preprocess.features.superpixels import Superpixels
from napari_ihmrf.preprocess.features.texture import pool, texture

# Lightness counts least, because shading changes it within one object.
_LAB_WEIGHTS = (0.175, 0.5, 0.5)
_CHANNEL_WEIGHT = 0.25
_TEXTURE_WEIGHTS = (8, 4, 8, 5, 5)
_LAYOUT_WEIGHT = 4.5
_LAYOUT_PARTS = 500
# In pixels.
_DETAIL = 5


class Description:
    """Features over a lattice's box, along a first axis."""

    def __init__(
        self, lattice: Lattice, channels: Sequence[Array], executor: Executor, *, is_rgb: bool
    ) -> None:
        self._lattice = lattice
        inside = lattice.box(lattice.inside)
        self.colours = perceptual_colours(list(map(lattice.crop, channels)), inside, is_rgb=is_rgb)
        self._shaded = slice(1 if is_rgb else None)
        lightness = self.colours[self._shaded].mean(axis=0)
        # A volume is read as a stack of its finest planes.
        self._across = int(lattice.spacing.argmax())
        textures = np.moveaxis(
            texture(np.moveaxis(lightness, self._across, 0), executor), 1, 1 + self._across
        )
        weights = _LAB_WEIGHTS if is_rgb else (_CHANNEL_WEIGHT,) * len(channels)
        self._features = np.concatenate([self.colours, textures])
        self._features *= np.reshape(weights + _TEXTURE_WEIGHTS, (-1, 1, 1, 1)).astype(np.float32)

    def at_voxels(self) -> SiteArray:
        """Texture belongs to an area, so it is pooled."""
        n_colours, axes = len(self.colours), {1, 2, 3} - {1 + self._across}
        colours = self._features[:n_colours].copy()
        # Fine detail belongs to the texture. Left in the colour, it would split a striped region.
        for axis in axes:
            colours[self._shaded] = ndimage.median_filter(
                colours[self._shaded], _DETAIL, axes=(axis,)
            )
        return np.concatenate([colours, pool(self._features[n_colours:], axes)])

    def of(self, superpixels: Superpixels) -> Array:
        """Their means, and their layout."""
        lattice = self._lattice
        features = np.array([lattice.from_box(each) for each in self._features])
        means = superpixels.means(features)
        parts, appearance = superpixels, means
        if not 0.8 * _LAYOUT_PARTS < len(parts) < 1.25 * _LAYOUT_PARTS:
            parts = Superpixels(lattice, self.colours, _LAYOUT_PARTS)
            appearance = parts.means(features)
        places = (
            lattice.positions(lattice.cells_of(np.arange(len(lattice))))
            * np.nan_to_num(lattice.spacing, posinf=0)[:, None]
        )
        sides = (lattice.extent * lattice.spacing)[lattice.extent > 1]
        centres = parts.means(places) / np.exp(np.log(sides).mean())
        layout = _LAYOUT_WEIGHT * eigenmap(appearance, centres, parts.borders, parts.sizes)
        return np.vstack([means, superpixels.means(layout[:, parts.sites])])
