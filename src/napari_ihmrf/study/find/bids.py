"""The anatomical scans of a BIDS data set. They are found by name, and no image is opened."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from pathlib import Path

from pathspec import GitIgnoreSpec

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import reading
from napari_ihmrf.io.names import output_entities, parse_entities, without_extension
from napari_ihmrf.study.find.bids_tables import with_covariates
from napari_ihmrf.study.find.derived import dataset_type, is_output, is_template_copy
from napari_ihmrf.study.scan import Scan

# Segmentations may not carry these, or for "res" only with more metadata, so they move to `desc-`.
_MOVED_ENTITIES = ("mod", "flip", "inv", "mt", "res")
# Where a BIDS study keeps its raw data set.
_RAW_FOLDERS = ("rawbids", "rawdata", "sourcedata/raw")
_ONLY_IN_TEMPLATE_SPACE = (
    "The images are in a template's space, where volumes are not the subject's. To segment them "
    "all the same, name the space in the pattern, as in '*space-MNI*'."
)


def find_root(dataset: Path) -> Path | None:
    """The folder that holds the subjects, if it is laid out as BIDS. Many lack the description."""
    if _has_subjects(dataset):
        return dataset
    roots = [dataset / name for name in _RAW_FOLDERS if _has_subjects(dataset / name)]
    if len(roots) > 1 or (not roots and dataset_type(dataset) == "study"):
        raise InputError(
            f"{dataset} is a BIDS study, and does not have exactly one raw data set in "
            f"{', '.join(_RAW_FOLDERS)}. Give the folder that holds the subjects."
        )
    return roots[0] if roots else None


def find(root: Path, contrasts: Sequence[str], pattern: str) -> list[Scan]:
    """One scan for each image of the first contrast, with the others as further channels."""
    scans, ignored = [], _ignored(root)
    wanted = f"{contrasts[0]} image" + f" that matches {pattern}" * (pattern != "*")
    for subject in sorted(filter(Path.is_dir, root.glob("sub-*"))):
        if ignored.match_file(f"{subject.name}/"):
            continue
        found: list[Scan] = []
        problem = f"It has no {wanted}."
        for folder in subject / "anat", *sorted(subject.glob("ses-*/anat")):
            files = sorted(
                f for f in folder.glob("sub-*") if not ignored.match_file(f.relative_to(root))
            )
            native = [file for file in files if not is_template_copy(file, pattern)]
            found += _scans(root, native, contrasts, pattern)
            if _images(files, contrasts[0]) and not _images(native, contrasts[0]):
                problem = _ONLY_IN_TEMPLATE_SPACE
        entities = {"sub": subject.name.removeprefix("sub-")}
        scans += found or [Scan(subject.name, entities, problem=problem)]
    if scans and all(scan.problem == _ONLY_IN_TEMPLATE_SPACE for scan in scans):
        raise InputError(f"No subject in {root} can be segmented. {_ONLY_IN_TEMPLATE_SPACE}")
    if not any(scan.sources for scan in scans):
        names = (without_extension(file.name) for file in root.glob("sub-*/**/anat/sub-*.nii*"))
        raise InputError(
            f"{root} has no {wanted}. "
            f"Its contrasts are: {', '.join(sorted({name.rpartition('_')[2] for name in names}))}."
        )
    return with_covariates(root, scans)


def _has_subjects(root: Path) -> bool:
    """A study's own outputs are laid out as BIDS too, and may share a folder with plain scans."""
    files = (
        file for level in ("", "ses-*/") for file in root.glob(f"sub-*/{level}anat/sub-*_*.nii*")
    )
    return not all(map(is_output, files))


def _ignored(root: Path) -> GitIgnoreSpec:
    file = root / ".bidsignore"
    with reading(file):
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file.exists() else []
        return GitIgnoreSpec.from_lines(lines)


def _scans(root: Path, files: list[Path], contrasts: Sequence[str], pattern: str) -> Iterator[Scan]:
    firsts, *others = (_images(files, contrast) for contrast in contrasts)
    for first in (each for each in firsts if fnmatch(each.name, pattern)):
        sources, problem = [first], ""
        for contrast, images in zip(contrasts[1:], others, strict=True):
            partners = _partners(first, images)
            sources += partners[:1]
            if not partners:
                problem = f"It has no {contrast} image beside it."
            elif len(partners) > 1:
                names = " and ".join(each.name for each in partners)
                problem = f"Its {contrast} image could be {names}. Pair them in a list."
        entities = output_entities([without_extension(each.name) for each in sources])
        moved = "".join(key + entities.pop(key) for key in _MOVED_ENTITIES if key in entities)
        entities["desc"] = moved + entities["desc"]
        name = first.relative_to(root).as_posix()
        if first.relative_to(root).parts[0] != f"sub-{entities['sub']}":
            problem = "Its name and its folder give different subjects. Correct one of them."
        yield Scan(name, entities, tuple(sources), problem=problem)


def _images(files: list[Path], contrast: str) -> list[Path]:
    """Magnitude images only: a phase shows no tissue."""
    return [
        file
        for file in files
        if file.name.lower().endswith((f"_{contrast}.nii".lower(), f"_{contrast}.nii.gz".lower()))
        and _entities(file)
        and _entities(file).get("part", "mag") == "mag"
    ]


def _partners(first: Path, images: list[Path]) -> list[Path]:
    """Those whose entities differ least from the first's."""
    differences = [len(_entities(first).items() ^ _entities(each).items()) for each in images]
    return [each for each, n in zip(images, differences, strict=True) if n == min(differences)]


def _entities(file: Path) -> dict[str, str]:
    return parse_entities(without_extension(file.name))
