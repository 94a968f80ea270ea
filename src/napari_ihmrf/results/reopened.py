"""A result that was read back from its files. It has all that they hold, and no more."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_ihmrf.arrays import Array, FloatArray, LabelArray, SiteArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.grids import channels_on_grid, labels_on_grid
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.regions import Regions
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.io.writing import locked, write_files
from napari_ihmrf.model.sites.lattice import Lattice
from napari_ihmrf.preprocess.coregistration import Registration
from napari_ihmrf.preprocess.subject import Subject
from napari_ihmrf.progress import ProgressCallback
from napari_ihmrf.results.brain import saved_to_atlas
from napari_ihmrf.results.edits import edited_table, outdated_by_edits
from napari_ihmrf.results.files import files_of_extra, output_files
from napari_ihmrf.results.fit import Fit, Method, Parameters
from napari_ihmrf.results.labelled_voxels import Edits
from napari_ihmrf.results.quality import Quality
from napari_ihmrf.results.saved import (
    FORMAT_VERSION,
    LABELS,
    SIDECAR,
    SavedResult,
    checksum,
    encode_sidecar,
    fingerprint,
)
from napari_ihmrf.results.segmentation import Segmentation
from napari_ihmrf.results.volumes import sidecar_figures
from napari_ihmrf.settings import Extra, Settings
from napari_ihmrf.table import Segment

Refit = Callable[[Subject, Settings, int, ProgressCallback | None], Fit]
"""Segments a subject afresh, into a given number of segments."""

_INPUT_KEYWORDS = ("source", "mask", "priors", "series", "spacing", "channel_axis", "only_slice")


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedFit(Fit):
    """What the files keep of a fit. Its labels number the rows of its table, and so have no gap."""

    saved: SavedResult
    label_file: bytes
    image: LabelArray
    """The labels in that file, on the scan's grid."""
    table: list[Segment]
    has_scan: bool


