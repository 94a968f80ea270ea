"""What a run asks of every scan, and whether a finished scan already meets it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from napari_ihmrf import __version__
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.folders import with_relative_paths
from napari_ihmrf.io.regions import Regions, read_regions
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.settings import Extra, Settings
from napari_ihmrf.study import input_files
from napari_ihmrf.study.records import Record, thumbnail_name
from napari_ihmrf.study.scan import Scan

EXTRAS_OF_EDITS: frozenset[Extra] = frozenset(
    {"structures", "brain-mask", "transforms", "qc", "dicom-seg"}
)
"""Those that can be made from edited labels. The others need the fit."""


class RegionsFile(NamedTuple):
    """An atlas of regions, which each worker reads for itself."""

    path: Path
    title: str
    digest: str


@dataclass(frozen=True)
class Recipe:
    """The options of a run, which are the same for all its scans."""

    dataset: Path
    output: Path
    mask: str | Path | None
    priors: tuple[str | Path, ...]
    extras: tuple[Extra, ...]
    settings: Settings
    search: str = ""
    """The contrasts, pattern and series by which the scans were found."""
    overwrite: bool = False
    version: str = __version__
    regions: RegionsFile | None = None
    longitudinal: bool = False

    @property
    def regions_digest(self) -> str:
        """Empty if no regions are asked for."""
        return self.regions.digest if self.regions else ""

    def read_regions(self) -> Regions | None:
        """The atlas of regions, if one is asked for."""
        return read_regions(self.regions.path) if self.regions else None

    def mask_for(self, scan: Scan) -> str | Path | None:
        """A scan's own mask, from a list, takes precedence over the run's."""
        return scan.mask or self.mask

    def saved(self, scan: Scan) -> SavedResult:
        """Where a scan's result is, or will be."""
        return SavedResult(self.output / scan.folder, scan.stem)

    def choices(self, scan: Scan) -> dict[str, Any]:
        """Everything that determines a scan's labels, apart from the contents of its files."""
        mask, *priors = (
            "file" if isinstance(each, Path) else each
            for each in (self.mask_for(scan), *self.priors)
        )
        return asdict(self.settings) | {
            "threads": None,
            "version": self.version,
            "mask": mask,
            "priors": priors,
            "series": scan.series,
            **({"longitudinal": True} if self.longitudinal else {}),
        }

    def origin(self, scan: Scan) -> dict[str, Any]:
        """The fields of a record that say where its scan came from."""
        return {
            "dataset": str(self.dataset),
            "search": self.search,
            "sources": list(map(str, scan.sources)),
            "scan": scan.name,
            "subject": scan.entities["sub"],
        }

    def input_paths(self, scan: Scan) -> list[Path]:
        """The files and folders that a scan's segmentation reads."""
        paths = *(scan.series_files or scan.sources), self.mask_for(scan), *self.priors
        return [path for path in paths if isinstance(path, Path)]

    def shareable(self, message: str) -> str:
        """Without the folders above the input and the output, whose names may identify a person."""
        given = self.mask, *self.priors, self.regions and self.regions.path
        parents = [path.parent for path in (self.dataset, *given) if isinstance(path, Path)]
        return with_relative_paths(message, [self.dataset, self.output, *parents])

    def stamp(self, scan: Scan) -> str:
        """Of a scan's inputs: see `input_files.stamp`."""
        return input_files.stamp(self._input_files(scan))

    def digest(self, scan: Scan) -> str:
        """Of a scan's inputs: see `input_files.digest`."""
        with reading(scan.sources[0]):
            return input_files.digest(self._input_files(scan))

    def is_met_by(self, record: Record, scan: Scan) -> bool:
        """Whether all outputs exist, with these settings. Edited labels may have any settings."""
        if record.edited:
            as_asked = (
                not self.overwrite
                and thumbnail_name(scan.stem) in record.files
                and set(record.extras) >= EXTRAS_OF_EDITS.intersection(self.extras)
            )
        else:
            as_asked = record.choices == self.choices(scan) and {*record.extras} >= {*self.extras}
        as_asked &= self.regions_digest in ("", record.regions_digest)
        return as_asked and all((self.output / scan.folder / n).exists() for n in record.files)

    def _input_files(self, scan: Scan) -> Iterator[Path]:
        for path in self.input_paths(scan):
            yield from input_files.files_of(path)
