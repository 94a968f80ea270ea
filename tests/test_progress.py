import threading

import pytest

from napari_ihmrf import Cancelled, InputError, load_volume, progress, segment_volume
from napari_ihmrf.model.kernels.executor import start_executor
from napari_ihmrf.progress import checkpoint, interruptible, report, reporting_to


@pytest.fixture
def every_checkpoint_calls(monkeypatch):
    monkeypatch.setattr(progress, "_CHECKPOINT_SECONDS", 0)


@pytest.mark.parametrize(
    ("slow", "keywords"),
    [
        ("preprocess.subject.as_volume", {}),
        ("preprocess.features.superpixels.slic", {"superpixels": 50}),
        ("preprocess.features.describe.pool", {"features": "color-texture"}),
    ],
)
def test_a_cancel_does_not_wait_for_a_librarys_long_call(phantom, monkeypatch, slow, keywords):
    started, released, ended = (threading.Event() for _ in range(3))

    def block(*_, **__):
        started.set()
        released.wait(30)
        ended.set()

    monkeypatch.setattr(f"napari_ihmrf.{slow}", block)
    with pytest.raises(Cancelled):
        segment_volume(phantom.image, progress=lambda _: not started.is_set(), **keywords)
    assert not ended.is_set()
    released.set()


def test_a_dicom_folder_can_be_cancelled_between_its_files(tmp_path, every_checkpoint_calls):
    for number in range(5):
        (tmp_path / f"{number}.dcm").write_text("no image")
    answers = iter([True, True, True, False])
    with pytest.raises(Cancelled), reporting_to(lambda _: next(answers)):
        load_volume(tmp_path)


def test_a_cancel_stops_the_other_threads_and_only_the_callers_thread_is_called():
    threads, both_busy, stopped = set(), threading.Barrier(2), threading.Semaphore(0)

    def endless(_):
        both_busy.wait(30)
        threads.add("busy")
        try:
            while True:
                checkpoint()
        finally:
            stopped.release()

    def cancel(_):
        threads.add(threading.get_ident())
        return "busy" not in threads

    with pytest.raises(Cancelled), reporting_to(cancel), start_executor(2) as executor:
        executor.map(endless, range(2))
    assert all(stopped.acquire(timeout=30) for _ in range(2))
    assert threads == {"busy", threading.get_ident()}


def test_a_checkpoint_repeats_the_stage_without_its_labels(every_checkpoint_calls):
    seen = []
    with reporting_to(seen.append):
        report("Labelling", 1, 3, list)
        checkpoint()
    assert seen[0].labels is list
    assert seen[-1] == progress.Progress("Labelling", seen[0].fraction, 3)


def test_an_error_on_the_other_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), reporting_to(print):
        interruptible(lambda: 1 / 0)


def test_a_callback_that_cannot_be_called_is_refused(phantom, result):
    with pytest.raises(InputError, match="progress must be"):
        segment_volume(phantom.image, progress=True)
    with pytest.raises(InputError, match="progress must be"):
        result.with_n_segments(2, progress=True)
