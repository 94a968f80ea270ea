"""The dialogs that ask the user for files and folders."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from napari_ihmrf.io.formats import SUFFIXES
from napari_ihmrf.preprocess.subject import IN_MEMORY, Subject
from napari_ihmrf.results.edits import check_same_scan
from napari_ihmrf.results.saved import LABELS, SIDECAR, TABLE, SavedResult

_IMAGE_SUFFIXES = (*SUFFIXES, ".dcm")


def image_file(parent: QWidget, title: str) -> str:
    """Its path, or nothing if the user cancels."""
    patterns = " ".join(f"*{suffix}" for suffix in _IMAGE_SUFFIXES)
    return QFileDialog.getOpenFileName(parent, title, "", f"Images ({patterns});;All files (*)")[0]


def moved_scan(parent: QWidget, saved: SavedResult) -> Path | None:
    """Where a result's scan is now."""
    source = saved.sources[0]
    title = f"Where is the scan that was at {source}?"
    if source == IN_MEMORY:
        path = image_file(parent, "Which file holds the scan of these labels?")
    elif source.lower().endswith(_IMAGE_SUFFIXES):
        path = image_file(parent, title)
    else:
        # A DICOM series is recorded as its folder.
        path = QFileDialog.getExistingDirectory(parent, title)
    return Path(path) if path else None


def destination(
    parent: QWidget, subject: Subject, origin: SavedResult | None
) -> tuple[Path, bool] | None:
    """The folder to save a result in, and whether to replace this scan's result there.

    `origin` is where a reopened result came from.

    Raises:
        InputError: If the folder holds another scan's result under this name.
    """
    start = origin.folder if origin else Path(subject.grid.path).parent if subject.grid.path else ""
    folder = QFileDialog.getExistingDirectory(parent, "Save the result in a folder", str(start))
    if not folder:
        return None
    earlier = SavedResult(Path(folder), subject.stem)
    # Labels may go back where they came from, even if their scan has moved or is missing.
    is_origin = origin and origin.labels_path.resolve() == earlier.labels_path.resolve()
    if not (origin and is_origin and origin.sources == earlier.sources):
        check_same_scan(earlier, subject.grid)
    exists = any((earlier.folder / (earlier.stem + e)).exists() for e in (LABELS, TABLE, SIDECAR))
    return None if exists and not _agrees_to_replace(parent, earlier) else (earlier.folder, exists)


def _agrees_to_replace(parent: QWidget, earlier: SavedResult) -> bool:
    if not earlier.sidecar:
        what = "labels under this scan's name, with no record of where they came from"
    elif earlier.has_labels and earlier.is_edited:
        what = "a result for this scan, which has been corrected by hand"
    else:
        what = "a result for this scan"
    buttons = QMessageBox.StandardButton
    question = f"This folder already has {what}. Replace the files?"
    answer = QMessageBox.question(
        parent, "Replace?", question, buttons.Yes | buttons.No, buttons.No
    )
    return answer == buttons.Yes
