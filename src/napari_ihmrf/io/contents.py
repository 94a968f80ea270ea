"""The volumes that one path holds, and the choice among them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from napari_ihmrf.errors import InputError, InputWarning
from napari_ihmrf.io.volume import Volume

_MOST_LISTED = 40


@dataclass(frozen=True)
class Entry:
    """A volume that has been found, but whose voxels have not been read."""

    key: str
    """What `series=` takes to pick it."""
    description: str
    shape: tuple[int, ...]
    read: Callable[[], Volume] = field(repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other values of `series=` that match it: a DICOM series' number, UID and description."""
    is_localiser: bool = False
    is_only: bool = False
    """Whether its path gives this volume without `series`."""
    files: tuple[Path, ...] = field(default=(), repr=False)
    """Those of a DICOM volume, with any damaged ones of its series."""
    series_uid: str = field(default="", repr=False)
    spacing_problem: str = ""
    """Why its header's voxel size cannot be trusted, and how to repair it."""

    def load(self, *, needs_spacing: bool = True) -> Volume:
        """Read the volume, and note which of several it is.

        A caller that knows the voxel size does not need the header's, and so is not refused.
        """
        if self.spacing_problem and needs_spacing:
            raise InputError(
                f"{self.spacing_problem} Or give the voxel size as spacing (--spacing)."
            )
        return replace(self.read(), series=None if self.is_only else self.key)

    def __str__(self) -> str:
        return f"{self.key}  {' × '.join(map(str, self.shape))}  {self.description}".strip()


def choose(entries: list[Entry], series: str | int | None, name: str) -> Entry:
    """The entry that `series` names or, without it, the only one that is not a localiser."""
    matches = matching(entries, series)
    if len(matches) == 1:
        return matches[0]
    problem = f"holds {len(matches)} volumes" if matches else f"has no series {str(series)!r}"
    listed = matches or entries
    lines = [f"  {entry}" for entry in listed[:_MOST_LISTED]]
    lines += ["  ... `ihmrf info` lists them all"] * (len(listed) > _MOST_LISTED)
    raise InputError(
        f"{name} {problem}:\n" + "\n".join(lines) + f"\nPick one with series={listed[0].key!r} "
        f"(--series {listed[0].key}), or treat them as channels with channel_axis=-1 "
        "(--channel-axis -1)."
    )


def mark_only(entries: list[Entry]) -> list[Entry]:
    """Set `is_only` on the entry, if any, that needs no choice."""
    plain = matching(entries, None)
    return [replace(entry, is_only=True) if plain == [entry] else entry for entry in entries]


def matching(entries: list[Entry], series: str | int | None) -> list[Entry]:
    """The entries that `series` could mean."""
    if series in (None, ""):
        return [entry for entry in entries if not entry.is_localiser] or entries
    wanted = str(series).strip().casefold()
    by_key = [entry for entry in entries if entry.key == wanted]
    return by_key or [entry for entry in entries if wanted in map(str.casefold, entry.aliases)]


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    """Raise an `InputError` that names the file for any failure to read it.

    On a damaged file the libraries raise almost any kind of exception.
    """
    try:
        yield
    except (InputError, InputWarning):
        raise
    except MemoryError:
        raise InputError(f"Memory ran out while reading {path}. Crop or downsample it.") from None
    except Exception as error:
        cause = " ".join(str(error).split())[-300:] or type(error).__name__
        raise InputError(
            f"{path} cannot be read, and may be truncated or damaged ({cause}). Copy or export it "
            "again."
        ) from error
