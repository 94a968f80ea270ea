"""The way into the models: arrays and settings in, a `Fit` out."""

import warnings
from collections.abc import Sequence

from napari_ihmrf.arrays import Array, BoolArray
from napari_ihmrf.errors import ConvergenceWarning, InputError
from napari_ihmrf.model import tissue
from napari_ihmrf.model.fit import Fit
from napari_ihmrf.model.image import Image
from napari_ihmrf.model.lattice import Lattice
from napari_ihmrf.model.published import fit_published
from napari_ihmrf.model.run import Run, start_run
from napari_ihmrf.progress import ProgressCallback
from napari_ihmrf.settings import Settings


class Engine:
    """One image under one model. Fits at different counts share the work that they can."""

    def __init__(
        self,
        channels: Sequence[Array],
        mask: BoolArray,
        spacing: tuple[float, ...],
        settings: Settings,
    ) -> None:
        self._settings = settings
        connectivity = settings.neighbours(max(2, sum(length > 1 for length in mask.shape)))
        falloff = tissue.FALLOFF if settings.model == "tissue" else 0.0
        self._image = Image(Lattice(mask, spacing, connectivity, falloff), channels)
        self._tissue: tissue.TissueModel | None = None

    def fit(self, n_segments: int | None, progress: ProgressCallback | None) -> Fit:
        """Fit this many segments, or as many as the model chooses."""
        settings, n_sites = self._settings, len(self._image.lattice)
        if n_segments and n_segments > n_sites:
            raise InputError(f"{n_sites} voxels cannot make {n_segments} segments. Ask for fewer.")
        with start_run(settings.threads, progress) as run:
            run.report("Sampling the image", 0.2)
            if settings.model == "tissue":
                fit = self._fit_tissue(n_segments, run)
            else:
                fit = fit_published(self._image, n_segments or settings.truncation, settings, run)
        if not fit.converged:
            message = (
                f"The fit had not converged after {settings.max_sweeps} sweeps. Raise max_sweeps."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return fit

    def _fit_tissue(self, n_segments: int | None, run: Run) -> Fit:
        self._tissue = self._tissue or tissue.TissueModel(self._image, self._settings, run)
        best, most = self._tissue.best_count, self._settings.truncation
        if not n_segments and best > most:
            message = (
                f"The evidence favours more than {most} segments. Raise max_segments to see them."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self._tissue.label(n_segments or min(best, most), run)
