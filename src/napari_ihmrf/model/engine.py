"""The way into the models: a scene and settings in, a `Fit` out."""

from napari_ihmrf.arrays import SiteArray
from napari_ihmrf.errors import ConvergenceWarning, InputError, warn
from napari_ihmrf.model import tissue
from napari_ihmrf.model.fit import Fit
from napari_ihmrf.model.kernels.run import Run
from napari_ihmrf.model.published import fit_published
from napari_ihmrf.model.scene import Scene
from napari_ihmrf.settings import Settings


class Engine:
    """One scene under one model. Fits at different counts share the work that they can."""

    def __init__(self, scene: Scene, maps: SiteArray, settings: Settings) -> None:
        """`maps` has a row for each probability map, if there are any."""
        self._scene, self._maps, self._settings = scene, maps, settings
        self._tissue: tissue.TissueModel | None = None

    def fit(self, n_segments: int | None, run: Run) -> Fit:
        """Fit this many segments, or as many as the model chooses."""
        settings, n_sites = self._settings, len(self._scene.image.graph)
        if n_segments and n_segments > n_sites:
            raise InputError(f"{n_sites} sites cannot make {n_segments} segments. Ask for fewer.")
        if settings.model == "tissue":
            fit = self._fit_tissue(n_segments, run)
        else:
            fit = fit_published(self._scene, n_segments or settings.truncation, settings, run)
        if not fit.converged:
            message = (
                f"The fit had not converged after {settings.max_sweeps} sweeps. Raise max_sweeps."
            )
            warn(message, ConvergenceWarning)
        return fit

    def _fit_tissue(self, n_segments: int | None, run: Run) -> Fit:
        self._tissue = self._tissue or tissue.TissueModel(
            self._scene, self._maps, self._settings, run
        )
        best, most = self._tissue.best_count, self._settings.truncation
        if not n_segments and best > most:
            message = (
                f"The evidence favours more than {most} segments. Raise max_segments to see them."
            )
            warn(message, ConvergenceWarning)
        return self._tissue.label(n_segments or min(best, most), run)
