import os
import tempfile

import pytest
import scenes
from hypothesis import settings

# Isolate the settings that the widgets persist from those of the user.
_settings = tempfile.TemporaryDirectory()
os.environ["XDG_CONFIG_HOME"] = _settings.name
# napari's numba code would otherwise change the GUI thread's OpenMP thread count, and with it the
# rounding of torch's results there, which tests compare with those of a worker thread.
os.environ["NUMBA_THREADING_LAYER"] = "workqueue"

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture
def scene():
    return scenes.make_scene()


@pytest.fixture
def pairs(tmp_path):
    return scenes.write_pairs(tmp_path / "pairs")


@pytest.fixture
def tiny_recipe(tmp_path):
    path = tmp_path / "tiny.toml"
    path.write_text(scenes.format_toml(scenes.TINY))
    return path


@pytest.fixture
def viewer(qtbot):
    import napari

    viewer = napari.Viewer()
    yield viewer
    if viewer in napari.Viewer._instances:
        viewer.close()


@pytest.fixture
def dock(viewer):
    return lambda name: viewer.window.add_plugin_dock_widget("napari-deshadow", name)[1]


@pytest.fixture
def widget(dock):
    return dock("Remove shadows")
