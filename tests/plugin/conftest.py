import os
import sys

import napari
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QPushButton


@pytest.fixture
def viewer(qapp):
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("needs a display: scripts/test provides one")
    viewer = napari.Viewer()
    yield viewer
    if viewer is napari.current_viewer():
        viewer.close()


@pytest.fixture
def dock(viewer):
    return viewer.window.add_plugin_dock_widget("napari-ihmrf", "Segment")[1]


@pytest.fixture
def wait(qtbot, dock):
    def until_idle():
        qtbot.waitUntil(lambda: not dock.jobs.busy, timeout=120_000)
        qtbot.wait(10)

    return until_idle


@pytest.fixture
def press(dock, wait):
    """Click the button with this text, and wait for what it starts."""

    def click(text):
        (button,) = (each for each in dock.findChildren(QPushButton) if each.text() == text)
        assert button.isVisible()
        assert button.isEnabled()
        button.click()
        wait()

    return click


@pytest.fixture
def opened(dock, scan, wait):
    dock.open(scan)
    wait()
    return dock.form.image.value


@pytest.fixture
def segmented(viewer, opened, press):
    press("Segment")
    return viewer.layers[-1]


@pytest.fixture
def save(press, tmp_path, monkeypatch):
    def saved_labels():
        (tmp_path / "out").mkdir(exist_ok=True)
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path / "out"))
        press("Save…")
        return sorted((tmp_path / "out").glob("*_dseg.nii.gz"))[-1]

    return saved_labels


@pytest.fixture
def keys(qtbot, dock):
    """Press a key in the window, whatever has the focus."""

    def press_key(key, modifier=Qt.KeyboardModifier.NoModifier):
        window = dock.window()
        window.activateWindow()
        qtbot.waitUntil(window.isActiveWindow)
        qtbot.keyClick(window.focusWidget() or window, key, modifier)

    return press_key
