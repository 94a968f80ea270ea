"""A menu of the further files that saving writes."""

from pathlib import Path

from qtpy.QtGui import QAction
from qtpy.QtWidgets import QMenu, QPushButton

from napari_ihmrf.settings import EXTRAS, Extra


class ExtrasButton(QPushButton):
    """It only remembers what has been ticked."""

    def __init__(self) -> None:
        super().__init__("Extras")
        self.setToolTip("Tick what else Save is to write.")
        self._atlas: Path | None = None
        self.ticks = {name: QAction(f"{name}: {meaning}", self) for name, meaning in EXTRAS.items()}
        self._regions_tick = QAction(self)
        self._regions_tick.setVisible(False)
        menu = QMenu(self)
        for tick in *self.ticks.values(), self._regions_tick:
            tick.setCheckable(True)
            menu.addAction(tick)
        self.setMenu(menu)

    @property
    def ticked(self) -> list[Extra]:
        """As `Segmentation.save` takes them."""
        return [name for name, tick in self.ticks.items() if tick.isChecked()]

    @property
    def regions(self) -> Path | None:
        """The atlas, if it is ticked."""
        return self._atlas if self._regions_tick.isChecked() else None

    def offer_regions(self, atlas: Path) -> None:
        """Add a tick for the atlas that was last shown."""
        self._atlas = atlas
        # A single ampersand would mark a shortcut.
        self._regions_tick.setText(f"regions: those of {atlas.name.replace('&', '&&')}")
        self._regions_tick.setVisible(True)
