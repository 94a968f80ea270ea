"""An image made ready for any model: sampled, and with its bias field taken out."""

from typing import NamedTuple, cast

import numpy as np

from napari_ihmrf.arrays import SiteArray, slabs
from napari_ihmrf.model.bias.polynomial import BiasField
from napari_ihmrf.model.bias.search import find_bias
from napari_ihmrf.model.count.sampling import sample_patches, sample_sites
from napari_ihmrf.model.count.views import Sample
from napari_ihmrf.model.image import Image
from napari_ihmrf.model.kernels.run import Run
from napari_ihmrf.model.sites.graph import Graph
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.settings import Settings


class Scene(NamedTuple):
    """All values are standardised and corrected."""

    image: Image[Graph]
    values: SiteArray
    """Of every site."""
    bias: BiasField | None
    singles: Sample
    patches: Sample


def prepare(image: Image[Graph], settings: Settings, run: Run) -> Scene:
    """Only intensities on a lattice can have a field."""
    rng = np.random.default_rng(settings.seed)
    singles = sample_sites(image, rng)
    patches = sample_patches(image, singles, rng)
    is_likely = settings.model == "tissue" and not singles.is_noiseless
    is_wanted = is_likely if settings.bias_field == "auto" else settings.bias_field
    bias = None
    if is_wanted and isinstance(image.graph, Lattice) and not image.are_features:
        bias = find_bias(cast(Image[Lattice], image), patches, settings, run)
    values = image.release_values(run)
    if bias:
        fields = bias.at_sites(run)
        run.map(
            lambda slab: bias.correct(values[slab], fields[slab], values[slab]), slabs(values.shape)
        )
        singles, patches = singles.corrected(bias, fields), patches.corrected(bias, fields)
    return Scene(image, values, bias, singles, patches)