class Reopened(Segmentation):
    """Its volumes are the saved ones, and each voxel that is edited takes its whole volume along.

    Images that only the fit could make are read from the extras, if they were saved.
    """

    _fit: SavedFit

    def __init__(self, subject: Subject, settings: Settings, fit: SavedFit, edits: Edits) -> None:
        super().__init__(subject, settings, fit, edits)
        self._is_relabelled = edits.labels is not fit.image
        self.is_edited = self._is_relabelled or fit.saved.is_edited

    @property
    def saved(self) -> SavedResult:
        """Its files, as they were when it was opened."""
        return self._fit.saved

    @property
    def has_scan(self) -> bool:
        """Whether the scan was found. If not, the subject's grid is that of the label file."""
        return self._fit.has_scan

    @cached_property
    def bias_field(self) -> SiteArray:
        """See `Segmentation`."""
        return self._saved_image("bias-field")

    @cached_property
    def corrected(self) -> SiteArray:
        """See `Segmentation`."""
        return self._saved_image("corrected")

    @cached_property
    def uncertainty(self) -> SiteArray:
        """See `Segmentation`. A voxel that has been edited since is certain."""
        return np.where(self._labels == self._fit.image, self._saved_image("uncertainty"), 0)

    @property
    def lesion_filled(self) -> SiteArray | None:
        """See `Segmentation`."""
        require_scan(self)
        return super().lesion_filled

    @property
    def problems(self) -> list[str]:
        """See `Segmentation`. The saved ones include those of the channels."""
        return list(self._fit.problems)

    @property
    def quality(self) -> Quality:
        """See `Segmentation`. The files keep neither the uncertainty nor the bias field's span."""
        return super().quality._replace(bias=np.nan)

    def sample(self, at_most: int) -> tuple[LabelArray, Array]:
        """See `Segmentation`. The values still have their bias field."""
        require_scan(self)
        return super().sample(at_most)

    def with_n_segments(
        self, n_segments: int, progress: ProgressCallback | None = None
    ) -> Segmentation:
        """See `Segmentation`. The whole model is fitted again."""
        require_scan(self)
        return super().with_n_segments(n_segments, progress)

    def _intracranial_ml(self) -> float | None:
        return self.saved.intracranial_ml

    def _to_atlas(self) -> FloatArray | None:
        return saved_to_atlas(self.saved, self.subject.grid)

    def _write(
        self, folder: Path, extras: Collection[Extra], regions: Regions | None, *, overwrite: bool
    ) -> list[Path]:
        """The record of the run is carried over, and so are the extras that still hold."""
        if {"qc", "dicom-seg"}.intersection(extras):
            require_scan(self)
        stem, files = self.subject.stem, output_files(self, extras, regions=regions)
        # A study knows an unedited result by its label file's checksum.
        label_file = files[stem + LABELS]() if self._is_relabelled else self._fit.label_file
        with locked(folder):
            earlier = SavedResult(folder, stem)
            replaced = earlier.files if overwrite else []
            names = list(dict.fromkeys([*files, *self._still_valid(earlier)]))
            sidecar = self._sidecar() | {"LabelsSha256": checksum(label_file), "Files": names}
            files[stem + LABELS] = partial(bytes, label_file)
            files[stem + SIDECAR] = partial(encode_sidecar, sidecar)
            inputs = [*self.subject.paths, *self.saved.sources, *(regions.paths if regions else [])]
            return write_files(
                folder, files, inputs, overwrite=overwrite, remove=set(replaced) - set(names)
            )

    def _still_valid(self, earlier: SavedResult) -> list[str]:
        """The files of a result of the same fit that these labels and names leave true."""
        fit_keys = "GeneratedBy", "FreeEnergy", "Evidence"
        if not earlier.has_labels or any(
            earlier.sidecar.get(key) != self.saved.sidecar.get(key) for key in fit_keys
        ):
            return []
        is_same = (
            not self._is_relabelled
            and earlier.checksum == checksum(self._fit.label_file)
            and earlier.describes_its_labels
            and [row.name for row in earlier.table] == self.names
        )
        outdated = [] if is_same else outdated_by_edits(earlier)
        return [n for n in earlier.files if n not in outdated and (earlier.folder / n).exists()]

    def _sidecar(self) -> dict[str, Any]:
        is_renamed = [row.name for row in self._fit.table] != self.names
        sidecar: dict[str, Any] = self.saved.sidecar | {"FormatVersion": FORMAT_VERSION}
        if self.is_edited or is_renamed:
            sidecar |= sidecar_figures(self.table, self._intracranial_ml()) | {"Edited": True}
        if self.has_scan:
            sidecar["ScanFingerprint"] = fingerprint(self.subject.grid)
            sidecar["Settings"] = sidecar["Settings"] | {"source": self.subject.keywords["source"]}
        if "Parameters" in sidecar:
            sidecar["Parameters"] = self.parameters._asdict()
        return sidecar

    @cached_property
    def _measured(self) -> list[Segment]:
        if not self._is_relabelled:
            return self._fit.table
        rows: dict[int, Segment] = {}
        for number, row in enumerate(self._fit.table, 1):
            label = int(self._voxels.merges[number])
            rest = rows.get(label, row._replace(label=label, voxels=0, volume_ml=0.0))
            rows[label] = rest._replace(
                voxels=rest.voxels + row.voxels, volume_ml=rest.volume_ml + row.volume_ml
            )
        labels = replace(self.subject.grid, data=self._labels, has_channels=False)
        table = {row.label: row for row in edited_table(list(rows.values()), labels, {})}
        # A segment that an earlier edit made may have been painted away again.
        nothing = next(iter(table.values()))._replace(voxels=0, volume_ml=0.0, share=0.0)
        return [table.get(label, nothing._replace(label=label)) for label in self._numbers]

    def _saved_image(self, extra: Extra) -> SiteArray:
        (image,) = _read_extra(self.saved, self._fit.table, self.subject.grid, extra)
        return image


def require_scan(result: Segmentation) -> None:
    """Refuse to go on without the scan's values."""
    if not result.has_scan:
        raise InputError(
            f"The scan was not found at {', '.join(result.subject.keywords['source'])}. Open the "
            "result again, and say where it is."
        )


