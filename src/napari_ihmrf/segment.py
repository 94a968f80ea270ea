"""The whole method: read the subject, prepare its voxels, fit the model, describe the result."""

from collections.abc import Sequence
from typing import Any, Literal

from napari_ihmrf.fitting.intensity import fit_by_intensity
from napari_ihmrf.fitting.prepare import prepare
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.preprocess.subject import Subject, read_subject
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.segmentation import Segmentation, describe
from napari_ihmrf.settings import Features, Model, Process, Settings


def segment_volume(
    source: Any,
    *,
    mask: Any = "auto",
    priors: Any = None,
    series: str | int | Sequence[str | int | None] | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
    only_slice: Sequence[int] | None = None,
    model: Model = Settings.model,
    n_segments: int | None = Settings.n_segments,
    max_segments: int | None = Settings.max_segments,
    connectivity: int | None = Settings.connectivity,
    beta: float | Literal["auto"] = Settings.beta,
    bias_field: bool | Literal["auto"] = Settings.bias_field,
    features: Features | None = Settings.features,
    superpixels: int | None = Settings.superpixels,
    sticks: Process = Settings.sticks,
    max_sweeps: int = Settings.max_sweeps,
    threads: int | None = Settings.threads,
    seed: int = Settings.seed,
    progress: ProgressCallback | None = None,
) -> Segmentation:
    """Segment a 2D or 3D image, and choose the number of segments.

    Args:
        source: A path (see `load_volume`), a NumPy array, a nibabel or SimpleITK image, a `Volume`,
            or a list with one of these for each channel. The first sets the grid.
        mask: "auto" leaves out the padding, and the air round a head. "brain" extracts the brain.
            `None` keeps every voxel. An array, image or path keeps those where it is not 0. Voxels
            that are not finite are always left out.
        priors: "mni" registers the ICBM152 tissue maps. Or your own probability maps: a list of
            arrays, images or paths, one file of several volumes, or one array with them along its
            first axis.
        series: Which volume to read where a path holds several, or a list: one for each channel.
        spacing: The voxel size in mm. By default the file's, or 1.
        channel_axis: The axis along which the source holds its channels, if it does.
        only_slice: An axis and an index, to segment that slice alone, in 2D.
        model, n_segments, max_segments, connectivity, beta, bias_field, features, superpixels,
            sticks, max_sweeps, threads, seed: See `Settings`, or `ihmrf segment --help`.
        progress: Called with a `Progress` as the fit goes on. Returning `False` cancels it.

    Raises:
        InputError: For anything that the user can put right.
        Cancelled: If `progress` returned `False`.

    Warns:
        ConvergenceWarning: If the fit met `max_sweeps` or `max_segments` before it had settled.
        ResampledWarning: If a mask or channel had to be interpolated.
        WholeHeadWarning: If "auto" met a whole head, whose segments are not the brain's tissues.

    References:
        Chatzis and Tsechpenakis, "The infinite hidden Markov random field model".
        Lu, Arbel and Forbes, "Bayesian nonparametric priors for hidden Markov random fields:
        application to image segmentation", 2018, hal-01950666.
    """
    settings = Settings(
        model=model,
        n_segments=n_segments,
        max_segments=max_segments,
        connectivity=connectivity,
        beta=beta,
        bias_field=bias_field,
        features=features,
        superpixels=superpixels,
        sticks=sticks,
        max_sweeps=max_sweeps,
        threads=threads,
        seed=seed,
    )
    with reporting_to(progress):
        subject = read_subject(
            source,
            mask,
            series,
            spacing,
            channel_axis,
            only_slice,
            priors,
            threads=settings.threads,
        )
    return segment_subject(subject, settings, progress)


def segment_subject(
    subject: Subject, settings: Settings, progress: ProgressCallback | None = None
) -> Segmentation:
    """Segment what has already been read."""
    with reporting_to(progress), start_executor(settings.threads) as executor:
        prepared = prepare(subject, settings, executor)
        fit = fit_by_intensity(subject, prepared, settings, executor)
    return describe(subject, settings, fit, progress)
