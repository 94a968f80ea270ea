"""A saved result as layers: its scan, and labels that the dock takes over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from napari.layers import Image, Layer

from napari_ihmrf.io.orientation import Orientation
from napari_ihmrf.io.volume import Volume
from napari_ihmrf.plugin.layers import LayerData, label_colormap, label_features, volume_layers
from napari_ihmrf.plugin.placement import DERIVED, KEY, REOPENED, Placement
from napari_ihmrf.plugin.shown import OPACITY, Measured

if TYPE_CHECKING:
    from napari_ihmrf.results.reopened import Reopened


@dataclass(frozen=True)
class Opened:
    """All that can be made ready off the GUI thread."""

    result: "Reopened"
    measured: Measured
    placement: Placement
    scans: list[LayerData]
    """With the first channel last, and so on top."""

    @classmethod
    def read(cls, path: Path, source: Path | None = None, near: Sequence[Path] = ()) -> Self:
        """See `open_result`."""
        from napari_ihmrf.load import open_result  # it imports numba

        result = open_result(path, source, near)
        grid = result.subject.grid
        placement = Placement.upright(grid)
        if placement.volume.shape != grid.shape:
            # A scan of one slice is shown in 2D, and its labels must be too.
            if result.has_scan:
                result = open_result(path, placement.volume, near)
            else:
                placement = Placement(grid, Orientation.upright(grid), placement.files)
        subject = result.subject
        pairs = list(zip(subject.volumes, subject.registrations, strict=True)) * result.has_scan
        scans = [layer for volume, each in pairs for layer in volume_layers(each.placed(volume))]
        measured = Measured.of(result)
        return cls(result, measured, replace(placement, labels_path=str(path)), scans[::-1])

    def layers(self, already_open: Iterable[Layer] = ()) -> list[LayerData]:
        """The labels come last. The scan is left out if it is open."""
        result, names = self.result, {row.label: row.name for row in self.result.table}
        keywords = self.placement.layer_keywords() | {
            "name": result.saved.labels_path.name.removesuffix(".nii.gz"),
            "opacity": OPACITY,
            "colormap": label_colormap(names),
            "features": label_features(names),
            "metadata": {KEY: self.placement, DERIVED: True, REOPENED: self},
        }
        labels = self.placement.show(result.labels.copy(order="K")), keywords, "labels"
        return [labels] if self.image_among(already_open) else [*self.scans, labels]

    def image_among(self, layers: Iterable[Layer]) -> Image | None:
        """The topmost layer of the result's scan."""
        images = [
            layer
            for layer in layers
            if isinstance(layer, Image) and KEY in layer.metadata and DERIVED not in layer.metadata
        ]
        scans = (each for each in reversed(images) if self._is_scan(each.metadata[KEY].volume))
        return next(scans, None)

    def _is_scan(self, volume: Volume) -> bool:
        grid = self.placement.volume
        is_own = any(
            volume is keywords["metadata"][KEY].volume for _, keywords, _ in self.scans[-1:]
        )
        is_same_file = grid.path and (volume.path, volume.series) == (grid.path, grid.series)
        return is_own or bool(is_same_file and self.result.saved.is_of(volume))
