"""The dock's fields: what to segment, and how."""

from dataclasses import dataclass, fields, replace
from typing import Any

from magicgui import widgets
from napari import Viewer
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtWidgets import (
    QComboBox,
    QLabel,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QVBoxLayout,
    QWidget,
)
from superqt import QCollapsible

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.names import output_stem
from napari_ihmrf.plugin.placement import DERIVED, Placement
from napari_ihmrf.plugin.snapshot import Snapshot
from napari_ihmrf.preprocess.subject import Subject, read_subject
from napari_ihmrf.settings import Settings, check_longitudinal, parse_setting

_MASKS = [
    ("automatic", "auto"), ("brain only", "brain"), ("whole head", "head"), ("every voxel", "none"),
]  # fmt: skip
_PRIORS = [("if it is a brain", "auto"), ("always", "mni"), ("never", "none")]
_VOLUME, _SLICE = "whole volume", "slice in view"
_CHANNELS, _VISITS = "channels of this scan", "later visits of this person"
_LABELS = {
    "n_segments": "segments",
    "max_segments": "at most",
    "max_sweeps": "sweeps",
    "beta": "β",
    "connectivity": "neighbours",
}
_WORDS = {True: "on", False: "off"}


@dataclass(frozen=True)
class Request:
    """The form as it stood when Segment was pressed."""

    image: Snapshot
    channels: list[Snapshot]
    mask: Snapshot | str
    shown_slice: tuple[int, int] | None
    priors: str | None
    settings: Settings

    def read(self) -> tuple[Subject, Placement]:
        """Fetch the layers' values, which for a lazy layer is slow."""
        placement = self.image.place()
        volumes = [
            placement.volume,
            *(each.beside(self.image, placement, labels=False) for each in self.channels),
        ]
        mask: Any = None if self.mask == "none" else self.mask
        if isinstance(mask, Snapshot):
            mask = mask.beside(self.image, placement, labels=True)
        only_slice = None
        if self.shown_slice:
            shown, index = self.shown_slice
            axis, flipped = (each[shown] for each in placement.orientation)
            only_slice = axis, placement.volume.shape[axis] - 1 - index if flipped else index
        coregister = [
            self.settings.coregister and not each.is_moved_against(self.image)
            for each in self.channels
        ]
        inputs = read_subject(
            volumes,
            mask,
            only_slice=only_slice,
            priors=self.priors,
            coregister=coregister,
        )
        # A layer that was edited, rescaled or moved has lost its path, but keeps its name.
        layers = [self.image, *self.channels]
        named = [
            replace(volume, path=layer.file_name)
            for volume, layer in zip(volumes, layers, strict=True)
        ]
        files = tuple(file for layer in layers for file in layer.files)
        return replace(inputs, stem=output_stem(named)), replace(placement, files=files)


class _TickedIfSelected(QStyledItemDelegate):
    """Draws a checkbox on each row of a list, since a highlight does not look like a choice."""

    def initStyleOption(self, option: QStyleOptionViewItem | None, index: QModelIndex) -> None:  # noqa: N802
        super().initStyleOption(option, index)
        assert option is not None
        is_selected = option.state & QStyle.StateFlag.State_Selected
        option.features |= QStyleOptionViewItem.ViewItemFeature.HasCheckIndicator
        option.checkState = Qt.CheckState.Checked if is_selected else Qt.CheckState.Unchecked


