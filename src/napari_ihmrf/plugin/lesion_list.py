"""The dock's list of lesions."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QListWidget

from napari_ihmrf.results.lesions import SMALLEST_LESION_MM3, Lesion
from napari_ihmrf.table import volume_in_words


class LesionList(QListWidget):
    """The largest first. A click, or an arrow key, asks to see one."""

    chosen = Signal(tuple)
    """The indices of a lesion's centre, on the scan's grid."""

    def __init__(self) -> None:
        super().__init__()
        self._lesions: list[Lesion] = []
        self.setToolTip(
            f"The lesions of {SMALLEST_LESION_MM3:g} mm³ or more. Click one to go to it."
        )
        self.itemSelectionChanged.connect(self._choose)
        # After the user has scrolled away, a click on the current row goes back.
        self.clicked.connect(self._choose)

    def describe(self, lesions: list[Lesion]) -> None:
        """List these. The view stays where it is, since the user may be painting."""
        if lesions == self._lesions:
            return
        self._lesions = lesions
        self.blockSignals(True)
        self.clear()
        self.addItems(
            f"{rank}.  {volume_in_words(each.volume_ml)}" for rank, each in enumerate(lesions, 1)
        )
        self.blockSignals(False)

    def _choose(self, *_: object) -> None:
        for index in self.selectedIndexes():
            self.chosen.emit(self._lesions[index.row()].centre)
