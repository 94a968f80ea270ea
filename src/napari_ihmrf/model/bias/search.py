"""Finds the bias field, when neither it nor the classes are known."""

import numpy as np

from napari_ihmrf.model.bias.fit import BiasFit
from napari_ihmrf.model.bias.polynomial import BiasField
from napari_ihmrf.model.count.ladder import Ladder, climb
from napari_ihmrf.model.count.mixture import Mixture
from napari_ihmrf.model.count.views import Sample, condense
from napari_ihmrf.model.image import Image
from napari_ihmrf.model.kernels.run import Run
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.settings import Settings

_STAGE = "Fitting the bias field"
# A field that the user asks for is at least this flexible.
_REQUESTED_DEGREE = 2


def find_bias(
    image: Image[Lattice], patches: Sample, settings: Settings, run: Run
) -> BiasField | None:
    """The field, unless the evidence is for none."""
    run.report(_STAGE, 0.3)
    starts = [BiasFit(image, patches, _REQUESTED_DEGREE if settings.bias_field is True else 0)]
    # Pairs of patches find a strong field, but can also take a staircase of classes for one.
    from_pairs = starts[0].started_from_pairs(np.random.default_rng(settings.seed))
    if from_pairs.field.coefficients.any():
        starts.append(from_pairs)
    ladders = [Ladder(condense(start.corrected()), settings.seed) for start in starts]
    for _ in climb(ladders, settings.truncation, run):
        run.report(_STAGE, 0.3)
    mixtures = [ladder.best.mixture for ladder in ladders]
    best = int(np.argmax([_sharpness(mixture) for mixture in mixtures]))
    for _ in starts[best].refine(mixtures[best]):
        run.report(_STAGE, 0.3)

    field = starts[best].field
    return field if field.coefficients.any() else None


def _sharpness(mixture: Mixture) -> float:
    """The free energy a site, without the cost of the labels, which neighbours would mostly pay."""
    shares = mixture.sizes / mixture.sizes.sum()
    return float(mixture.free_energy / mixture.points.weights.sum() - shares @ np.log(shares))
