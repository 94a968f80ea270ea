"""Birth and death moves for the components of atypical tissue, such as lesions and tumours.

A component is born among the brain's voxels that no other explains. It lives while the evidence for
it exceeds a penalty, and while it is unlike every normal tissue and mixture.
"""

import numpy as np

from napari_ihmrf.anatomy.fields import Field, sum_at_nodes
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, SiteArray
from napari_ihmrf.atlas_model import contrasts
from napari_ihmrf.atlas_model.classes import CSF, GM, MASS, N_NORMAL, WM
from napari_ihmrf.atlas_model.components import Components
from napari_ihmrf.atlas_model.expectation import Voxels
from napari_ihmrf.atlas_model.scan import Sample
from napari_ihmrf.model import hyperparameters as hyper

# The spacing of the nodes of a local share, and the SD of its blur.
_LOCAL_MM = 4.0
_MOST_CANDIDATES = 400
_MOST_COMPONENTS = 4
# A body of atypical tissue ends where it fills less than this share of the volume.
_BODY = 0.3


def coherence(sample: Sample, voxels: Voxels) -> Field | None:
    """What the atypical class's prior gains from the atypical voxels round each place."""
    if not voxels.atypical.size:
        return None
    share, spacing = _local_share(sample, voxels.atypical.sum(axis=1))
    return Field(np.float32(hyper.ATYPICAL_COHERENCE) * share**2, spacing)


def after_moves(
    components: Components, sample: Sample, voxels: Voxels, *, is_first: bool
) -> Components:
    """Delete the components that the data do not support, and propose one more."""
    kept: list[int] = []
    for k, nats in enumerate(_evidence(sample, voxels.atypical), N_NORMAL):
        if nats > 0 and _is_atypical(components.gaussians.mean[[k]], components.keeping(kept))[0]:
            kept.append(k)
    outliers = voxels.outliers
    if is_first:
        # WM would soon widen over a heavy load of lesions, which would then be no outliers.
        outliers = np.minimum(voxels.atypical_priors / hyper.LESION_IN_WM, 1) ** 2
    return _after_birth(components.keeping(kept), sample, voxels, outliers)


def with_masses_apart(
    components: Components, sample: Sample, voxels: Voxels
) -> tuple[Components, Field | None, FloatArray]:
    """Divide each component between masses and WM lesions, and keep the parts that have evidence.

    It returns the components, where the masses are, and each atypical component's evidence.
    """
    masses, components = _find_masses(sample, voxels), components.with_masses()
    in_mass = masses.at(sample.places) if masses else np.float32(0)
    parts = np.hstack([voxels.atypical * (1 - in_mass), voxels.atypical * in_mass])
    evidence, means = _evidence(sample, parts), components.gaussians.mean
    # The rest of a mass takes over the voxels of a part that is too small to be worth a segment.
    is_large = parts.sum(axis=0) * sample.voxel_mm3 > 1000 * hyper.MASS_ML / 2
    is_lesion = contrasts.could_be_lesion(means[N_NORMAL:], means)
    is_mass = components.class_of[N_NORMAL:] == MASS
    kept = np.flatnonzero((evidence > 0) & np.where(is_mass, is_large, is_lesion))
    return components.keeping((N_NORMAL + kept).tolist()), masses, evidence[kept]


def _evidence(sample: Sample, posteriors: SiteArray) -> FloatArray:
    """For each column's component, the coarsened log-likelihood that it adds, less its penalty."""
    gains = -np.log1p(-np.minimum(posteriors, 0.999)).sum(axis=0, dtype=float)
    return np.asarray(gains * sample.voxel_mm3 / hyper.INDEPENDENT_MM3 - hyper.COMPONENT_PENALTY)


