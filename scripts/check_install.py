"""Installs the project in a fresh environment, and uses it from outside the checkout."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADLESS = """
import importlib.resources, importlib.util, pathlib, shutil, subprocess, sys
import numpy, scipy.sparse
import napari_ihmrf as package
from napari_ihmrf.samples import sample_path

assert (importlib.resources.files(package) / "py.typed").is_file()
assert bool(importlib.util.find_spec("qtpy")) == {napari}
command = shutil.which("ihmrf", path=pathlib.Path(sys.executable).parent)
printed = subprocess.check_output([command, "segment", sample_path(), "-o", "one"], text=True)
assert printed.startswith("3 segments") and "GM" in printed, printed

from whole_head import make_head

head, brain = make_head()
head.to_filename("head.nii.gz")
extras = "--extras", "structures", "mni"
subprocess.run([command, "segment", "head.nii.gz", *extras, "-qo", "head"], check=True)
result = package.load_segmentation("head/head_dseg.nii.gz")
assert result.names == ["CSF", "GM", "WM"] and result.method.brain_extracted, result.method
assert (result.labels[brain] > 0).mean() > 0.95 and (result.labels[~brain] > 1).mean() < 0.01
assert result.totals_ml["brain"] < result.totals_ml["intracranial"] < 2200, result.totals_ml
assert result.structures_ml["Left-Thalamus"] > 5, result.structures_ml

pathlib.Path("scans").mkdir()
shutil.copy(sample_path("phantom-3d"), "scans")
study = package.segment_study("scans", "study")
assert study.rows[0]["n_segments"] == 5 and study.report.is_file(), study.rows

flat = sample_path("phantom-2d")
assert package.segment_volume(flat, features="color-texture", superpixels=200).n_segments > 1
chain = scipy.sparse.eye(200, k=1)
assert package.segment_graph(numpy.repeat([0, 9], 100), chain).n_segments == 2
"""
IN_NAPARI = """
import napari
viewer = napari.Viewer()
viewer.open_sample("napari-ihmrf", "phantom-2d")
dock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
dock.segment()
while dock.jobs.busy:
    napari.qt.get_qapp().processEvents()
assert viewer.layers[-1].name.startswith("6 segments"), dock.message.text()
viewer.close()
"""


def main() -> None:
    """Exit with an error if anything fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="A version, or an interpreter.")
    parser.add_argument("--git", action="store_true", help="From a git URL, and not a wheel.")
    parser.add_argument("--napari", action="store_true", help="With napari. Needs a display.")
    parser.add_argument("--lowest", action="store_true", help="At the lowest declared versions.")
    options = parser.parse_args()
    uv = shutil.which("uv", path=Path(sys.executable).parent) or "uv"
    # It could put a checkout in front of what was installed.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    with tempfile.TemporaryDirectory() as folder:

        def run(*command: str | Path) -> None:
            subprocess.run(command, cwd=folder, env=environment, check=True)

        source = f"git+{ROOT.as_uri()}"
        if not options.git:
            run(uv, "build", "--quiet", "--out-dir", folder, ROOT)
            source = next(Path(folder).glob("*.whl")).as_uri()
        run(uv, "venv", "--quiet", "--python", options.python, "env")
        python = Path(folder, "env", "Scripts/python.exe" if os.name == "nt" else "bin/python")
        requirements = [f"napari-ihmrf{'[napari]' * options.napari} @ {source}"]
        if options.lowest:
            requirements += _floors(napari=options.napari)
        run(uv, "pip", "install", "--quiet", "--python", python, *requirements)
        shutil.copy(ROOT / "tests/whole_head.py", folder)
        run(python, "-c", HEADLESS.format(napari=options.napari))
        if options.napari:
            run(python, "-c", IN_NAPARI)
    print("The installed project works.")


def _floors(*, napari: bool) -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["napari"] * napari
    return [each.replace(">=", "==") for each in declared]


if __name__ == "__main__":
    main()
