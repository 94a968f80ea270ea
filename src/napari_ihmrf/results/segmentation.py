"""The result of a segmentation: its images, its table and edited copies. It never fits."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np

from napari_ihmrf.anatomy.tissues import GM, LESION, WM, brain_volume
from napari_ihmrf.arrays import Array, BoolArray, FloatArray, LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.folders import expand_user
from napari_ihmrf.io.load import PathLike
from napari_ihmrf.io.regions import Regions, read_regions
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import Progress, ProgressCallback
from napari_ihmrf.results.brain import LabelledBrain, labelled_brain, require
from napari_ihmrf.results.brain_mask import enclose_brain
from napari_ihmrf.results.colours import with_names
from napari_ihmrf.results.files import save_result
from napari_ihmrf.results.fit import Fit, Parameters
from napari_ihmrf.results.labelled_voxels import Edits, LabelledVoxels
from napari_ihmrf.results.lesions import Lesion, fill_lesions, find_lesions
from napari_ihmrf.results.quality import Quality, assess
from napari_ihmrf.results.volumes import intracranial_shares, table_lesion_load, totals_ml
from napari_ihmrf.settings import Extra, Settings
from napari_ihmrf.table import Segment, count_in_words, neutral_name

# The strength of the bias field is read at about this many voxels.
_QUALITY_VOXELS = 4096


class Segmentation:
    """The result of `segment_volume`: labels, volumes, probabilities and the bias field.

    The labels never change: `painted` and `merged` return edited copies. The table and the other
    images are computed on first use.

    Attributes
    ----------
    settings : Settings
        What was asked for.
    parameters : Parameters
        The fitted Gaussian classes, and the strength of the MRF.
    evidence : dict of int to float
        For each number of segments tried, the log evidence in nats, relative to the best. It is
        empty for the published models.
    trace : list of float
        The free energy (ELBO) at each sweep, in nats per voxel. With the atlas, it is the
        log-likelihood of each iteration's sample.
    converged : bool
        Whether the fit settled within `max_sweeps`.
    is_edited : bool
        Whether it came from `painted` or `merged`, after which the labels may have gaps.
    subject : Subject
        The channels and the mask that was asked for, as they were read. In a whole head fewer
        voxels are labelled: those are `labels > 0`.
    method : Method
        What the atlas did, and whether the brain was extracted.

    Examples
    --------
    >>> from napari_ihmrf import segment_volume
    >>> from napari_ihmrf.phantoms import make_phantom
    >>> result = segment_volume(make_phantom((32, 32, 32)).image)
    >>> result.probabilities.shape
    (3, 32, 32, 32)
    >>> [row.label for row in result.merged([1, 2]).table]
    [1, 3]
    """

    def __init__(
        self, subject: Subject, settings: Settings, fit: Fit, edits: Edits | None = None
    ) -> None:
        self.subject, self.settings, self._fit, self._edits = subject, settings, fit, edits
        self.evidence, self.trace, self.converged = dict(fit.evidence), fit.trace, fit.converged
        self.is_edited, self.method = edits is not None, fit.method
        self._lesions_by_label: dict[int, list[Lesion]] = {}
        self._brain: LabelledBrain | None = None
        self._voxels = LabelledVoxels(subject, fit, edits)
        self._labels, self._numbers = self._voxels.labels, self._voxels.numbers
        self.parameters: Parameters = fit.parameters.relabelled(self._voxels.merges)

    def __repr__(self) -> str:
        return f"<Segmentation of shape {self.labels.shape}: {count_in_words(self.n_segments)}>"

    @property
    def labels(self) -> LabelArray:
        """ndarray of uint8, on the image's grid: each voxel's segment.

        It is 0 outside the mask, and otherwise from 1 to `n_segments`. Named tissues come first, in
        the order CSF, GM, WM, lesion, and then the rest by rising mean of the first channel. It is
        read-only, since the volumes would not follow a change: edit a copy, and pass it to
        `painted`.
        """
        view = self._labels.view()
        view.flags.writeable = False
        return view

    @property
    def n_segments(self) -> int:
        """int: How many segments there are."""
        return len(self._numbers)

    @property
    def affine(self) -> FloatArray:
        """ndarray of float64, shape (4, 4): From the indices of `labels` to RAS millimetres."""
        return self.subject.grid.affine

    @cached_property
    def names(self) -> list[str]:
        """list of str: Each segment's: "CSF", "GM", "WM", "lesion", or "segment 5" and so on."""
        known = self._edits.names if self._edits else self._fit.names
        return [known.get(label, neutral_name(label)) for label in self._numbers]

    @cached_property
    def probabilities(self) -> SiteArray:
        """ndarray of float32, shape (n_segments, *labels.shape): The posterior probabilities.

        Each is the probability that the segment fills most of the voxel. They are 0 outside the
        mask.
        """
        return self._voxels.to_images(self._fit.probabilities())

    @cached_property
    def fractions(self) -> SiteArray:
        """ndarray of float32, shape (n_segments, *labels.shape): The partial-volume fractions.

        Each is the expected share of the voxel that the segment fills. They are 0 outside the mask.
        """
        return self._voxels.to_images(self._fit.fractions())

    @cached_property
    def uncertainty(self) -> SiteArray:
        """ndarray of float32, shaped like `labels`: The probability that each label is wrong."""
        return self._voxels.uncertainty()

    @cached_property
    def bias_field(self) -> SiteArray:
        """ndarray of float32: The multiplicative bias field.

        It is shaped like `labels`, and several channels lie along a further, first axis. It is 1
        outside the mask, and throughout if none was found.
        """
        ones = np.ones(self.labels.shape, np.float32)
        return self._voxels.filled([ones] * len(self.subject.channels), attrgetter("bias_fields"))

    @cached_property
    def corrected(self) -> SiteArray:
        """ndarray of float32, shaped like `bias_field`: The image without its bias field."""
        return self._voxels.filled(self.subject.channels, attrgetter("corrected"))

    @property
    def table(self) -> list[Segment]:
        """list of Segment: Each segment's label, name, volume in mL and intensities."""
        return [
            row._replace(lesion_count=len(self.lesions)) if row.name == LESION else row
            for row in with_names(self._measured, self._names_by_label())
        ]

    @property
    def totals_ml(self) -> dict[str, float]:
        """dict of str to float: In mL, the "total" and, if the tissues are named, the "brain".

        The brain is GM, WM and lesions. Where the skull is in view there is also the
        "intracranial" volume, which edits do not change.
        """
        return totals_ml(self.table, self._intracranial_ml())

    @property
    def intracranial_shares(self) -> dict[str, float]:
        """dict of str to float: Each named tissue, and the "brain", over the intracranial volume.

        It is empty where there is no such volume.
        """
        volumes_ml = {row.name: row.volume_ml for row in self.table}
        return intracranial_shares(volumes_ml, self.totals_ml.get("intracranial"))

    @property
    def anatomy(self) -> LabelledBrain | None:
        """LabelledBrain or None: The labels with their atlas registration, for internal use."""
        names = self._names_by_label()
        # The dock may have renamed a segment.
        if not self._brain or self._brain.names != names:
            self._brain = labelled_brain(
                self._labels, names, self.subject.grid, self._to_atlas(), self.settings.threads
            )
        return self._brain

    @property
    def structures(self) -> LabelArray | None:
        """ndarray of uint8, shaped like `labels`, or None: FreeSurfer's aseg numbers.

        They divide the tissues of `labels`, and so follow edits. Where left and right are unknown,
        as in an array, both sides have the left's numbers. It is `None` unless the atlas has named
        GM and WM in a 3D scan.
        """
        return self.anatomy.structures if self.anatomy else None

    @property
    def structures_ml(self) -> dict[str, float]:
        """dict of str to float: Each structure's volume in mL, by a name such as "Left-Thalamus".

        Where left and right are unknown, a name has no side and its volume is of both.
        """
        return dict(self.anatomy.structures_ml) if self.anatomy else {}

    @property
    def lesions(self) -> list[Lesion]:
        """list of Lesion: The 26-connected pieces of the segment "lesion", the largest first.

        Those under 3 mm³ are left out. Each has a `volume_ml` and a `centre`.
        """
        if LESION not in self.names:
            return []
        # Kept by label, because the dock may rename a segment.
        label = self._numbers[self.names.index(LESION)]
        if label not in self._lesions_by_label:
            voxel_ml = self.subject.grid.voxel_ml
            self._lesions_by_label[label] = find_lesions(self._labels == label, voxel_ml)
        return list(self._lesions_by_label[label])

    @property
    def lesion_ml(self) -> float | None:
        """float or None: The volume of the segment "lesion", from its fractions, in mL.

        It is 0 for a brain without that segment, and `None` if the tissues are not named.
        """
        return table_lesion_load(self.table).volume_ml

    @property
    def lesion_count(self) -> int | None:
        """int or None: How many `lesions` there are. It is `None` where `lesion_ml` is."""
        return table_lesion_load(self.table).number

    @property
    def lesion_filled(self) -> SiteArray | None:
        """ndarray of float32, shaped like `labels`, or None: The first channel, lesions filled.

        They take the mean and the noise of the WM round them. Every other voxel is as it was read,
        bias field included. It is `None` unless WM is named.
        """
        if WM not in self.names:
            return None
        is_lesion, is_wm = (
            np.isin(self._labels, [n for n, name in self._names_by_label().items() if name == each])
            for each in (LESION, WM)
        )
        return fill_lesions(self.subject.grid, is_lesion, is_wm, self.settings.seed)

    @property
    def problems(self) -> list[str]:
        """list of str: Why this result may not be usable, each with what to do about it.

        It is empty for a sound result.
        """
        return [*self.subject.problems, *self._fit.problems]

    @cached_property
    def brain_mask(self) -> BoolArray | None:
        """ndarray of bool, shaped like `labels`, or None: The brain, with its sulci and ventricles.

        It follows edits. It is `None` unless GM and WM are named.
        """
        if brain_volume(dict.fromkeys(self.names, 0.0)) is None:
            return None
        tissue = [n for n, name in self._names_by_label().items() if name in (GM, WM, LESION)]
        return enclose_brain(self._labels, tissue, self.subject.grid.spacing)

    @property
    def quality(self) -> Quality:
        """Quality: Figures that single out a poor scan or a doubtful number of segments."""
        fields = np.ones((1, 1), np.float32)
        if self._fit.bias:
            fields = self._voxels.sampled(attrgetter("bias_fields"), _QUALITY_VOXELS)
        return assess(self.table, self.evidence, self._fit.uncertainty, fields)

    @property
    def has_scan(self) -> bool:
        """bool: False only for a saved result whose scan `load_segmentation` did not find."""
        return True

    def with_n_segments(
        self, n_segments: int, progress: ProgressCallback | None = None
    ) -> "Segmentation":
        """Segment the same image into another number of segments.

        It reuses the fitted atlas and the bias field. Edits are not carried over.

        Parameters
        ----------
        n_segments : int
            From 1 to 100.
        progress : callable or None, default None
            As for `segment_volume`.

        Returns
        -------
        Segmentation
            What `segment_volume` gives with this `n_segments`.
        """
        most = self.settings.max_segments
        settings = replace(self.settings, n_segments=n_segments, max_segments=None)
        settings = replace(settings, max_segments=most and max(most, n_segments))
        return describe(self.subject, settings, self._fit.refit(n_segments, progress), progress)

    def to_mni(self, array: Array, modulate: bool = False) -> nib.Nifti1Image:
        """Put an image of this scan in MNI152NLin2009aSym. The first call does the registration.

        Parameters
        ----------
        array : ndarray, shaped like `labels`
            Floats are interpolated linearly. Integers and booleans take the nearest voxel.
        modulate : bool, default False
            Whether to interpolate linearly and multiply by the Jacobian determinant, which keeps
            the image's integral in mm³, as voxel-based morphometry needs.

        Returns
        -------
        nibabel.Nifti1Image
            On the template's grid of 197 × 233 × 189 voxels of 1 mm.
        """
        return require(self.anatomy).to_mni(array, modulate=modulate)

    def from_mni(self, image: Any) -> Array:
        """Bring an image from MNI space onto this scan's grid.

        Parameters
        ----------
        image : path, nibabel or SimpleITK image, or ndarray
            On any grid in MNI coordinates. An array must be on the template's. It is interpolated
            as in `to_mni`.

        Returns
        -------
        ndarray, shaped like `labels`
            It is 0 where the image does not reach.
        """
        return require(self.anatomy).from_mni(image)

    def regions_ml(self, atlas: Any) -> dict[str, dict[str, float]]:
        """Measure the tissues in each region of an atlas.

        Parameters
        ----------
        atlas : path, or nibabel or SimpleITK image
            A label image in MNI space. A `.tsv` or `.nii.txt` file beside it names the regions.

        Returns
        -------
        dict of str to dict of str to float
            For each region, its voxels of "CSF", "GM", "WM" and "lesion", in mL.
        """
        return require(self.anatomy).regions_ml(read_regions(atlas))

    def sample(self, at_most: int) -> tuple[LabelArray, Array]:
        """Take evenly spread voxels of the mask, as for a histogram.

        Parameters
        ----------
        at_most : int
            The most voxels to take.

        Returns
        -------
        labels : ndarray of uint8, shape (n,)
            Their labels.
        values : ndarray of float, shape (n,)
            Their bias-corrected values in the first channel that the model used.
        """
        channel = next(iter(self.parameters.channels), 0)
        labels, values = self._voxels.sampled(
            lambda slab: [slab.take(self._labels), slab.corrected[channel]], at_most
        )
        return labels.astype(np.uint8), values.astype(float)

    def painted(self, labels: Array) -> Self:
        """Make a copy with other labels. A changed voxel belongs wholly to its new segment.

        Parameters
        ----------
        labels : ndarray of int, shaped like `labels`
            From 0 to 255. A new number makes a new segment.

        Returns
        -------
        Segmentation
            With volumes that follow the labels. It is this one if no voxel has changed.
        """
        if (
            labels.shape != self.labels.shape
            or labels.dtype.kind not in "ui"
            or not 0 <= labels.min() <= labels.max() <= 255
        ):
            raise InputError(
                f"The labels must be whole numbers from 0 to 255, of shape {self.labels.shape}."
            )
        labels = labels.astype(np.uint8, order="F")
        used = np.unique(labels.T[(labels != self.labels).T]).tolist()
        if not used:
            return self
        names = {label: neutral_name(label) for label in used if label} | self._names_by_label()
        return self._edited(Edits(labels, dict(sorted(names.items())), self._voxels.merges))

    def merged(self, labels: Sequence[int]) -> Self:
        """Make a copy in which some segments are one.

        Parameters
        ----------
        labels : sequence of int
            The segments to merge. The result has the first's label, and the others keep theirs.

        Returns
        -------
        Segmentation
            In which the merged segment has the sum of their volumes, and all their names.
        """
        if not labels or not set(labels) <= set(self._numbers):
            raise InputError(f"The labels to merge must be among {self._numbers}, not {labels}.")
        merge = np.arange(256, dtype=np.uint8)
        merge[list(labels)] = labels[0]
        names = self._names_by_label()
        # Two tissues together are neither, so the merged segment keeps no tissue's name alone.
        names[labels[0]] = " + ".join(names[label] for label in dict.fromkeys(labels))
        names = {label: name for label, name in names.items() if merge[label] == label}
        return self._edited(Edits(merge[self._labels], names, merge[self._voxels.merges]))

    def save(
        self,
        folder: PathLike,
        *,
        extras: Collection[Extra] = (),
        regions: Any = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write the labels, the table and the record of the run.

        Parameters
        ----------
        folder : str or path
            It is made if need be.
        extras : collection of str, default ()
            Further outputs: "probabilities", "fractions", "uncertainty", "bias-field", "corrected",
            "lesion-filled", "structures", "brain-mask", "mni", "transforms", "5tt", "qc" or
            "dicom-seg".
        regions : path, image or None, default None
            An atlas as for `regions_ml`, whose regions and their volumes are written too.
        overwrite : bool, default False
            Whether to replace earlier outputs, with any edits to them. An input is never replaced.

        Returns
        -------
        list of Path
            The files that were written.
        """
        folder = expand_user(folder)
        atlas = None if regions is None else read_regions(regions)
        return self._write(folder, extras, atlas, overwrite=overwrite)

    def _write(
        self, folder: Path, extras: Collection[Extra], regions: Regions | None, *, overwrite: bool
    ) -> list[Path]:
        return save_result(self, folder, extras, regions, overwrite=overwrite)

    def _intracranial_ml(self) -> float | None:
        return self._fit.anatomy.intracranial_ml if self._fit.anatomy else None

    def _to_atlas(self) -> FloatArray | None:
        anatomy, is_3d = self._fit.anatomy, self.subject.keywords["only_slice"] is None
        return anatomy.registration.affine if anatomy and is_3d else None

    def _names_by_label(self) -> dict[int, str]:
        return dict(zip(self._numbers, self.names, strict=True))

    def _edited(self, edits: Edits) -> Self:
        return type(self)(self.subject, self.settings, self._fit, edits)

    @cached_property
    def _measured(self) -> list[Segment]:
        return self._voxels.measure()


def describe(
    subject: Subject, settings: Settings, fit: Fit, progress: ProgressCallback | None
) -> Segmentation:
    """The result of a fit. The callback gets one last report, which can no longer cancel it."""
    result = Segmentation(subject, settings, fit)
    if progress:
        progress(Progress("Done", 1.0, result.n_segments, lambda: result.labels))
    return result
