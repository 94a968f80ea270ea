"""A picture of labels on their image, for checking a result at a glance."""

import io

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from napari_ihmrf.arrays import Array, LabelArray, bounding_box
from napari_ihmrf.io.orientation import Orientation, display_range
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.table import Segment

_PANEL = 300
_LINE = 24
_LEGEND_COLUMN = 300
_OPACITY = 0.5
_THUMBNAIL = 220


class _Slices:
    """An image and its labels, upright and in 3D."""

    def __init__(
        self, image: Array, labels: LabelArray, grid: Volume, table: list[Segment]
    ) -> None:
        self._palette = np.zeros((256, 3))
        for row in table:
            self._palette[row.label % 256] = ImageColor.getrgb(row.colour)
        upright = Orientation.upright(grid)
        image, labels = upright.show(image), upright.show(labels)
        spacing = np.array(grid.spacing)[list(upright.axes)]
        if labels.ndim == 2:
            image, labels, spacing = image[None], labels[None], np.append(1, spacing)
        self._image, self._labels, self._spacing = image, labels, spacing
        self._limits, self._box = display_range(image), bounding_box(labels)
        flat = [axis for axis, side in enumerate(self._box) if side.stop - side.start == 1]
        self.axes = flat[:1] or [0, 1, 2]
        """The axes along which to take slices: all three, unless the labels lie in one slice."""

    def crop(self) -> None:
        """Show only the labels and a margin."""
        margins = [(side.stop - side.start) // 16 for side in self._box]
        box = tuple(
            slice(max(s.start - m, 0), s.stop + m) for s, m in zip(self._box, margins, strict=True)
        )
        self._image, self._labels = self._image[box], self._labels[box]
        self._box = tuple(
            slice(s.start - b.start, s.stop - b.start) for s, b in zip(self._box, box, strict=True)
        )

    def panel(self, axis: int, depth: float, size: int, opacity: float) -> Image.Image:
        """A square picture of the slice at a `depth`, from 0 to 1, through the labels."""
        side = self._box[axis]
        cut = (*[slice(None)] * axis, side.start + int(depth * (side.stop - side.start - 1)))
        values, labels = self._image[cut].astype(float), self._labels[cut]
        grey = np.interp(np.nan_to_num(values, nan=self._limits[0]), self._limits, (0, 255))
        cover = opacity * (labels > 0)[..., None]
        colours = grey[..., None] * (1 - cover) + self._palette[labels] * cover
        extent = np.delete(self._spacing, axis) * labels.shape
        height, width = np.maximum(extent / extent.max() * size, 1).astype(int).tolist()
        picture = Image.fromarray(colours.astype(np.uint8))
        square = Image.new("RGB", (size, size))
        corner = (size - width) // 2, (size - height) // 2
        square.paste(picture.resize((width, height), Image.Resampling.NEAREST), corner)
        return square


def encode_thumbnail(image: Array, labels: LabelArray, grid: Volume, table: list[Segment]) -> bytes:
    """A JPEG of one slice in each plane: with labels, and below that without."""
    slices = _Slices(image, labels, grid, table)
    slices.crop()
    sheet = Image.new("RGB", (3 * _THUMBNAIL, 2 * _THUMBNAIL))
    for y, opacity in enumerate([_OPACITY, 0]):
        for x, axis in enumerate(slices.axes):
            # Off centre: the midline shows little but the fissure.
            panel = slices.panel(axis, 0.42, _THUMBNAIL, opacity)
            sheet.paste(panel, (x * _THUMBNAIL, y * _THUMBNAIL))
    return _encode(sheet, "JPEG", quality=75)


def encode_overlay(image: Array, labels: LabelArray, grid: Volume, table: list[Segment]) -> bytes:
    """A PNG with a row for each plane: three slices with labels, and the middle one without."""
    slices = _Slices(image, labels, grid, table)
    flat = len(slices.axes) == 1
    size, depths = (2 * _PANEL, [0.5]) if flat else (_PANEL, [0.3, 0.55, 0.75])
    rows = [
        [
            slices.panel(axis, depths[len(depths) // 2], size, 0),
            *(slices.panel(axis, depth, size, _OPACITY) for depth in depths),
        ]
        for axis in slices.axes
    ]

    per_line = 4 * _PANEL // _LEGEND_COLUMN
    top = size * len(rows)
    sheet = Image.new("RGB", (4 * _PANEL, top + _LINE * (1 + -(-len(table) // per_line))))
    for y, row in enumerate(rows):
        for x, panel in enumerate(row):
            sheet.paste(panel, (x * size, y * size))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    if grid.oriented and not flat:
        for y, side in enumerate("RRA"):
            draw.text((4, (y + 0.5) * size), side, font=font)
    for number, segment in enumerate(table):
        x, y = 12 + number % per_line * _LEGEND_COLUMN, top + 12 + number // per_line * _LINE
        draw.rectangle((x, y + 2, x + 16, y + 18), fill=segment.colour)
        draw.text((x + 24, y), f"{segment.name}: {segment.volume_ml:.4g} mL", font=font)
    return _encode(sheet, "PNG")


def _encode(sheet: Image.Image, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    sheet.save(file, kind, **options)
    return file.getvalue()
