"""What happens when the user acts: runs, previews and edits, and the layers that they make."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer
from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QApplication

from napari_ihmrf.arrays import BoolArray, FloatArray, LabelArray
from napari_ihmrf.errors import collecting_warnings
from napari_ihmrf.io.grids import mask_on_grid
from napari_ihmrf.plugin.anatomy_layers import NamedLabels
from napari_ihmrf.plugin.form import Request
from napari_ihmrf.plugin.jobs import Jobs
from napari_ihmrf.plugin.layers import LayerData
from napari_ihmrf.plugin.placement import REOPENED, same_place
from napari_ihmrf.plugin.reopening import Opened
from napari_ihmrf.plugin.shown import Measured, Shown
from napari_ihmrf.plugin.snapshot import Snapshot
from napari_ihmrf.plugin.strokes import Refit
from napari_ihmrf.progress import ProgressCallback, reporting_to
from napari_ihmrf.settings import Extra
from napari_ihmrf.table import volume_in_words

if TYPE_CHECKING:
    from napari_ihmrf.results.segmentation import Segmentation

# The table follows the brush after a pause this long.
_PAINT_PAUSE_MS = 150


class _Run:
    """A segmentation in progress."""

    def __init__(self, image: Layer, earlier: Shown | None) -> None:
        self.image = image
        self.shown = earlier
        """The layer that it will fill, once there is one."""
        self.placement = earlier and earlier.placement


class Results(QObject):
    """The results in a viewer, one of which is current."""

    changed = Signal()
    """`current` is another, or has been measured again."""
    reopened = Signal(object, object)
    """An `Opened` and its layer, which has become the current one."""
    visits_fitted = Signal()
    """`current` is the baseline of visits that have just been fitted together."""

    def __init__(self, viewer: Viewer, jobs: Jobs) -> None:
        super().__init__(jobs)
        self._viewer, self._jobs = viewer, jobs
        self._all: dict[Layer, Shown] = {}
        self._runs: list[_Run] = []
        """Those of the present job: one, or one for each visit."""
        self._painted: set[Shown] = set()
        self._measuring: Shown | None = None
        self.current: Shown | None = None
        self._paint_timer = QTimer(self)
        self._paint_timer.setSingleShot(True)
        self._paint_timer.timeout.connect(self._follow_paint)
        jobs.previewed.connect(self._preview)
        jobs.cancelled.connect(self._on_cancelled)
        jobs.ended.connect(self._on_ended)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        viewer.layers.selection.events.active.connect(self._on_selected)

    def segment(self, requests: Mapping[Image, Request]) -> None:
        """Start a run on one image, or on one person's visits.

        It takes over the layer of an earlier run only if nothing would be lost.
        """
        (image, request), *others = requests.items()
        earlier = None if others or request.shown_slice else self._replaceable(image)
        runs = [_Run(each, earlier) for each in requests]

        def work(progress: ProgressCallback) -> list[Measured]:
            # They import numba, so not on the GUI thread.
            from napari_ihmrf.longitudinal import segment_visits
            from napari_ihmrf.segment import segment_subject

            # napari would import this on the GUI thread, for its first Labels layer.
            import_module("pandas")
            subjects = []
            with reporting_to(progress):
                for run, each in zip(runs, requests.values(), strict=True):
                    subject, run.placement = each.read()
                    subjects.append(subject)
            if others:
                return list(map(Measured.of, segment_visits(subjects, request.settings, progress)))
            return [Measured.of(segment_subject(subjects[0], request.settings, progress))]

        self._start(runs, work, independent=True)

    def show_visit(self, number: int) -> None:
        """Show one of the current result's visits alone, at the anatomy that is in view."""
        before, dims = self._current(), self._viewer.dims
        shown = before.visits[number]
        if shown.layer not in self._all:
            self._jobs.said.emit("That visit's labels have been removed.", False)
            self.changed.emit()
            return
        middle, centre = list(dims.point), self._viewer.scene.camera.center
        for axis, position in zip(dims.displayed[::-1], centre[::-1], strict=False):
            middle[axis] = position
        self._look_at(shown.same_anatomy(before, middle))
        self._show_alone(shown)

    def add_reopened(self, opened: Opened, *, share_scan: bool = True) -> list[Layer]:
        """Add a saved result's layers, and return them."""
        layers = opened.layers(self._viewer.layers if share_scan else [])
        return [self._viewer.add_layer(Layer.create(*each)) for each in layers]

    def take_over(self, layer: Layer) -> None:
        """If the dock or napari's reader made a layer from a saved result, make it current."""
        if not (opened := layer.metadata.pop(REOPENED, None)):
            return
        image = opened.image_among(self._viewer.layers) or layer
        self.current = Shown.reopened(
            layer, image, opened.placement, opened.measured, opened.result.saved
        )
        self._watch(self.current)
        self.changed.emit()
        # It may have been painted on before the dock was opened.
        if not np.array_equal(self.current.labels(), opened.result.labels):
            self.current.is_touched = True
            self._measure_soon(self.current)
        self.reopened.emit(opened, layer)

    def refit(self, mask: Labels | None) -> None:
        """Carry the strokes to their surroundings, within a corrected mask if there is one."""
        shown = self._current()
        snapshots = (Snapshot.of(mask), Snapshot.of(shown.image)) if mask else None
        grid = shown.result.subject.grid

        def read_mask() -> BoolArray | None:
            if not snapshots:
                return None
            return mask_on_grid(
                snapshots[0].beside(snapshots[1], shown.placement, labels=True), grid
            )

        def done(refit: Refit) -> None:
            changed = volume_in_words(shown.refit(refit) * grid.voxel_ml)
            if len(refit.replaced) or refit.known.any():
                self._jobs.said.emit(f"Refit changed {changed}. Undo takes that back.", False)
            else:
                self._jobs.said.emit("First paint a few strokes of the right label.", False)

        work = shown.refitting(read_mask)
        self._jobs.start(lambda _: work(), done)

    def step_to(self, n_segments: int) -> None:
        """Label the current result's image with another count."""
        shown = self._current()
        result, run = shown.result, _Run(shown.image, shown if shown.is_replaceable else None)
        run.placement = shown.placement
        self._start([run], lambda report: [Measured.of(result.with_n_segments(n_segments, report))])

    def isolate(self, label: int) -> None:
        """Show one segment alone or, for 0, all."""
        if self.current:
            self.current.layer.selected_label = label or self.current.layer.selected_label
            self.current.layer.show_selected_label = bool(label)

    def go_to(self, indices: tuple[int, ...]) -> None:
        """Bring a voxel of the current result to the middle of the view."""
        shown = self._current()
        self._look_at(shown.layer.data_to_world(shown.placement.shown_indices(indices)))

    def rename(self, label: int, name: str) -> None:
        """Name a segment. An empty name, or one that another has, is refused."""
        shown, name = self._current(), " ".join(name.split())
        if name and name not in shown.result.names:
            shown.names[label], shown.is_touched = name, True
        else:
            self._jobs.said.emit("Each segment needs a name of its own.", True)
        self._describe(shown, shown.measured)

    def merge(self, labels: list[int]) -> None:
        """Make one segment of several."""
        shown = self._current()

        def done(measured: Measured) -> None:
            shown.merge(labels, measured)
            self.changed.emit()

        self._with_edits(shown, lambda result: Measured.of(result.merged(labels)), done)

    def add_maps(self, attribute: str) -> None:
        """Add the layers of one of `MAPS`."""
        shown = self._current()
        self._with_edits(
            shown,
            partial(shown.maps, attribute=attribute, place=same_place(shown.layer)),
            self.add_layers,
        )

    def add_labels(self, make: Callable[["Segmentation"], NamedLabels]) -> None:
        """Add a layer of the anatomy, as it is with the edits so far."""
        shown = self._current()
        place = same_place(shown.layer)
        self._with_edits(
            shown, lambda result: [shown.labels_layer(make(result), place)], self.add_layers
        )

    def add_layers(self, layers: list[LayerData]) -> None:
        """Add one layer at each turn of the event loop, so that the window stays alive."""
        for layer in layers:
            QTimer.singleShot(0, lambda layer=layer: self._viewer.add_layer(Layer.create(*layer)))

    def save(
        self,
        folder: Path,
        *,
        overwrite: bool,
        extras: Collection[Extra] = (),
        regions: Path | None = None,
    ) -> None:
        """Write what is on screen."""
        warnings: list[str] = []

        def work(result: "Segmentation") -> list[Path]:
            with collecting_warnings(warnings):
                return result.save(folder, extras=extras, regions=regions, overwrite=overwrite)

        def done(paths: list[Path]) -> None:
            saved = f"Saved {paths[0].name}, its table and its record in {folder}."
            further = [f"Further files: {len(paths) - 3}."] * (len(paths) > 3)
            self._jobs.said.emit(" ".join([saved, *further, *warnings]), bool(warnings))

        self._with_edits(self._current(), work, done)

    def copy(self, kind: str) -> None:
        """Put the Python or the command that repeats the current run on the clipboard."""
        from napari_ihmrf.results.repeat import as_command, as_python

        def done(text: str) -> None:
            if clipboard := QApplication.clipboard():
                clipboard.setText(text)
            self._jobs.said.emit(f"Copied:\n{text}", False)

        shown, write = self._current(), as_python if kind == "Python" else as_command
        results = [each.result for each in shown.visits or [shown]]
        self._jobs.start(lambda _: write(*results), done)

    def _look_at(self, place: Sequence[float] | FloatArray) -> None:
        dims = self._viewer.dims
        dims.set_point(range(-len(place), 0), list(place))
        self._viewer.scene.camera.center = tuple(dims.point[axis] for axis in dims.displayed)

    def _show_alone(self, visit: Shown) -> None:
        for each in visit.visits:
            each.image.visible = each.layer.visible = each is visit
        self._viewer.layers.selection.active = visit.layer

    def _current(self) -> Shown:
        assert self.current
        return self.current

    def _replaceable(self, image: Image) -> Shown | None:
        shown = self.current
        if shown and shown.image is image and shown.is_replaceable and not shown.visits:
            same = all(
                str(value) == str(same_place(image)[key])
                for key, value in same_place(shown.layer).items()
            )
            return shown if same and not shown.result.subject.keywords["only_slice"] else None
        return None

    def _with_edits(
        self, shown: Shown, work: Callable[["Segmentation"], Any], done: Callable[[Any], None]
    ) -> None:
        """Work on the result as it is on screen at this moment."""
        edited = shown.with_edits()
        self._jobs.start(lambda _: work(edited()), done)

    def _start(
        self,
        runs: list[_Run],
        work: Callable[[ProgressCallback], list[Measured]],
        *,
        independent: bool = False,
    ) -> None:
        self._jobs.start(work, partial(self._finish, runs), independent=independent)
        self._runs = runs
        if earlier := runs[0].shown:
            earlier.layer.editable = False

    def _layer_for(self, run: _Run, labels: LabelArray) -> Shown:
        assert run.placement
        if run.shown is None:
            run.shown = Shown.new(labels, run.image, run.placement)
            for other in self._all.values():
                other.layer.visible &= other.image is not run.image
            self._watch(run.shown)
            self._viewer.add_layer(run.shown.layer)
        run.shown.placement = run.placement
        return run.shown

    def _watch(self, shown: Shown) -> None:
        self._all[shown.layer] = shown
        # Undo and redo announce themselves only by redrawing.
        for event in "paint", "set_data":
            getattr(shown.layer.events, event).connect(self._on_paint)

    def _on_inserted(self, event: Any) -> None:
        self.take_over(event.value)

    def _preview(self, labels: LabelArray) -> None:
        # A preview does not say which of several visits it belongs to.
        if len(self._runs) == 1:
            self._layer_for(self._runs[0], labels).preview(labels)

    def _finish(self, runs: list[_Run], results: list[Measured]) -> None:
        finished = []
        for run, measured in zip(runs, results, strict=True):
            finished.append(self._layer_for(run, measured.result.labels))
            finished[-1].show(measured)
        self.current = finished[0]
        if len(finished) > 1:
            for each in finished:
                each.visits = finished
            self._show_alone(self.current)
        self.changed.emit()
        if len(finished) > 1:
            self.visits_fitted.emit()

    def _on_cancelled(self) -> None:
        """Strokes that were being measured when another job began are measured after it."""
        if self._measuring and self._measuring.layer in self._all:
            self._painted.add(self._measuring)

    def _on_ended(self, succeeded: bool) -> None:
        """A run that fails or is cancelled leaves the viewer as it found it."""
        # Only a run on one image has a layer before it ends.
        run, self._runs, self._measuring = next(iter(self._runs), None), [], None
        if run and run.shown and not succeeded and run.shown.layer in self._all:
            if run.shown.measured:
                run.shown.show(run.shown.measured)
            else:
                self._viewer.layers.remove(run.shown.layer)
                if self.current:
                    self.current.layer.visible = True
        if self._painted:
            self._paint_timer.start(_PAINT_PAUSE_MS)

    def _on_paint(self, event: Any) -> None:
        if shown := self._all.get(event.source):
            shown.is_touched |= event.type == "paint"
            if shown.is_touched:
                self._measure_soon(shown)

    def _measure_soon(self, shown: Shown) -> None:
        self._painted.add(shown)
        self._paint_timer.start(_PAINT_PAUSE_MS)

    def _follow_paint(self) -> None:
        if self._painted and not self._jobs.busy:
            shown = self._measuring = self._painted.pop()
            self._with_edits(shown, Measured.of, partial(self._describe, shown))

    def _describe(self, shown: Shown, measured: Measured | None) -> None:
        assert measured
        shown.describe(measured)
        self.changed.emit()

    def _on_selected(self, event: Any) -> None:
        shown = self._all.get(event.value)
        if shown and shown.measured and shown is not self.current:
            self.current = shown
            self.changed.emit()

    def _on_removed(self, event: Any) -> None:
        shown = self._all.pop(event.value, None)
        if any(event.value is run.image or (shown and shown is run.shown) for run in self._runs):
            self._jobs.cancel()
            self._jobs.said.emit("The run was cancelled, because its layer was removed.", False)
        if shown:
            self._painted.discard(shown)
        if shown is self.current:
            self.current = next(
                (each for each in reversed(self._all.values()) if each.measured), None
            )
            self.changed.emit()