def _find_masses(sample: Sample, voxels: Voxels) -> Field | None:
    """1 in and round each large body of atypical tissue that does not keep to the WM, or else 0."""
    from scipy import ndimage  # slow to import

    posterior = voxels.atypical.sum(axis=1)
    bodies, count = ndimage.label(_local_share(sample, posterior).values[..., 0] > _BODY)
    both = np.column_stack([posterior, posterior * voxels.grey_matter])
    sums = sum_at_nodes(sample.places, both, _LOCAL_MM).reshape(-1, 2)
    whole, in_grey = (np.bincount(bodies.ravel(), each, count + 1) for each in sums.T)
    is_mass = whole * sample.voxel_mm3 > 1000 * hyper.MASS_ML
    is_mass &= in_grey > hyper.MASS_SHARE_IN_GM * whole
    is_mass[0] = False
    if not is_mass.any():
        return None
    region = ndimage.binary_dilation(is_mass[bodies], iterations=2)
    return Field(region[..., None].astype(np.float32), _LOCAL_MM)


def _after_birth(
    components: Components, sample: Sample, voxels: Voxels, outliers: SiteArray
) -> Components:
    """With a new component at the densest cluster of unexplained values, if there is one."""
    if len(components.class_of) - N_NORMAL >= _MOST_COMPONENTS:
        return components
    candidates = np.flatnonzero(outliers > 0.05)
    candidates = candidates[_is_atypical(voxels.corrected[candidates], components)]
    if not len(candidates):
        return components
    places, weights = sample.places[candidates], outliers[candidates]
    # An outlier counts where lesions are common, or among other outliers.
    nearby = _local_share(sample._replace(places=places), weights).at(places)[:, 0]
    plausible = voxels.atypical_priors[candidates] / hyper.LESION_IN_WM + 10 * nearby**2
    weights = weights * np.minimum(plausible, 1)
    count = float(weights.sum())
    if count * sample.voxel_mm3 / hyper.INDEPENDENT_MM3 < hyper.COMPONENT_PENALTY / 8:
        return components
    every = slice(None, None, len(candidates) // _MOST_CANDIDATES + 1)
    values = voxels.corrected[candidates[every]]
    whitened = _whiten(values, components)
    kernel = np.exp(-np.square(whitened[:, None] - whitened).sum(axis=-1) / 8) * weights[every]
    densest = kernel[kernel.sum(axis=1).argmax()]
    return components.with_atypical(densest @ values / densest.sum(), count)


def _is_atypical(values: Array, components: Components) -> BoolArray:
    """For rows of values: whether each is hyperintense, and unlike all that the model has."""
    means = _whiten(components.gaussians.mean, components)
    # Each rival is a line: all mixtures of two tissues, or an atypical component alone.
    ends = [(CSF, GM), (GM, WM), (CSF, WM), *((k, k) for k in range(N_NORMAL, len(means)))]
    starts, stops = means[np.transpose(ends)]
    offsets, steps = _whiten(values, components)[:, None] - starts, stops - starts
    shares = np.clip((offsets * steps).sum(axis=-1) / (np.square(steps).sum(axis=-1) + 1e-9), 0, 1)
    distances = np.square(offsets - shares[..., None] * steps).sum(axis=-1).min(axis=1)
    is_bright = contrasts.is_hyperintense(values, components.gaussians.mean)
    return np.asarray(is_bright & (distances > hyper.ATYPICAL_DISTANCE**2))


def _whiten(values: Array, components: Components) -> FloatArray:
    return np.asarray(values @ np.linalg.cholesky(np.linalg.inv(components.noise_covariance)))


def _local_share(sample: Sample, weights: SiteArray) -> Field:
    """The share of the volume round each place that some of the sample's voxels make up."""
    from scipy.ndimage import gaussian_filter  # slow to import

    volumes = weights[:, None] * np.float32(sample.voxel_mm3 / _LOCAL_MM**3)
    sums = sum_at_nodes(sample.places, volumes, _LOCAL_MM)
    return Field(np.minimum(gaussian_filter(sums, 1, radius=2, axes=(0, 1, 2)), 1), _LOCAL_MM)
