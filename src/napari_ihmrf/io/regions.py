"""A user's atlas of regions: a label image in MNI space, and the names that lie beside it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from napari_ihmrf.arrays import Array, FloatArray
from napari_ihmrf.errors import InputError
from napari_ihmrf.io.load import as_volume
from napari_ihmrf.io.names import alphanumeric, base_name, printable
from napari_ihmrf.io.user_tables import key_cell, read_table, read_text
from napari_ihmrf.io.volume import Volume

MOST_REGIONS = 5000
# In MNI coordinates every head lies within these corners. An atlas may stray a little beyond.
_MNI_CORNERS_MM = (-100, -135, -90), (100, 105, 115)
_LEAST_WITHIN_CORNERS = 0.95


@dataclass(frozen=True, eq=False)
class Regions:
    """Numbered regions. 0 is none."""

    labels: Array
    affine: FloatArray
    names: dict[int, str]
    """Of every region, by rising number. No two are alike."""
    title: str
    """Stands for the atlas in the names of files and columns."""
    paths: list[str]
    """The files that were read."""

    def digest(self) -> str:
        """Changes with anything that changes the regions' volumes or names."""
        description = repr((self.title, self.names, self.labels.shape, self.affine.tolist()))
        return hashlib.sha256(description.encode() + self.labels.tobytes()).hexdigest()


def read_regions(source: Any) -> Regions:
    """From a path or an image. Regions that no table names are called by their numbers."""
    if isinstance(source, Regions):
        return source
    volume = as_volume(source)
    numbers = _region_numbers(volume)
    _check_in_mni_space(volume)
    table = _table_beside(volume)
    known = _read_names(table) if table else {}
    names = {number: known.get(number) or str(number) for number in numbers}
    if len(set(names.values())) < len(names):
        names = {number: f"{name}_{number}" for number, name in names.items()}
    return Regions(
        volume.data.astype(np.min_scalar_type(numbers[-1])),
        volume.affine,
        names,
        alphanumeric(base_name(volume)) if volume.path else "regions",
        [str(path) for path in (volume.path, table) if path],
    )


def _region_numbers(volume: Volume) -> list[int]:
    values = np.unique(volume.data[volume.data != 0])
    are_labels = np.all((values > 0) & (values < 2**32) & (values == np.rint(values)))
    if volume.data.ndim != 3 or not are_labels or not 0 < len(values) <= MOST_REGIONS:
        raise InputError(
            f"{volume.name} is not an atlas of regions. Give a 3D image of whole numbers from 0 "
            f"up, with 1 to {MOST_REGIONS:,} regions."
        )
    return [int(value) for value in values]


def _check_in_mni_space(volume: Volume) -> None:
    points = apply_affine(volume.affine, np.argwhere(volume.data))
    low, high = _MNI_CORNERS_MM
    within = np.all((points > low) & (points < high), axis=1)
    if not volume.oriented or within.mean() < _LEAST_WITHIN_CORNERS:
        raise InputError(
            f"{volume.name} does not lie in MNI space. Give a file or a nibabel image whose affine "
            "leads to MNI coordinates."
        )


def _table_beside(volume: Volume) -> Path | None:
    """As BIDS and TemplateFlow name it, or as MRIcron does."""
    if not volume.path:
        return None
    folder, name = Path(volume.path).parent, base_name(volume)
    return next(filter(Path.is_file, [folder / f"{name}.tsv", folder / f"{name}.nii.txt"]), None)


def _read_names(path: Path) -> dict[int, str]:
    """Rows that start with no number, such as titles and blank lines, are skipped."""
    if path.suffix == ".tsv":
        table = read_table(path, "index", "index", "Add a header row with 'index' and 'name'.")
        index, name = table.column("index"), table.column("name")
        # A name is kept as typed: "NA" may be the nucleus accumbens.
        rows = [
            [key_cell(row, index), row[name]]
            for _, row in table.rows
            if name is not None and name < len(row)
        ]
    else:
        rows = [line.split()[:2] for line in read_text(path).splitlines()]
    names = {
        int(row[0]): printable(row[1]).strip()
        for row in rows
        if len(row) == 2 and row[0].isdecimal() and row[1]
    }
    if not names:
        raise InputError(
            f"{path} does not name regions. Each line needs a number and a name, which in a .tsv "
            "file go in the columns 'index' and 'name'."
        )
    return names
