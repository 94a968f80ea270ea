"""The way into the models: observations and settings in, a `Posterior` out."""

from napari_ihmrf.errors import ConvergenceWarning, InputError, warn
from napari_ihmrf.model.inference import warn_if_unsettled
from napari_ihmrf.model.kernels.executor import Executor
from napari_ihmrf.model.observations import Observations
from napari_ihmrf.model.posterior import Posterior
from napari_ihmrf.model.published import fit_published
from napari_ihmrf.model.tissue import ClassSearch, fit_tissue, search_classes
from napari_ihmrf.settings import Settings


def find_classes(
    observations: Observations, settings: Settings, executor: Executor
) -> ClassSearch | None:
    """The tissue model's classes at each count. The published models find theirs as they label."""
    return search_classes(observations, settings, executor) if settings.model == "tissue" else None


def fit_labels(
    observations: Observations,
    search: ClassSearch | None,
    n_segments: int | None,
    settings: Settings,
    executor: Executor,
) -> Posterior:
    """Label the sites with this many segments, or with as many as the model chooses."""
    n_sites, most = len(observations.graph), settings.truncation
    if n_segments and n_segments > n_sites:
        raise InputError(f"{n_sites} sites cannot make {n_segments} segments. Ask for fewer.")
    if search is None:
        posterior = fit_published(observations, n_segments, settings, executor)
    else:
        best = search.selection.best_count
        if not n_segments and best > most:
            message = (
                f"The evidence favours more than {most} segments. Raise max_segments to see them."
            )
            warn(message, ConvergenceWarning)
        count = n_segments or min(best, most)
        posterior = fit_tissue(observations, search, count, settings, executor)
    warn_if_unsettled(posterior.converged, settings)
    if n_segments and (n_occupied := posterior.n_occupied) < n_segments:
        message = (
            f"Only {n_occupied} of the {n_segments} segments kept any voxel, and the others are "
            "left out. Ask for fewer, or lower beta."
        )
        warn(message, ConvergenceWarning)
    return posterior
