import numpy as np
import pytest
import SimpleITK as sitk  # noqa: N813
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from napari_ihmrf import InputError, load_volume
from napari_ihmrf.io.load import list_volumes

# (time, slice, channel, row, column)
DATA = np.random.default_rng(0).integers(1, 60_000, (2, 5, 2, 6, 7), np.uint16)
STACK = DATA[0, :, 0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


@pytest.mark.parametrize("kind", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8", "?"])
@pytest.mark.parametrize(("byteorder", "compression"), [("<", None), (">", "zlib"), (">", "lzw")])
def test_every_data_type_keeps_its_values(path, kind, byteorder, compression):
    data = (STACK % 200 - (100.0 if kind[0] in "if" else 0.0)).astype(kind)
    tifffile.imwrite(path, data, byteorder=byteorder, compression=compression)
    np.testing.assert_array_equal(load_volume(path).data, data)


@given(st.permutations("TZC"))
def test_ome_axes_are_followed_in_any_order(tmp_path_factory, order):
    path = tmp_path_factory.mktemp("ome") / "a.ome.tif"
    stored = DATA.transpose(*map("TZC".index, order), 3, 4)
    tifffile.imwrite(path, stored, metadata={"axes": "".join(order) + "YX"})
    volumes = [entry.load() for entry in list_volumes(path)]
    np.testing.assert_array_equal([volume.channels for volume in volumes], DATA.swapaxes(1, 2))


@pytest.mark.parametrize("truncate", [False, True])
def test_an_imagej_hyperstack_has_slices_channels_and_time_points(path, truncate):
    tifffile.imwrite(path, DATA, imagej=True, truncate=truncate)
    with pytest.raises(InputError, match="2 volumes"):
        load_volume(path)
    np.testing.assert_array_equal(load_volume(path, series=2).channels, DATA[1].swapaxes(0, 1))


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"spacing": 3, "unit": "mm"}},
        {
            "imagej": True,
            "resolution": (0.002, 0.004),
            "metadata": {"spacing": 3000, "unit": "\\u00B5m"},
        },
        {
            "ome": True,
            "metadata": {
                "PhysicalSizeX": 500,
                "PhysicalSizeY": 250,
                "PhysicalSizeZ": 3,
                "PhysicalSizeZUnit": "mm",
            },
        },
    ],
)
def test_voxel_sizes_are_read_in_millimetres(path, options):
    tifffile.imwrite(path, STACK, **options | {"metadata": options["metadata"] | {"axes": "ZYX"}})
    assert load_volume(path).spacing == pytest.approx((3, 0.25, 0.5))


def test_a_resolution_for_printing_is_no_voxel_size(path):
    tifffile.imwrite(path, STACK, resolution=(300, 300), resolutionunit="inch")
    assert load_volume(path).spacing == (1, 1, 1)


def test_a_stack_that_gives_only_its_pixel_size_is_refused(path):
    sizes = {"PhysicalSizeX": 1, "PhysicalSizeY": 1}
    tifffile.imwrite(path, STACK, ome=True, metadata={"axes": "ZYX", **sizes})
    with pytest.raises(InputError, match=r"along Z.*spacing"):
        load_volume(path)


def test_pages_appended_one_by_one_are_a_stack_and_a_preview_is_not_part_of_it(path):
    for page in STACK:
        tifffile.imwrite(path, page, append=True)
    tifffile.imwrite(path, STACK[0, :2, :2], append=True, subfiletype=1)
    np.testing.assert_array_equal(load_volume(path).data, STACK)


def test_16_bit_colour_keeps_its_values(tmp_path, path):
    rgb = np.moveaxis(STACK[:3], 0, -1)
    sitk.WriteImage(sitk.GetImageFromArray(rgb, isVector=True), tmp_path / "a.png")
    tifffile.imwrite(path, rgb, photometric="rgb")
    tifffile.imwrite(tmp_path / "planar.tif", STACK[:3], photometric="rgb", planarconfig="separate")
    for each in tmp_path.iterdir():
        assert load_volume(each).is_colour_picture
        np.testing.assert_array_equal(load_volume(each).data, rgb)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["P", "RGBA", "LA"])
def test_palettes_and_transparency_are_as_pillow_shows_them(tmp_path, suffix, mode):
    rgba = np.moveaxis(STACK[:4], 0, -1).astype(np.uint8)
    rgba[..., 3] = 255 * (rgba[..., 3] > 99) if mode != "P" else 255
    picture = Image.fromarray(rgba[..., : 3 if mode == "P" else 4]).convert(mode)
    picture.save(tmp_path / f"a{suffix}")
    expected = np.where(rgba[..., 3:], np.array(picture.convert("RGBA"))[..., :3], np.nan)
    data = load_volume(tmp_path / f"a{suffix}").data
    np.testing.assert_array_equal(data, expected[..., 0] if mode == "LA" else expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_turns_a_picture_upright(tmp_path, path, orientation):
    picture = Image.fromarray(STACK[0].astype(np.uint8))
    picture.getexif()[274] = orientation
    picture.save(tmp_path / "a.png", exif=picture.getexif())
    tifffile.imwrite(path, np.array(picture), extratags=[(274, "H", 1, orientation, True)])
    for each in tmp_path.iterdir():
        assert list_volumes(each)[0].shape == load_volume(each).shape
        np.testing.assert_array_equal(load_volume(each).data, ImageOps.exif_transpose(picture))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "compression": "zlib"},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "ZYX"}},
        {"ome": True, "metadata": {"axes": "ZYX"}},
    ],
)
def test_a_truncated_stack_is_whole_or_refused(path, options):
    tifffile.imwrite(path, STACK, **options)
    contents = path.read_bytes()
    for length in range(0, len(contents), 13):
        path.write_bytes(contents[:length])
        try:
            data = load_volume(path).data
        except InputError:
            continue
        np.testing.assert_array_equal(data, STACK)


def test_planes_that_ome_promises_are_not_filled_with_zeros(path):
    tifffile.imwrite(path, STACK, ome=True, metadata={"axes": "ZYX"})
    path.write_bytes(path.read_bytes().replace(b'SizeZ="5"', b'SizeZ="9"'))
    with pytest.raises(InputError, match="missing"):
        load_volume(path)
