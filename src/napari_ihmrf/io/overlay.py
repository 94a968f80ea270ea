"""A picture of labels on their image, for checking a result at a glance."""

import io

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from napari_ihmrf.arrays import Array, LabelArray
from napari_ihmrf.io.orientation import Orientation, display_range
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.table import Segment, label_colour

_PANEL = 300
_LINE = 24
_LEGEND_COLUMN = 300
_OPACITY = 0.5


def encode_overlay(image: Array, labels: LabelArray, grid: Volume, table: list[Segment]) -> bytes:
    """A PNG with a row for each plane: three slices with labels, and the middle one without."""
    upright = Orientation.upright(grid)
    image, labels = upright.show(image), upright.show(labels)
    spacing = np.array(grid.spacing)[list(upright.axes)]
    limits = display_range(image)
    if labels.ndim == 2:
        image, labels, spacing = image[None], labels[None], np.append(1, spacing)
    occupied = [np.flatnonzero(labels.any(axis=tuple({0, 1, 2} - {axis}))) for axis in range(3)]
    flat = [axis for axis in range(3) if len(occupied[axis]) <= 1][:1]
    rows = []
    for axis in flat or range(3):
        shares = [0.5] if flat else [0.3, 0.55, 0.75]
        indices = np.quantile(occupied[axis], shares).astype(int) if len(occupied[axis]) else [0]
        cuts: list[tuple[Array, Array]] = [
            (image.take(i, axis), np.asarray(labels.take(i, axis))) for i in indices
        ]
        cuts.insert(0, (cuts[len(cuts) // 2][0], 0 * cuts[0][1]))
        size = _PANEL * (2 if flat else 1)
        rows.append([_panel(*cut, np.delete(spacing, axis), limits, size) for cut in cuts])

    per_line = 4 * _PANEL // _LEGEND_COLUMN
    top = size * len(rows)
    sheet = Image.new("RGB", (4 * _PANEL, top + _LINE * (1 + -(-len(table) // per_line))))
    for y, row in enumerate(rows):
        for x, panel in enumerate(row):
            sheet.paste(
                panel, (x * size + (size - panel.width) // 2, y * size + (size - panel.height) // 2)
            )
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    if grid.oriented and not flat:
        for y, side in enumerate("RRA"):
            draw.text((4, (y + 0.5) * size), side, font=font)
    for number, segment in enumerate(table):
        x, y = 12 + number % per_line * _LEGEND_COLUMN, top + 12 + number // per_line * _LINE
        draw.rectangle((x, y + 2, x + 16, y + 18), fill=segment.colour)
        draw.text((x + 24, y), f"{segment.name}: {segment.volume_ml:.4g} mL", font=font)
    file = io.BytesIO()
    sheet.save(file, "PNG")
    return file.getvalue()


def _panel(
    image: Array, labels: Array, spacing: Array, limits: tuple[float, float], size: int
) -> Image.Image:
    grey = np.interp(np.nan_to_num(image.astype(float), nan=limits[0]), limits, (0, 255))[..., None]
    palette = np.array([ImageColor.getrgb(label_colour(label)) for label in range(256)])
    opacity = _OPACITY * (labels > 0)[..., None]
    panel = Image.fromarray((grey * (1 - opacity) + palette[labels] * opacity).astype(np.uint8))
    extent = spacing * image.shape
    height, width = np.maximum(extent / extent.max() * size, 1).astype(int).tolist()
    return panel.resize((width, height), Image.Resampling.NEAREST)
