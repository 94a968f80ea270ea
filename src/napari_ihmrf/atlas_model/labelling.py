"""Labels every voxel of a mask, by mean-field sweeps of the MRF under the fitted model."""

from typing import NamedTuple

import numpy as np
from nibabel.affines import voxel_sizes

from napari_ihmrf.anatomy import atlas
from napari_ihmrf.anatomy.atlas import AtlasClass
from napari_ihmrf.arrays import SiteArray, chunks
from napari_ihmrf.atlas_model.classes import N_CLASSES
from napari_ihmrf.atlas_model.loop import HeadFit
from napari_ihmrf.atlas_model.segments import Segments
from napari_ihmrf.memory import check_memory
from napari_ihmrf.model import hyperparameters as hyper
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.label_update import RULED_OUT
from napari_ihmrf.model.mean_field import LogWeights, Marginals, MeanField, pack_log_weights
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.progress import report
from napari_ihmrf.settings import Settings

_CHUNK = 16384
# The sweeps are watched at this many voxels.
_PROBE_VOXELS = 8192


class Observed(NamedTuple):
    """A column for each site of a lattice."""

    values: SiteArray
    """Without the bias field."""
    log_priors: LogWeights


class Labelling(NamedTuple):
    """The posterior over the segments."""

    marginals: Marginals
    beta: float
    converged: bool


def observe(
    head: HeadFit, lattice: Lattice, executor: Executor, *, with_extracranial: bool
) -> Observed:
    """Correct the voxels, and look up the deformed atlas at each."""
    scan, (spatial_prior, _, bias) = head.scan, head.model
    n_bytes = len(lattice) * (N_CLASSES + 8 + 12 * len(scan.channels))
    check_memory(n_bytes, "Segmenting this image", "Give a smaller mask, or downsample it.")
    shape = scan.content.shape
    axes = np.meshgrid(*(np.arange(n, dtype=np.float32) for n in shape), indexing="ij", copy=False)
    images = [*axes, scan.content, *scan.channels]
    x, y, z, content, *raw = executor.map(lattice.to_sites, images)
    values = np.empty((len(raw), len(lattice)), np.float32)
    log_priors = np.empty((N_CLASSES, len(lattice)), np.uint8)
    present = 1 - spatial_prior.padded.astype(np.float32)[:, None]

    def fill(span: slice) -> None:
        indices = np.array([x[span], y[span], z[span]]).T
        places = spatial_prior.registration.place(indices)
        values[:, span] = scan.standardise([row[span] for row in raw]) / bias.at(places)
        priors = spatial_prior.at("fine", places, spatial_prior.registration.deform(places))
        if not head.has_skull:
            # Whoever stripped the scan has said that what is left is inside the skull.
            priors[AtlasClass.OUTER_CSF] += priors[atlas.EXTRACRANIAL].sum(axis=0)
        logs = np.float32(hyper.ATLAS_WEIGHT) * np.log(priors * present)
        if with_extracranial:
            # The padding is air, whatever its value.
            is_padding = ~content[span]
            logs[AtlasClass.AIR, is_padding] = -2 * RULED_OUT
            values[:, span][:, is_padding] = head.model.components.air[:, None]
        log_priors[:, span] = pack_log_weights(logs)

    executor.map(fill, chunks(len(lattice), _CHUNK))
    return Observed(values, log_priors)


def label_voxels(
    head: HeadFit,
    lattice: Lattice,
    observed: Observed,
    segments: Segments,
    settings: Settings,
    executor: Executor,
) -> Labelling:
    """Sweep until the fractions settle. The rest of the model is held as the loop left it."""
    components = head.model.components
    # The larger the voxels, the less a neighbour says about a folded cortex.
    finest_mm = voxel_sizes(head.model.spatial_prior.registration.affine).min()
    nats = hyper.NEIGHBOUR_NATS / max(finest_mm, 1)
    beta = nats / (lattice.degree or 1) if settings.beta == "auto" else settings.beta
    components = components._replace(
        class_log_weights=hyper.ATLAS_WEIGHT * components.class_log_weights,
        pair_log_weights=np.full_like(
            components.pair_log_weights, np.log(hyper.MRF_MIXTURE_WEIGHT)
        ),
    )
    likelihood, prior = components.likelihood(), components.label_prior(segments.of_component, beta)
    mean_field = MeanField(lattice, observed.values, len(segments))
    probe = lattice.some_cells(_PROBE_VOXELS)
    before, converged = mean_field.stored_fractions(probe), not beta
    for sweep in range(settings.max_sweeps * bool(beta)):
        mean_field.sweep(
            likelihood, prior if sweep else prior._replace(beta=0.0), executor, observed.log_priors
        )
        report("Labelling", 1, len(segments), mean_field.preview)
        after = mean_field.stored_fractions(probe)
        if converged := bool(np.abs(after - before).sum(axis=0).mean() / 2 < hyper.SETTLED):
            break
        before = after
    marginals = mean_field.marginals(likelihood, prior, executor, observed.log_priors)
    return Labelling(marginals, beta, converged)