class Form(QWidget):
    """The inputs, and the settings folded away beneath them."""

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self.image = widgets.ComboBox(
            label="image", choices=lambda _: self._layers(Image), tooltip="The scan to segment."
        )
        self.mask_choice = widgets.ComboBox(
            label="mask",
            choices=lambda _: _MASKS + self._layers(Labels),
            tooltip="'automatic' extracts the brain from a whole head, and otherwise leaves out "
            "the padding. A Labels layer keeps the voxels that you have painted.",
        )
        self.extent = widgets.ComboBox(
            label="extent", choices=[_VOLUME, _SLICE], tooltip="A slice is segmented as a 2D image."
        )
        self.channels = widgets.Select(
            label="with",
            choices=lambda _: [
                each for each in self._layers(Image) if each[1] is not self.image.value
            ],
            tooltip="Tick further images of the same subject, such as a FLAIR or a later visit.",
        )
        self.role = widgets.ComboBox(
            label="as",
            choices=[_CHANNELS, _VISITS],
            tooltip="Channels give one set of labels. Visits are fitted together, get labels of "
            "their own, and are compared with the image.",
        )
        self.channels.native.setSelectionMode(self.channels.native.SelectionMode.MultiSelection)
        self.channels.native.setItemDelegate(_TickedIfSelected(self))
        self.channels.max_height = 42
        self.settings: widgets.Container[Any] = widgets.Container(
            widgets=[_setting_field(each) for each in fields(Settings)]
        )
        self.priors = widgets.ComboBox(
            label="atlas",
            choices=_PRIORS,
            tooltip="The atlas finds and names a brain's tissues. Without it, segments go by "
            "intensity alone, and have no names.",
        )
        self._inputs: widgets.Container[Any] = widgets.Container(
            widgets=[
                self.image,
                self.channels,
                self.role,
                self.mask_choice,
                self.priors,
                self.extent,
            ]
        )
        for container in self._inputs, self.settings:
            labels = container.native.findChildren(QLabel)
            width = max(label.sizeHint().width() for label in labels)
            for label in labels:
                label.setFixedWidth(width + 10)

        self.advanced = QCollapsible("Settings")
        self.advanced.addWidget(self.settings.native)
        layout = QVBoxLayout(self)
        layout.addWidget(self._inputs.native)
        layout.addWidget(self.advanced)
        for each in (
            layout,
            self._inputs.native.layout(),
            self.settings.native.layout(),
            self.advanced.layout(),
        ):
            assert each is not None
            each.setContentsMargins(0, 0, 0, 0)
            each.setSpacing(3)
        # A long layer name must not widen the dock.
        for box in self.findChildren(QComboBox):
            box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )

        events = viewer.layers.events
        events.inserted.connect(self._on_inserted)
        for event in events.removed, events.renamed:
            event.connect(self._refresh)
        self.image.changed.connect(self._refresh_channels)
        self.channels.changed.connect(self._show_role)
        self._refresh()

    def requests(self) -> dict[Image, Request]:
        """By layer: one for the image, and then one for each further visit."""
        request, others = self.request(), self.channels.value
        if not others or self.role.value == _CHANNELS:
            return {self.image.value: request}
        check_longitudinal(request.settings, [request.priors])
        if request.shown_slice or isinstance(request.mask, Snapshot):
            raise InputError(
                "Visits are fitted as whole volumes, and a painted mask suits only one of them. "
                f"Set the extent to '{_VOLUME}' and the mask to 'automatic'."
            )
        visits = zip([self.image.value, *others], [request.image, *request.channels], strict=True)
        return {layer: replace(request, image=each, channels=[]) for layer, each in visits}

    def request(self) -> Request:
        """What the fields ask for, with any further images as channels."""
        image: Image | None = self.image.value
        if image is None:
            raise InputError(
                "There is no image to segment. Open a file, a DICOM folder or the sample."
            )
        values = {field.name: field.value for field in self.settings}
        typed = {
            name: parse_setting(name, text)
            for name, text in values.items()
            if isinstance(text, str)
        }
        mask, snapshot = self.mask_choice.value, Snapshot.of(image)
        wants_slice = self.extent.value == _SLICE and len(snapshot.shape) == 3
        return Request(
            snapshot,
            [Snapshot.of(layer) for layer in self.channels.value],
            mask if isinstance(mask, str) else Snapshot.of(mask),
            self._slice_in_view(image, snapshot.singleton_axes) if wants_slice else None,
            None if self.priors.value == "none" else self.priors.value,
            Settings(**(values | typed)),
        )

    def _slice_in_view(self, image: Image, singleton_axes: tuple[int, ...]) -> tuple[int, int]:
        """Which of the image's three axes is hidden, and the index along it."""
        dims = self._viewer.dims
        axes = [axis for axis in range(image.ndim) if axis not in singleton_axes]
        # napari matches a layer's axes with the viewer's last ones.
        hidden = [axis for axis in axes if axis + dims.ndim - image.ndim in dims.not_displayed]
        if len(hidden) != 1:
            raise InputError(
                "No slice is in view. Switch the viewer to 2D, or segment the whole volume."
            )
        index = round(image.world_to_data(dims.point)[hidden[0]])
        if index not in range(image.level_shapes[0][hidden[0]]):
            raise InputError(
                f"The slice in view lies outside '{image.name}'. Move to one inside it."
            )
        return axes.index(hidden[0]), index

    def _layers(self, kind: type[Layer]) -> list[tuple[str, Layer]]:
        layers = [each for each in self._viewer.layers if isinstance(each, kind)]
        return [(each.name, each) for each in layers if DERIVED not in each.metadata]

    def _on_inserted(self, event: Any) -> None:
        if DERIVED not in event.value.metadata:
            self._refresh()

    def _refresh(self, *_: object) -> None:
        self._inputs.reset_choices()
        self._refresh_channels()

    def _refresh_channels(self, *_: object) -> None:
        self.channels.reset_choices()
        self.channels.visible = bool(self.channels.choices)
        self._show_role()

    def _show_role(self, *_: object) -> None:
        self.role.visible = bool(self.channels.value)


def _setting_field(setting: Any) -> widgets.Widget:
    label = _LABELS.get(setting.name, setting.name.replace("_", " "))
    common = {"name": setting.name, "label": label, "tooltip": setting.metadata["help"]}
    words = _WORDS | {None: setting.metadata.get("unset", "auto")}
    if choices := setting.metadata.get("choices"):
        return widgets.ComboBox(choices=[words.get(c, str(c)) for c in choices], **common)
    return widgets.LineEdit(
        value=words[None] if setting.default is None else str(setting.default), **common
    )
