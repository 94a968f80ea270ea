"""Keeps a copy of edited labels that a new fit is about to replace."""

from pathlib import Path

from napari_ihmrf.errors import InputError, ReplacedEditsWarning, warn
from napari_ihmrf.io.writing import write_files
from napari_ihmrf.results.saved import LABELS, SIDECAR, TABLE, SavedResult

FOLDER = "replaced_edits"


def may_be_edited(saved: SavedResult) -> bool:
    """Labels that cannot be read may still hold someone's work."""
    try:
        return saved.has_labels and saved.is_edited
    except InputError:
        return True


def copy_edits(saved: SavedResult, output: Path) -> Path:
    """Copy the labels, with their table and sidecar, and return the folder of the copy.

    It is named after their checksum, so no later edit of the same scan takes its place.
    """
    folder = output / FOLDER / f"{saved.stem}_{saved.checksum[:12]}"
    paths = (saved.folder / (saved.stem + ending) for ending in (LABELS, TABLE, SIDECAR))
    files = {path.name: path.read_bytes for path in paths if path.exists()}
    write_files(folder, files, (), overwrite=True)
    return folder


def list_copies(output: Path) -> set[tuple[Path, int]]:
    """Each copy's label file, with the time at which it was made."""
    return {(path, path.stat().st_mtime_ns) for path in output.glob(f"{FOLDER}/*/*{LABELS}")}


def warn_of_copies(count: int, folder: Path) -> None:
    """Say how many edits were replaced, and where they now are."""
    warn(
        f"Overwriting replaced the edited labels of {count:,} scan{'s' * (count != 1)}. The edits "
        f"are kept in {folder}. To restore one, copy its files back over the result's.",
        ReplacedEditsWarning,
    )
