"""Write the manual's screenshot of the widget, from the bundled sample. Needs a display."""

import tempfile
from pathlib import Path

import napari
from PIL import Image
from qtpy.QtTest import QTest
from skimage import data

from napari_deshadow import write_photo
from napari_deshadow.sample import shadowed_photo

IMAGES = Path(__file__).parents[1] / "docs" / "images"
sample = shadowed_photo()

with tempfile.TemporaryDirectory() as directory:
    photos = {"horse": sample.image, "paving": sample.target, "coffee": data.coffee()}
    for number, (name, pixels) in enumerate(photos.items(), 1):
        write_photo(Path(directory, f"{number} {name}.png"), pixels)
    viewer = napari.Viewer()
    viewer.window.resize(1280, 780)
    _, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")
    widget.open_photos(directory)
    widget.wait_until_idle()
    widget.panel_layout.sections["Select"].expand(animate=False)
    while not widget.photos.is_idle or widget.photos.thumbnails.runner.is_busy:
        QTest.qWait(100)
    widget.split.button.native.click()
    QTest.qWait(2000)
    window = Image.fromarray(viewer.screenshot(canvas_only=False, flash=False)[..., :3])
    window.quantize(256, dither=Image.Dither.NONE).save(IMAGES / "widget.png", optimize=True)
    viewer.close()