def reopen(saved: SavedResult, volumes: list[Volume], refit: Refit) -> Reopened:
    """Open a result whose sidecar is there, with as many of its sources as were found."""
    sidecar, settings = saved.sidecar, Settings(**saved.settings)
    with reading(saved.labels_path):
        label_file = saved.labels_path.read_bytes()
    table = saved.table
    if not (table and saved.describes_its_labels):
        table = edited_table(table, saved.labels, {})
    if table[-1].label > 255:
        raise InputError(f"{saved.labels_path} has labels above 255. Give them lower numbers.")
    grid = volumes[0] if volumes else saved.labels
    image = np.asarray(labels_on_grid(saved.labels, grid), np.uint8, order="F")
    subject = _subject(saved, volumes, image)

    label_of_row = np.zeros(256, np.uint8)
    label_of_row[1 : len(table) + 1] = [row.label for row in table]
    row_of_label = np.zeros(256, np.uint8)
    row_of_label[label_of_row[1 : len(table) + 1]] = range(1, len(table) + 1)
    lattice = Lattice(image > 0 if image.any() else image == 0, grid.spacing, None)
    maps = partial(_read_maps, saved, table, grid, lattice)
    fit = SavedFit(
        lattice=lattice,
        labels=row_of_label[lattice.to_sites(image)],
        volumes=np.array([row.volume_ml for row in table]) / grid.voxel_ml,
        uncertainty=np.nan,
        probabilities=partial(maps, "probabilities"),
        fractions=partial(maps, "fractions"),
        bias=None,
        parameters=_parameters(sidecar.get("Parameters", {})).relabelled(row_of_label),
        evidence={int(count): nats for count, nats in sidecar.get("Evidence", {}).items()},
        trace=sidecar.get("FreeEnergy", []),
        converged=sidecar.get("Converged", True),
        refit=partial(refit, subject, settings),
        problems=sidecar.get("Problems", []),
        method=Method(**sidecar.get("Method", {})),
        saved=saved,
        label_file=label_file,
        image=image,
        table=table,
        has_scan=bool(volumes),
    )
    names = {row.label: row.name for row in table}
    return Reopened(subject, settings, fit, Edits(image, names, label_of_row))


def _subject(saved: SavedResult, volumes: list[Volume], labels: LabelArray) -> Subject:
    """The channels, where the saved registrations put them."""
    keywords = {name: saved.sidecar["Settings"].get(name) for name in _INPUT_KEYWORDS}
    recorded = [
        Registration(e["Outcome"], np.array(e["Transform"]), e["MotionMm"], e["EdgeAgreement"])
        for e in saved.sidecar.get("Coregistration", [])
    ]
    paths = [volume.path or source for volume, source in zip(volumes, saved.sources, strict=False)]
    keywords["source"] = paths + saved.sources[len(paths) :]
    grid, *others = volumes = volumes or [saved.labels]
    registrations = (recorded + [Registration()] * len(volumes))[: len(volumes)]
    channels = grid.channels
    for volume, registration in zip(others, registrations[1:], strict=True):
        channels += channels_on_grid(registration.placed(volume), grid, volume.name, quiet=True)
    return Subject(volumes, registrations, channels, labels > 0, [], keywords, saved.stem)


def _parameters(saved: dict[str, Any]) -> Parameters:
    """With no classes, if the sidecar has none."""
    return Parameters(
        labels=np.array(saved.get("labels", []), np.int64),
        means=np.array(saved.get("means", [])),
        covariances=np.array(saved.get("covariances", [])),
        weights=np.array(saved.get("weights", [])),
        pure_weights=np.array(saved.get("pure_weights", [])),
        channels=saved.get("channels", []),
        beta=saved.get("beta", 0.0),
    )


def _read_maps(
    saved: SavedResult, table: list[Segment], grid: Volume, lattice: Lattice, extra: Extra
) -> SiteArray:
    return np.array([lattice.to_sites(each) for each in _read_extra(saved, table, grid, extra)])


def _read_extra(
    saved: SavedResult, table: list[Segment], grid: Volume, extra: Extra
) -> list[SiteArray]:
    """An image for each of its files. One of several channels has them along a first axis."""
    names = files_of_extra(saved.stem, extra, [row.name for row in table])
    is_outdated = not saved.describes_its_labels and names[0] in outdated_by_edits(saved)
    if is_outdated or not set(names) <= set(saved.files):
        raise InputError(
            f"'{extra}' needs the fit, and was not saved with {saved.labels_path.name} as it is "
            "now. Segment the scan again, and save it with that extra."
        )
    images = []
    for name in names:
        volume = as_volume(saved.folder / name, channel_axis=-1)
        channels = channels_on_grid(volume, grid, name, quiet=True)
        images.append(np.asarray(channels[0] if len(channels) == 1 else channels, np.float32))
    return images
