import nibabel as nib
import numpy as np
import pytest

from napari_ihmrf import InputError
from napari_ihmrf.io.names import with_description, with_entity
from napari_ihmrf.io.regions import read_regions

LABELS = np.array([0, 1, 2, 700], np.float32).reshape(2, 2, 1).repeat(2, axis=2)


@pytest.fixture
def path(tmp_path):
    nib.save(nib.Nifti1Image(LABELS, np.eye(4)), tmp_path / "my_atlas.nii.gz")
    return tmp_path / "my_atlas.nii.gz"


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        (".tsv", "index\tcolor\tname\n1\t#000000\tfront\n700\t#000000\tback\n"),
        (".tsv", "My atlas\n\nIndex; Name \n1.0;front\n;\n700.0;back\n"),
        (".nii.txt", "\ufeff1 front\n700 back\n"),
        (".nii.txt", "0\tnone\r\n1 front 2001\r\n700 back 2002\r\n\r\n"),
    ],
)
def test_names_come_from_a_table_beside_the_image(path, ending, text):
    unnamed = read_regions(path)
    path.with_name("my_atlas" + ending).write_text(text, "utf-8")
    regions = read_regions(path)
    assert (regions.title, regions.names) == ("myatlas", {1: "front", 2: "2", 700: "back"})
    assert regions.labels.dtype == np.uint16
    assert regions.digest() != unnamed.digest()


def test_regions_of_one_name_stay_apart(path):
    path.with_name("my_atlas.nii.txt").write_text("1 insula\n2 insula\n")
    assert len(set(read_regions(path).names.values())) == 3


@pytest.mark.parametrize("header", ["number\ttitle", "index\ttitle"])
def test_a_table_that_names_nothing_is_refused(header, path):
    path.with_name("my_atlas.tsv").write_text(f"{header}\n1\tfront\n")
    with pytest.raises(InputError, match="'index' and 'name'"):
        read_regions(path)


@pytest.mark.parametrize("data", [LABELS / 3, -LABELS, LABELS * np.nan, 0 * LABELS, LABELS[0]])
def test_an_image_of_anything_else_is_refused(data):
    with pytest.raises(InputError, match="not an atlas of regions"):
        read_regions(nib.Nifti1Image(data, np.eye(4)))


@pytest.mark.parametrize("source", [LABELS, nib.Nifti1Image(LABELS, np.diag([200, 1, 1, 1]))])
def test_an_atlas_outside_mni_space_is_refused(source):
    with pytest.raises(InputError, match="does not lie in MNI space"):
        read_regions(source)


def test_entities_take_their_places_in_a_bids_name():
    stem = with_entity("sub-1_space-ACPC_desc-T2w", "label", "GM")
    stem = with_description(with_entity(stem, "space", "MNI"), "modulated")
    assert stem == "sub-1_space-MNI_label-GM_desc-T2wModulated"
