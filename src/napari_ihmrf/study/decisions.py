"""What a reviewer decided about a scan. It has its own file, which no run writes or removes."""

import json
from pathlib import Path
from typing import Literal, NamedTuple, Self, get_args

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.writing import write_files
from napari_ihmrf.results.saved import SavedResult, encode_sidecar

Verdict = Literal["accepted", "corrected", "rejected"]


class Decision(NamedTuple):
    """A reviewer's verdict on one scan, with a note."""

    verdict: Verdict
    note: str
    labels_checksum: str
    """Of the label file that was judged."""

    @classmethod
    def load(cls, saved: SavedResult) -> Self | None:
        """A result's decision, if it has one.

        Raises:
            InputError: If the file is damaged. Ignoring it would let a rejected scan back in.
        """
        path = _path(saved)
        try:
            stored = json.loads(path.read_bytes())
            verdict = stored["Decision"]
            if verdict not in get_args(Verdict):
                raise ValueError(verdict)
            return cls(verdict, str(stored["Note"]), stored["LabelsSha256"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"Its review decision, {path}, cannot be read. Restore that file, or delete it and "
                "review the scan again."
            ) from error

    def save(self, saved: SavedResult) -> None:
        """Replace any earlier decision."""
        stored = {"Decision": self.verdict, "Note": self.note, "LabelsSha256": self.labels_checksum}
        files = {_path(saved).name: lambda: encode_sidecar(stored)}
        write_files(saved.folder, files, (), overwrite=True)


def _path(saved: SavedResult) -> Path:
    """Hidden, so that BIDS tools ignore it."""
    return saved.folder / f".{saved.stem}_review.json"
