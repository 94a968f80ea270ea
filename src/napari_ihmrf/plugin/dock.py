"""The dock widget: open a scan, press Segment."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import napari
from napari.layers import Layer
from qtpy.QtCore import Qt, QTimer
from qtpy.QtGui import QHideEvent
from qtpy.QtWidgets import (
    QFileDialog,
    QInputDialog,
    QProgressBar,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from napari_ihmrf.errors import InputError
from napari_ihmrf.io.contents import Entry, matching
from napari_ihmrf.io.load import list_volumes
from napari_ihmrf.plugin import anatomy_layers, questions
from napari_ihmrf.plugin.form import Form
from napari_ihmrf.plugin.jobs import Jobs
from napari_ihmrf.plugin.layers import LayerData, volume_layers
from napari_ihmrf.plugin.looking import Looking
from napari_ihmrf.plugin.panel import ALERT_STYLE, ResultPanel, button, row_of, wrapped_label
from napari_ihmrf.plugin.reopening import Opened
from napari_ihmrf.plugin.results import Results
from napari_ihmrf.progress import Progress
from napari_ihmrf.results.saved import SavedResult
from napari_ihmrf.samples import sample_path
from napari_ihmrf.table import count_in_words

if TYPE_CHECKING:
    from napari_ihmrf.plugin.reviewing import Reviewing
    from napari_ihmrf.study.review import Listed, Review


class SegmentationDock(QScrollArea):
    """Lays the parts out, and asks the user what they cannot decide."""

    def __init__(self, napari_viewer: "napari.viewer.Viewer") -> None:
        super().__init__()
        # napari's proxy wraps each layer anew, so that none would be identical to itself.
        self._viewer = viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        self.jobs = Jobs(self)
        self.results = Results(viewer, self.jobs)
        self.form, self.panel = Form(viewer), ResultPanel()
        self.looking = Looking(viewer)
        self.reviewing: Reviewing | None = None
        self.run_button = button(
            "Segment", "Segment the image, and choose the number of segments.", self.segment
        )
        self.run_button.setStyleSheet("font-weight: bold; padding: 6px")
        self.cancel_button = button(
            "Cancel", "Stop, and leave the layers as they were.", self.jobs.cancel
        )
        self.progress = QProgressBar()
        self.message = wrapped_label()
        self._lay_out()
        self._connect()
        self._set_running(False)
        self._show_result()
        self._say("", False)
        for layer in viewer.layers:
            self.results.take_over(layer)

    def open(self, path: str | Path) -> None:
        """Add a saved result, or the volume at a path, asking which if there are several."""
        saved = SavedResult.of_labels(Path(path))
        if saved and "Settings" in saved.sidecar:
            self._reopen(Path(path))
            return
        self.jobs.start(lambda _: list_volumes(path), self._open_entry, independent=True)
        self._begin(f"Reading {Path(path).name}")

    def review(self, folder: str | Path, first: str | None = None) -> None:
        """Go through a study, from the scan with this stem or else from the first undecided one."""

        def read(_: object) -> tuple["Review", list["Listed"]]:
            from napari_ihmrf.study.review import Review  # Dask is slow to import

            study = Review(Path(folder).absolute())
            return study, study.scans()

        if self.reviewing:
            self.reviewing.end()
        if not self.reviewing:
            self.jobs.start(read, partial(self._begin_review, first), independent=True)
            self._begin("Reading the study")

    def segment(self) -> None:
        """Segment what the form asks for."""
        try:
            requests = self.form.requests()
        except InputError as error:
            self._say(str(error), True)
            return
        self.results.segment(requests)
        self._begin("Starting")

    def hideEvent(self, event: QHideEvent | None) -> None:  # noqa: N802
        """Closing the dock or the viewer ends the run. Minimising is spontaneous, and does not."""
        if event and not event.spontaneous():
            self.jobs.cancel()
            if self.reviewing:
                self.reviewing.save_strokes()
        super().hideEvent(event)

    def _lay_out(self) -> None:
        content = QWidget()
        layout = QVBoxLayout(content)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setSpacing(4)
        self._openers = (
            button(
                "Open file…",
                "NIfTI, DICOM, MGZ, NRRD, MetaImage, a picture, or a result's _dseg.nii.gz.",
                self._ask_for_file,
            ),
            button(
                "DICOM folder…", "A folder of DICOM files, with any below it.", self._ask_for_folder
            ),
            button("Sample", "A skull-stripped T1 brain.", lambda: self.open(sample_path())),
            button("Review…", "Check and correct the results of a study.", self._ask_for_study),
        )
        self._layout = layout
        layout.addLayout(row_of(*self._openers))
        layout.addWidget(self.form)
        layout.addLayout(row_of(self.run_button, self.progress, self.cancel_button))
        layout.addWidget(self.looking)
        layout.addWidget(self.message)
        layout.addWidget(self.panel, 3)
        layout.addStretch(1)
        self.setWidget(content)
        self.setWidgetResizable(True)
        self.setMinimumWidth(330)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)

    def _connect(self) -> None:
        jobs, panel, results = self.jobs, self.panel, self.results
        jobs.progressed.connect(self._show_progress)
        jobs.said.connect(self._say)
        jobs.ended.connect(lambda _: self._set_running(False))
        results.changed.connect(self._show_result)
        results.reopened.connect(self._on_reopened)
        panel.refit_asked.connect(self._refit)
        panel.isolated.connect(results.isolate)
        panel.lesions.chosen.connect(results.go_to)
        panel.visits.chosen.connect(results.show_visit)
        results.visits_fitted.connect(partial(panel.plots.setCurrentWidget, panel.visits))
        panel.renamed.connect(results.rename)
        panel.count_asked.connect(self._with_progress(results.step_to, "Labelling"))
        panel.merge_asked.connect(self._with_progress(results.merge, "Merging"))
        panel.map_asked.connect(self._with_progress(results.add_maps, "Making the layers"))
        panel.labels_asked.connect(self._with_progress(results.add_labels, "Making the layer"))
        panel.regions_asked.connect(self._ask_for_regions)
        panel.copy_asked.connect(results.copy)
        panel.save_asked.connect(self._ask_where_to_save)

    def _with_progress(self, start: Callable[..., None], stage: str) -> Callable[..., None]:
        def started(argument: object) -> None:
            start(argument)
            self._begin(stage)

        return started

    def _begin(self, stage: str) -> None:
        self._set_running(True)
        self._show_progress(Progress(stage, 0))

    def _set_running(self, running: bool) -> None:
        if not running and not self.progress.isHidden():
            self._say("", False)
        self.run_button.setVisible(not running and not self.reviewing)
        self.progress.setVisible(running)
        self.cancel_button.setVisible(running)
        for widget in self.panel, *self._openers:
            widget.setEnabled(not running)

    def _show_progress(self, progress: Progress) -> None:
        count = f": {count_in_words(progress.n_segments)}" if progress.n_segments else ""
        self.progress.setValue(round(100 * progress.fraction))
        self._say(progress.stage + count, False)

    def _say(self, text: str, is_error: bool) -> None:
        self.message.setText(text)
        self.message.setVisible(bool(text))
        style = ALERT_STYLE if is_error else ""
        if style != self.message.styleSheet():
            self.message.setStyleSheet(style)

    def _show_result(self) -> None:
        shown = self.results.current
        self.panel.setVisible(shown is not None)
        if shown and shown.measured:
            self.panel.describe(shown)

    def _refit(self) -> None:
        mask = self.form.mask_choice.value
        self.results.refit(None if isinstance(mask, str) or self.reviewing else mask)
        self._begin("Refitting")

    def _reopen(
        self, path: Path, source: Path | None = None, replaces: Layer | None = None
    ) -> None:
        def show(opened: Opened) -> None:
            if replaces in self._viewer.layers:
                self._viewer.layers.remove(replaces)
            self.results.add_reopened(opened)

        self.jobs.start(lambda _: Opened.read(path, source), show, independent=True)
        self._begin(f"Reading {path.name}")

    def _on_reopened(self, opened: Opened, layer: Layer) -> None:
        self._centre_on(layer)
        if not (opened.result.has_scan or self.reviewing):
            # Not at once, since napari is still adding the layer.
            QTimer.singleShot(0, partial(self._find_scan, opened, layer))

    def _find_scan(self, opened: Opened, layer: Layer) -> None:
        if source := questions.moved_scan(self, opened.result.saved):
            is_painted = bool(self.results.current and self.results.current.is_touched)
            self._reopen(opened.result.saved.labels_path, source, None if is_painted else layer)
        else:
            self._say("The scan was not found. The labels can still be edited and saved.", False)

    def _ask_for_study(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose the output folder of a study"):
            self.review(folder)

    def _begin_review(self, first: str | None, read: tuple["Review", list["Listed"]]) -> None:
        from napari_ihmrf.plugin.reviewing import Reviewing

        study, scans = read
        if not scans:
            self._say("The study has no scans yet.", True)
            return
        self.reviewing = Reviewing(
            study, scans, self._viewer, self.results, self.jobs, partial(questions.moved_scan, self)
        )
        self.reviewing.ended.connect(self._end_review)
        self._layout.insertWidget(0, self.reviewing.panel)
        self._show_inputs(False)
        self.reviewing.begin(first)

    def _end_review(self) -> None:
        assert self.reviewing
        self.reviewing.panel.hide()
        self.reviewing.panel.deleteLater()
        self.reviewing.deleteLater()
        self.reviewing = None
        self._show_inputs(True)

    def _show_inputs(self, visible: bool) -> None:
        for widget in *self._openers, self.form, self.run_button:
            widget.setVisible(visible)

    def _centre_on(self, layer: Layer) -> None:
        self._viewer.dims.set_point(range(-layer.ndim, 0), layer.extent.world.mean(axis=0))

    def _ask_for_file(self) -> None:
        if path := questions.image_file(self, "Open a scan"):
            self.open(path)

    def _ask_for_regions(self) -> None:
        if path := questions.image_file(self, "Choose a label image in MNI space"):
            self.panel.extras.offer_regions(Path(path))
            self.results.add_labels(partial(anatomy_layers.regions, Path(path)))
            self._begin("Registering to MNI space")

    def _ask_for_folder(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Open a DICOM folder"):
            self.open(folder)

    def _open_entry(self, entries: list[Entry]) -> None:
        entries = matching(entries, None)
        titles = list(map(str, entries))
        title, accepted = titles[0], True
        if len(entries) > 1:
            title, accepted = QInputDialog.getItem(
                self, "Choose a volume", "There are several:", titles, 0, False
            )
        if accepted:
            entry = entries[titles.index(title)]
            self.jobs.start(
                lambda _: volume_layers(entry.load()), self._add_opened, independent=True
            )
            self._begin("Reading the voxels")

    def _add_opened(self, layers: list[LayerData]) -> None:
        image = self.form.image.value
        layer, *_ = [self._viewer.add_layer(Layer.create(*each)) for each in layers]
        if layer not in self.form.image.choices:
            return
        if image is None:
            self.form.image.value = layer
            self._centre_on(layer)
        else:
            self._say(
                f"'{image.name}' is still the image to segment. Tick '{layer.name}' as a channel "
                "or a later visit, or choose it as the image.",
                False,
            )

    def _ask_where_to_save(self) -> None:
        shown, extras = self.results.current, self.panel.extras
        assert shown
        try:
            answer = questions.destination(self, shown.result.subject, shown.origin)
        except InputError as error:
            self._say(str(error), True)
            return
        if answer:
            folder, overwrite = answer
            self.results.save(
                folder, overwrite=overwrite, extras=extras.ticked, regions=extras.regions
            )
            self._begin("Saving")


def view(path: str | None) -> None:
    """Open napari with the dock in place, and wait until it is closed."""
    dock = _new_dock()
    if path:
        dock.open(path)
    napari.run()


def review(folder: Path, first: str | None) -> None:
    """Likewise, on a study."""
    _new_dock().review(folder, first)
    napari.run()


def _new_dock() -> SegmentationDock:
    viewer = napari.Viewer(title="napari-ihmrf")
    dock: SegmentationDock = viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]
    return dock
