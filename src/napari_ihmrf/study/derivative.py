"""The files at the top of a study's folder, which make it a BIDS derivative data set."""

import json
from functools import partial
from pathlib import Path
from typing import Any

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.writing import locked, write_files
from napari_ihmrf.results import replaced_edits
from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3
from napari_ihmrf.results.saved import GENERATED_BY, read_our_json
from napari_ihmrf.study.change import describe_change
from napari_ihmrf.study.measures import describe_measure

TABLE, REPORT, METHODS = "volumes.tsv", "report.html", "methods.txt"
_DESCRIPTION = "dataset_description.json"
_TITLE = "Segmentations of "
COLUMNS = {
    "participant_id": "The subject's folder in this data set.",
    "session_id": "The session's folder.",
    "subject": "The subject as the input names it.",
    "scan": "The input.",
    "status": "ok (usable), flagged, rejected or failed. The notes say why.",
    "n_segments": "The number of segments.",
    "csf_ml": "Cerebrospinal fluid.",
    "gm_ml": "Grey matter.",
    "wm_ml": "White matter.",
    "other_ml": "The segments that belong in no column.",
    "brain_ml": "Grey matter, white matter and lesions together.",
    "total_ml": "All segments.",
    "count_margin": "The log evidence in nats for this number of segments over the next best.",
    "contrast": "The distance between the two most alike segments' means, in pooled SD.",
    "uncertainty": "The share of labels that the model expects to be wrong.",
    "bias": "The span of the bias field: 0.2 runs from 0.9 to 1.1.",
    "mask": "auto, brain (extracted), head, file or none.",
    "other_segments": "Each of the segments in other_ml.",
    "notes": "Why the scan is flagged, or failed.",
    "labels": "The label image.",
    "edited": "yes if the labels were changed after the fit. The volumes are then the edit's.",
    "lesion_ml": "White-matter lesions. 0 for a brain in which none were found.",
    "lesion_count": f"The 26-connected lesions of {SMALLEST_LESION_MM3:g} cubic mm or more.",
    "intracranial_ml": "All that is inside the skull. n/a if that was stripped or is cut off.",
    **{
        f"{name}_icv_share": f"{name}_ml over intracranial_ml."
        for name in ("csf", "gm", "wm", "lesion", "brain")
    },
    "review": "A reviewer's decision: accepted, corrected or rejected.",
    "review_note": "The reviewer's note.",
}
_SEGMENT_COLUMNS = {
    "voxels": "How many voxels carry the label.",
    "volume_ml": "From the partial-volume fractions or, for a structure, from its voxels.",
    "share": "Of the volume of all segments.",
    "mean": "Of the labelled voxels in the first channel, after bias correction.",
    "sd": "Likewise, their standard deviation.",
    **{f"{name}_ml": f"A region's voxels of {name}." for name in ("csf", "gm", "wm", "lesion")},
}
# The files that BIDS does not specify, for `.bidsignore`.
_IGNORED = [
    "/volumes.*", f"/{REPORT}", f"/{METHODS}", "*_qc.*", "*_dseg.dcm", "*_lesionfilled.nii.gz",
    "*_xfm.h5", f"/{replaced_edits.FOLDER}",
    *(f"*_{suffix}.nii.gz" for suffix in ("fraction", "uncertainty", "biasfield", "corrected")),
]  # fmt: skip
_README = f"""Segmentations made by napari-ihmrf.

Open {REPORT} to check them. {TABLE} has one row for each scan, and volumes.json describes
its columns. {METHODS} gives the method, the versions and the settings.
"""


def is_study(folder: Path) -> bool:
    """Whether it holds the output of an earlier run."""
    return bool(read_our_json(folder / _DESCRIPTION))


def input_name(folder: Path) -> str:
    """The name of the data set that a study was made from."""
    description = read_our_json(folder / _DESCRIPTION)
    return str(description.get("Name", folder.name)).removeprefix(_TITLE)


def check_output(folder: Path, dataset: Path) -> None:
    """Refuse a folder in which a study could replace anything but an earlier run's files."""
    if dataset == folder / TABLE:
        raise InputError(f"{dataset} is the table that this run would write. Use a copy of it.")
    ours = (
        _DESCRIPTION,
        "README",
        ".bidsignore",
        "dseg.json",
        "volumes.*",
        REPORT,
        METHODS,
        "sub-*",
    )
    # In this order, because another run may be starting here, and writes the description first.
    taken = [path for name in ours for path in folder.glob(name)]
    if taken and not is_study(folder):
        raise InputError(
            f"{taken[0]} is in the way, and is not from a study. Choose another folder."
        )


def describe(folder: Path, name: str) -> None:
    """Write the description, README and `.bidsignore`, keeping what the user has added to them."""
    new: dict[str, Any] = {
        "Name": _TITLE + name,
        "BIDSVersion": "1.10.1",
        "DatasetType": "derivative",
    }
    texts = {
        "README": _README,
        "dseg.json": _json(
            {"Description": "CSF, GM, WM and lesion, then other segments from dark to bright."}
            | _described(_SEGMENT_COLUMNS)
        ),
    }
    with locked(folder, keep_lock_file=True):
        description = read_our_json(folder / _DESCRIPTION) or new
        description["GeneratedBy"] = [GENERATED_BY, *description.get("GeneratedBy", [])[1:]]
        missing = {name: text for name, text in texts.items() if not (folder / name).exists()}
        write_texts(folder, {_DESCRIPTION: _json(description)} | missing | _ignoring(folder))


def _ignoring(folder: Path) -> dict[str, str]:
    """A `.bidsignore` with its author's lines and all of ours, unless it already has them."""
    path = folder / ".bidsignore"
    lines = path.read_text("utf-8", "replace").splitlines() if path.exists() else []
    lacking = [line for line in _IGNORED if line not in lines]
    return {path.name: "\n".join(lines + lacking) + "\n"} if lacking else {}


def describe_columns(columns: list[str], carried: dict[str, str]) -> str:
    """The sidecar of the table. `carried` has its name for each of the input's own columns."""
    unnamed = "A segment that most scans have, but that is not known to be any tissue."
    texts = {
        name: COLUMNS.get(name) or describe_change(name) or describe_measure(name) or unnamed
        for name in columns
    }
    theirs = {ours: {"Description": f"The input's {name}."} for name, ours in carried.items()}
    return _json(_described(texts) | theirs)


def write_texts(folder: Path, texts: dict[str, str]) -> None:
    """Replace some files, all or none. A file's name may hold bytes that are not UTF-8."""
    files = {name: partial(text.encode, errors="backslashreplace") for name, text in texts.items()}
    write_files(folder, files, (), overwrite=True)


def _described(columns: dict[str, str]) -> dict[str, Any]:
    return {
        column: {"Description": text} | ({"Units": "mL"} if column.endswith("_ml") else {})
        for column, text in columns.items()
    }


def _json(value: Any) -> str:
    return json.dumps(value, indent=2) + "\n"
