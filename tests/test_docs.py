import re
import shlex
import shutil
from pathlib import Path

import pytest
import skimage.data
from PIL import Image

from napari_ihmrf import __version__
from napari_ihmrf.cli import main
from napari_ihmrf.samples import sample_path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The tutorial's steps depend on each other, so study/test_tutorial.py runs them in order.
MANUAL = "".join(page.read_text("utf-8") for page in PAGES if page.name != "tutorial.md")
RELEASED_MANUAL = (ROOT / "tests/manual_0.2.0.md").read_text("utf-8")


def examples(pattern):
    """Those of today's manual and of 0.2.0's. One that is in both runs once."""
    return list(dict.fromkeys(re.findall(pattern, MANUAL + RELEASED_MANUAL)))


@pytest.fixture(scope="module")
def quick_start(tmp_path_factory):
    """What the README's first command writes."""
    folder = tmp_path_factory.mktemp("out")
    assert main(["segment", str(sample_path()), "-qo", str(folder)]) == 0
    return folder


@pytest.fixture
def files(quick_start, tmp_path, monkeypatch):
    """A working folder with what the examples name."""
    monkeypatch.chdir(tmp_path)
    Path("bids/sub-01/anat").mkdir(parents=True)
    for name in "t1.nii.gz", "bids/sub-01/anat/sub-01_T1w.nii.gz":
        shutil.copy(sample_path(), name)
    Image.fromarray(skimage.data.coffee()[::2, ::2]).save("photo.png")
    shutil.copytree(quick_start, "out")


@pytest.mark.parametrize("code", examples(r"(?s)```python\n(.*?)```"))
def test_examples_run(code, files):
    exec(code, {})


@pytest.mark.parametrize("command", examples(r"(?m)^ihmrf (.*)$"))
def test_commands_run(command, files):
    assert main(shlex.split(command)) == 0


def test_a_result_has_all_that_version_0_2_0_documented(result):
    names = (
        "labels", "affine", "n_segments", "names", "table", "totals_ml", "probabilities",
        "fractions", "uncertainty", "bias_field", "corrected", "evidence", "quality", "parameters",
        "trace", "converged", "settings", "with_n_segments", "merged", "painted", "save",
    )  # fmt: skip
    assert [name for name in names if not hasattr(result, name)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_citation_and_the_changelog_have_this_version():
    assert f"\nversion: {__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
