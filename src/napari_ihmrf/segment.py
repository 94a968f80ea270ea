"""The whole method: read the subject, fit the anatomy, label the voxels, describe the result."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

from napari_ihmrf.fitting.anatomy import fit_anatomy
from napari_ihmrf.fitting.choice import fit_labels
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.preprocess.subject import Subject, read_subject
from napari_ihmrf.progress import ProgressCallback, interruptible, report, reporting_to
from napari_ihmrf.results.segmentation import Segmentation, describe
from napari_ihmrf.settings import Features, Model, Process, Settings


def segment_volume(
    source: Any,
    *,
    mask: Any = "auto",
    priors: Any = "auto",
    known_labels: Any = None,
    series: str | int | Sequence[str | int | None] | None = None,
    spacing: float | Sequence[float] | None = None,
    channel_axis: int | None = None,
    only_slice: Sequence[int] | None = None,
    coregister: bool = Settings.coregister,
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

    Parameters
    ----------
    source : path, ndarray, nibabel or SimpleITK image, Volume, or a list of these
        The image, of shape (x, y) or (x, y, z), or one for each channel. The first sets the grid.
        `load_volume` lists the formats. An array is copied, so the caller may reuse it.
    mask : "auto", "brain", "head", None, path, ndarray or image, default "auto"
        "auto" labels all that is inside the skull of a whole head, and otherwise leaves out only
        the padding. "brain" does the same, but fails if it finds no brain. "head" keeps the skull
        and the scalp. `None` keeps every voxel. A mask of your own keeps the voxels where it is
        not 0. Voxels that are not finite are always left out.
    priors : "auto", "mni", None, path, ndarray, or a list of maps, default "auto"
        "auto" fits a deformable atlas, which names the tissues, whenever the "tissue" model finds
        a human brain in a 3D image. "mni" does the same, but fails if it finds none. `None` gives
        unnamed segments by intensity alone. Probability maps of your own may be a list, one file of
        several volumes, or one array of shape (n_maps, x, y, z), in any order and scale.
    known_labels : path, ndarray of int, image or None, default None
        Corrections, as for `refit`, with the label numbers that the uncorrected result has. The
        result then counts as edited.
    series : str, int, a list of these, or None, default None
        Which volume to read where a path holds several. A list has one for each channel.
    spacing : float, sequence of float, or None, default None
        The voxel size in mm, for all axes or for each. `None` takes the file's, or 1 for an array.
    channel_axis : int or None, default None
        The axis along which the source holds its channels, if it does. There may be up to 32.
    only_slice : (int, int) or None, default None
        An axis and an index, both from 0, to segment that slice alone, in 2D.
    coregister : {True, False}, default True
        Whether to register further channels rigidly to the first. One that is already aligned is
        not moved. `False` leaves each where its header puts it.
    model : {"tissue", "ihmrf", "dp-potts"}, default "tissue"
        "tissue" models partial volume and a bias field. "ihmrf" and "dp-potts" are the published
        models [1]_ [2]_, which have neither, and split a tissue into several segments.
    n_segments : int or None, default None
        Fixes the number of segments, from 1 to 100. `None` infers it.
    max_segments : int or None, default None
        The most segments to consider, from 1 to 100. `None` means 16 for "tissue", and otherwise 9.
    connectivity : {None, 4, 8, 6, 18, 26}, default None
        A voxel's neighbours in the MRF: 4 or 8 in 2D, and 6, 18 or 26 in 3D. `None` means 8 or 26.
    beta : float or "auto", default "auto"
        The strength of the MRF, from 0 up, in nats per neighbour of weight 1. With the atlas,
        "auto" is a constant for the voxel size. Otherwise it is estimated, up to an upper limit.
        For "ihmrf" in 2D it is 1, as in the paper.
    bias_field : {"auto", True, False}, default "auto"
        Whether to fit a smooth multiplicative bias field. "auto" does so with the atlas, and
        otherwise for "tissue" where the scan gives evidence of one.
    features : {None, "color-texture"}, default None
        "color-texture" segments by colour and Gabor texture, for photographs and histology. `None`
        uses the values themselves.
    superpixels : int or None, default None
        Labels about this many SLIC superpixels or supervoxels, from 2 to 10000000. `None` labels
        each voxel.
    sticks : {"dirichlet", "pitman-yor"}, default "dirichlet"
        The stick-breaking prior of "dp-potts".
    max_sweeps : int, default 300
        The limit on mean-field sweeps over the image, from 1 to 1000000.
    threads : int or None, default None
        From 1 to 1024. `None` uses all allowed cores. The result does not depend on it.
    seed : int, default 0
        Seeds the sampling of voxels, from 0 up.
    progress : callable or None, default None
        Called on this thread with a `Progress`, at each step and several times a second in between.
        Returning `False` cancels the segmentation.

    Returns
    -------
    Segmentation
        The labels on the first channel's grid, with volumes in mL, posterior probabilities,
        partial-volume fractions and the bias field. Read its `problems` before you use the volumes.

    Raises
    ------
    InputError
        For anything that the user can put right.
    Cancelled
        If `progress` returned `False`.

    Warns
    -----
    ConvergenceWarning
        If the fit met `max_sweeps` or `max_segments` before it had settled.
    InputWarning
        If an input was read, but its header or the files beside it should be checked.
    ResampledWarning
        If a mask, or a channel that was not registered, had to be interpolated.

    References
    ----------
    .. [1] Chatzis and Tsechpenakis, "The infinite hidden Markov random field model".
    .. [2] Lu, Arbel and Forbes, "Bayesian nonparametric priors for hidden Markov random fields:
       application to image segmentation", 2018, hal-01950666.

    Examples
    --------
    >>> from napari_ihmrf.samples import sample_path
    >>> result = segment_volume(sample_path())
    >>> result.names
    ['CSF', 'GM', 'WM']
    """
    settings = Settings(
        coregister=coregister,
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
    arguments = source, mask, series, spacing, channel_axis, only_slice, priors
    with reporting_to(progress):
        report("Reading and masking", 0)
        subject = interruptible(partial(read_subject, *arguments, coregister=settings.coregister))
    if known_labels is None:
        return segment_subject(subject, settings, progress)
    from napari_ihmrf.correct import read_known_labels, refit  # SciPy is slow to import

    known = read_known_labels(known_labels, subject.grid)
    return refit(segment_subject(subject, settings, progress), known)


def segment_subject(
    subject: Subject, settings: Settings, progress: ProgressCallback | None = None
) -> Segmentation:
    """Prepare, fit and describe a subject that has been read."""
    with reporting_to(progress), start_executor(settings.threads) as executor:
        head = fit_anatomy(subject, settings, executor)
        fit = fit_labels(subject, head, settings, executor)
    return describe(subject, settings, fit, progress)
