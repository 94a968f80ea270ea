"""Opens a saved result."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.preprocess.subject import IN_MEMORY, Subject, read_subject
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.results.find_scan import find_channels
from napari_ihmrf.results.fit import Fit
from napari_ihmrf.results.reopened import Reopened, reopen
from napari_ihmrf.results.saved import FORMAT_VERSION, LABELS, SIDECAR, SavedResult
from napari_ihmrf.results.segmentation import Segmentation
from napari_ihmrf.settings import Settings


def load_segmentation(path: PathLike, *, source: Any = None) -> Segmentation:
    """Open a saved result, with its names, table, evidence and edits.

    Parameters
    ----------
    path : str or path
        Its `_dseg.nii.gz` file, which any program may have edited.
    source : path, ndarray, image, a list of these, or None, default None
        The scan, or its channels, as for `segment_volume`. `None` looks where the scan was, and
        where it would be had it moved together with the result. If it is not found the result
        still opens, and only what needs the scan's values raises an error.

    Returns
    -------
    Segmentation
        It can be edited and saved again. Probabilities, fractions, the uncertainty, the bias field
        and the corrected image are there only if they were saved as extras.

    Raises
    ------
    InputError
        If the path is no saved result, or if `source` is not the scan that was segmented.

    Examples
    --------
    >>> result = load_segmentation("out/sub-01_dseg.nii.gz")  # doctest: +SKIP
    >>> result.merged([2, 3]).save("out", overwrite=True)  # doctest: +SKIP
    """
    return open_result(expand_user(path), source)


def open_result(path: Path, source: Any = None, near: Sequence[Path] = ()) -> Reopened:
    """See `load_segmentation`. `near` are further paths round which to look for the scan."""
    saved = SavedResult.of_labels(path.absolute())
    if not saved:
        raise InputError(f"{path} is not the labels of a result. Give its file ending in {LABELS}.")
    if not saved.has_labels:
        raise InputError(f"{path} does not exist, or is empty. Check the path.")
    if "Settings" not in saved.sidecar:
        raise InputError(
            f"{saved.stem + SIDECAR} is missing or damaged, so {path} is only a label image. Put "
            "that file beside it, or read the labels with load_volume."
        )
    if saved.sidecar.get("FormatVersion", 1) > FORMAT_VERSION:
        raise InputError(f"{path} was saved by a later napari-ihmrf. Upgrade to open it.")
    given = [] if source is None else source if isinstance(source, list | tuple) else [source]
    return reopen(saved, find_channels(saved, given, near), _fit_again)


def _fit_again(
    subject: Subject, settings: Settings, n_segments: int, progress: ProgressCallback | None
) -> Fit:
    """The files keep no model, so another number of segments takes a whole run."""
    # Imported here, so that opening a result does not wait for the models.
    from napari_ihmrf.fitting.anatomy import fit_anatomy
    from napari_ihmrf.fitting.choice import fit_labels
    from napari_ihmrf.model.kernels.executor import start_executor

    keywords = subject.keywords
    if len(subject.volumes) < len(keywords["source"]):
        missing = keywords["source"][len(subject.volumes)]
        raise InputError(f"The channel {missing} was not found. Put it beside the first.")
    settings = replace(settings, n_segments=n_segments, max_segments=None)
    with reporting_to(progress), start_executor(settings.threads) as executor:
        read = read_subject(
            subject.volumes,
            subject.mask if keywords["mask"] == IN_MEMORY else keywords["mask"],
            only_slice=keywords["only_slice"],
            priors=keywords["priors"],
            coregister=settings.coregister,
        )
        return fit_labels(read, fit_anatomy(read, settings, executor), settings, executor)
