"""Chooses what a model sees of an image: voxels or superpixels, and values or features."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_ihmrf.arrays import LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.memory import check_memory
from napari_ihmrf.model import tissue
from napari_ihmrf.model.engine import Engine
from napari_ihmrf.model.field import field_bytes
from napari_ihmrf.model.fit import Fit, Parameters
from napari_ihmrf.model.image import Image, pooled_image, voxel_image
from napari_ihmrf.model.kernels.run import Run, start_run
from napari_ihmrf.model.scene import Scene, prepare
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.preprocess.read import Inputs
from napari_ihmrf.progress import ProgressCallback
from napari_ihmrf.settings import Settings
from napari_ihmrf.voxels import Voxels

if TYPE_CHECKING:
    from napari_ihmrf.preprocess.features.superpixels import Superpixels

# For SLIC: what brings standardised values to a lightness's range.
_AS_LIGHTNESS = 20
# While features are made, a voxel takes about as much memory as this many channels do.
_FEATURE_CHANNELS = 12


class Fitter:
    """One image under one model. Fits at different counts share the work that they can."""

    voxels: Voxels

    def __init__(self, inputs: Inputs, settings: Settings) -> None:
        if inputs.priors and settings.model != "tissue":
            raise InputError("priors need model='tissue'.")
        self._inputs, self._settings = inputs, settings
        self._lattice = _lattice(inputs, settings)
        self._engine: Engine | None = None

    def fit(self, n_segments: int | None, progress: ProgressCallback | None) -> Fit:
        """Fit this many segments, or as many as the model chooses."""
        with start_run(self._settings.threads, progress) as run:
            run.report("Sampling the image", 0.2)
            self._engine = self._engine or self._start(run)
            return self._engine.fit(n_segments, run)

    def parameters(self, fit: Fit, label_of_row: LabelArray) -> Parameters:
        """The fit's, with its columns traced back to the input's channels."""
        parameters = fit.parameters(label_of_row)
        if self._settings.features:
            return parameters._replace(channels=[])
        if self._settings.superpixels:
            return parameters._replace(
                channels=[self.voxels.image.channels[c] for c in parameters.channels]
            )
        return parameters

    def _start(self, run: Run) -> Engine:
        image = voxel_image(self._lattice, self._inputs.channels, run)
        scene = (
            self._see_features(image, run)
            if self._settings.features
            else self._see_values(image, run)
        )
        maps = np.array([self._lattice.to_sites(each) for each in self._inputs.priors], np.float32)
        if self.voxels.superpixels:
            maps = self.voxels.superpixels.means(maps).astype(np.float32)
        return Engine(scene, maps, self._settings)

    def _see_values(self, image: Image[Lattice], run: Run) -> Scene:
        scene = prepare(image, self._settings, run)
        self.voxels = Voxels(image, scene.values, scene.bias)
        if not self._settings.superpixels:
            return scene
        colours = _AS_LIGHTNESS * np.array([self._lattice.to_box(row) for row in scene.values])
        superpixels = self._make_superpixels(colours, run)
        means = superpixels.means(scene.values)
        noise = np.sqrt(
            np.median(superpixels.means((scene.values - means[:, superpixels.sites]) ** 2), axis=1)
        )
        means = means * image.scale[:, None] + image.centre[:, None]
        return prepare(pooled_image(superpixels, means, noise * image.scale), self._settings, run)

    def _see_features(self, image: Image[Lattice], run: Run) -> Scene:
        run.report("Measuring colour and texture", 0.3)
        from napari_ihmrf.preprocess.features.describe import (
            Description,  # scikit-image is slow to import
        )

        self.voxels = Voxels(image, image.release_values(), None)
        description = Description(
            self._lattice, self._inputs.channels, run, is_rgb=self._inputs.is_rgb
        )
        graph: Graph = self._lattice
        if self._settings.superpixels:
            graph = superpixels = self._make_superpixels(description.colours, run)
            features = description.of(superpixels)
        else:
            features = description.at_voxels()
        return prepare(Image(graph, list(features), are_features=True), self._settings, run)

    def _make_superpixels(self, colours: SiteArray, run: Run) -> "Superpixels":
        run.report("Making superpixels", 0.4)
        from napari_ihmrf.preprocess.features.superpixels import Superpixels

        superpixels = Superpixels(self._lattice, colours, self._settings.superpixels or 0)
        self.voxels = replace(self.voxels, superpixels=superpixels)
        return superpixels


def _lattice(inputs: Inputs, settings: Settings) -> Lattice:
    """The mask's, unless it cannot have the neighbours asked for, or would not fit in memory."""
    falloff = tissue.FALLOFF if settings.model == "tissue" else 0.0
    lattice = Lattice(inputs.mask, inputs.grid.spacing, settings.connectivity, falloff)
    if settings.connectivity in (4, 8) and lattice.extent.min() > 1:
        raise InputError(
            f"connectivity {settings.connectivity} is for 2D images. Choose 6, 18 or 26."
        )
    if settings.connectivity in (6, 18, 26) and inputs.mask.ndim == 2:
        raise InputError(f"connectivity {settings.connectivity} is for 3D images. Choose 4 or 8.")
    # The tissue model's count is not known yet, so `Field` checks again.
    fewest = 1 if settings.model == "tissue" else settings.truncation
    n_bytes = field_bytes(lattice, 1 if settings.superpixels else settings.n_segments or fewest)
    n_channels = len(inputs.channels) + _FEATURE_CHANNELS * bool(settings.features)
    n_bytes += n_channels * (4 * len(lattice.inside) + 12 * len(lattice))
    check_memory(n_bytes, "Segmenting this image", "Give a smaller mask, or downsample it.")
    return lattice
