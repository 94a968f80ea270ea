"""Finds the bias field, when neither it nor the classes are known."""

import numpy as np

from napari_ihmrf.model.bias.fit import BiasFit
from napari_ihmrf.model.bias_field import BiasField
from napari_ihmrf.model.count.histogram import VoxelSample, make_histogram
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.selection import ModelSelection, select_models
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.model.standardise import StandardisedImage
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

_STAGE = "Fitting the bias field"
# A field that the user asks for is at least this flexible.
_REQUESTED_DEGREE = 2


def find_bias(
    image: StandardisedImage[Lattice], patches: VoxelSample, settings: Settings, executor: Executor
) -> BiasField | None:
    """The field, unless the evidence is for none."""
    report(_STAGE, 0.3)
    starts = [BiasFit(image, patches, _REQUESTED_DEGREE if settings.bias_field is True else 0)]
    # Pairs of patches find a strong field, but can also take a staircase of classes for one.
    from_pairs = starts[0].started_from_pairs(np.random.default_rng(settings.seed))
    if from_pairs.field.coefficients.any():
        starts.append(from_pairs)
    axes = patches.principal_axes()
    samples = [start.corrected() for start in starts]
    selections = [
        ModelSelection(make_histogram(sample.projected(axes)), settings.seed) for sample in samples
    ]
    for _ in select_models(selections, settings.truncation, executor):
        report(_STAGE, 0.3)
    mixtures = [selection.best.mixture for selection in selections]
    best = int(np.argmax([_sharpness(mixture) for mixture in mixtures]))
    mixture, sample = mixtures[best], samples[best]
    if len(axes) < len(sample.values):
        mass = mixture.pure_responsibilities(axes @ sample.values) * sample.weights
        mixture = mixture.described_by(make_histogram(sample).points, sample.values, mass)
    for _ in starts[best].refine(mixture):
        report(_STAGE, 0.3)

    field = starts[best].field
    return field if field.coefficients.any() else None


def _sharpness(mixture: Mixture) -> float:
    """The free energy per site, without the labels' entropy, most of which the MRF removes."""
    shares = mixture.sizes / mixture.sizes.sum()
    return float(mixture.free_energy / mixture.points.weights.sum() - shares @ np.log(shares))
