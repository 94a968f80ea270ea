"""What a model is fitted to: standardised values without their bias field, and samples of them."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np

from napari_ihmrf.arrays import FloatArray, SiteArray, slabs
from napari_ihmrf.model.bias.search import find_bias
from napari_ihmrf.model.bias_field import BiasField
from napari_ihmrf.model.count.histogram import VoxelSample
from napari_ihmrf.model.count.sampling import sample_patches, sample_sites
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import NOTHING
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import StandardisedImage
from napari_ihmrf.settings import Settings


@dataclass(frozen=True, eq=False)
class Observations:
    """The values at a graph's sites. In the input's units they are `values · scale + centre`."""

    graph: Graph
    values: SiteArray
    """One row for each channel, and one column for each site."""
    centre: FloatArray
    scale: FloatArray
    channels: list[int]
    """Which of the input's channels the rows are."""
    bias: BiasField | None
    """What has been taken out of the values and of both samples."""
    singles: VoxelSample
    patches: VoxelSample
    is_pooled: bool
    """Whether the values are means over areas, so that patches would reveal nothing more."""
    priors: SiteArray = field(default_factory=NOTHING.copy)
    """One row for each prior probability map, if there are any."""


def observe(
    image: StandardisedImage[Graph], settings: Settings, executor: Executor
) -> Observations:
    """Sample an image and correct it. Only intensities on a lattice can have a bias field."""
    rng = np.random.default_rng(settings.seed)
    singles = sample_sites(image, rng)
    patches = sample_patches(image, singles, rng)
    is_likely = settings.model == "tissue" and not singles.is_noiseless
    is_wanted = is_likely if settings.bias_field == "auto" else settings.bias_field
    bias = None
    if is_wanted and isinstance(image.graph, Lattice) and not image.are_features:
        bias = find_bias(cast(StandardisedImage[Lattice], image), patches, settings, executor)
    values = image.at_sites(executor)
    if bias:
        fields = bias.at_sites(executor)
        executor.map(
            lambda slab: bias.correct(values[slab], fields[slab], values[slab]), slabs(values.shape)
        )
        singles, patches = singles.corrected(bias, fields), patches.corrected(bias, fields)
    return Observations(
        image.graph,
        values,
        image.centre,
        image.scale,
        image.channels,
        bias,
        singles,
        patches,
        image.is_pooled,
    )
