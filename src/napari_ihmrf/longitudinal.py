"""Change over time: one person's visits, segmented together."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from napari_ihmrf.errors import InputError
from napari_ihmrf.fitting.visits import fit_visits, label_visit
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.preprocess.subject import Subject, read_subject
from napari_ihmrf.progress import ProgressCallback, interruptible, report, reporting_to
from napari_ihmrf.results.segmentation import Segmentation, describe
from napari_ihmrf.settings import Settings, check_longitudinal


def segment_longitudinal(
    sources: Sequence[Any],
    *,
    mask: Any = "auto",
    priors: str = "auto",
    series: str | int | Sequence[str | int | None] | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
    progress: ProgressCallback | None = None,
    **settings: Any,
) -> list[Segmentation]:
    """Segment one person's brain scans together, so that their volumes can be compared.

    The visits are aligned rigidly to their midpoint, and share one deformation of the atlas and so
    one skull. Each has its own bias field and intensities. Their order changes nothing.

    Parameters
    ----------
    sources : list
        For each visit, what `segment_volume` takes: an image, or a list of channels.
    mask : "auto", "brain", "head", None, path, image, or a list of these, default "auto"
        As for `segment_volume`. A list has one for each visit.
    priors : "auto" or "mni", default "auto"
        With "mni", a visit in which no brain is found is an error.
    series : str, int, a list of these, or None, default None
        As for `segment_volume`, for every visit. Where they differ, use `load_volume`.
    spacing : float, sequence of float, or None, default None
        As for `segment_volume`, for every visit.
    channel_axis : int or None, default None
        Likewise.
    progress : callable or None, default None
        As for `segment_volume`. Any `labels` are on the grid of the visit that is being labelled.
    **settings
        Any field of `Settings` that leaves the labels to the atlas model.

    Returns
    -------
    list of Segmentation
        One for each visit, on its own grid. Read their `problems`: a visit that does not show the
        same head as the others is segmented alone, and its `method.n_visits` is 1.

    Raises
    ------
    InputError
        For anything that the user can put right.
    Cancelled
        If `progress` returned `False`.

    Examples
    --------
    >>> before, after = segment_longitudinal(["2024.nii.gz", "2026.nii.gz"])  # doctest: +SKIP
    >>> loss_ml = before.totals_ml["brain"] - after.totals_ml["brain"]  # doctest: +SKIP
    """
    chosen = Settings(**settings)
    check_longitudinal(chosen, [priors])
    if not isinstance(sources, list | tuple) or not sources:
        raise InputError("sources must be a list, with an image or its channels for each visit.")
    masks = mask if isinstance(mask, list | tuple) else [mask] * len(sources)
    if len(masks) != len(sources):
        raise InputError(
            f"There are {len(sources)} visits and {len(masks)} masks. Give one mask for all, or "
            "one for each."
        )
    read = partial(
        read_subject,
        series=series,
        spacing=spacing,
        channel_axis=channel_axis,
        priors=priors,
        coregister=chosen.coregister,
    )
    with reporting_to(progress):
        report("Reading and masking", 0)
        subjects = interruptible(lambda: list(map(read, sources, masks)))
    return segment_visits(subjects, chosen, progress)


def segment_visits(
    subjects: Sequence[Subject], settings: Settings, progress: ProgressCallback | None = None
) -> list[Segmentation]:
    """Fit and describe visits that have been read, and that `check_longitudinal` has passed."""
    with reporting_to(progress), start_executor(settings.threads) as executor:
        visits = zip(subjects, fit_visits(subjects, settings, executor), strict=True)
        fits = [(each, label_visit(each, visit, settings, executor)) for each, visit in visits]
    return [describe(subject, settings, fit, progress) for subject, fit in fits]
