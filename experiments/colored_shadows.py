"""Fine-tune from the widget on twenty pairs under colored light, and score other such pairs.

    python experiments/colored_shadows.py BACKGROUNDS DEST [--minutes 10]

Needs a display. No background is in both sets.
"""

import argparse
from pathlib import Path

import cv2
import napari
import numpy as np

from napari_deshadow import evaluate, write_photo
from napari_deshadow.io.discovery import list_images
from napari_deshadow.io.photos import read_rgb8


def make_pairs(backgrounds, directory):
    """Write pairs whose soft shadows have an orange fill light."""
    for path in backgrounds:
        rng = np.random.default_rng(list(path.name.encode()))
        target = cv2.resize(read_rgb8(path), (384, 384), interpolation=cv2.INTER_AREA)
        field = cv2.resize(rng.normal(size=(4, 4)), (384, 384), interpolation=cv2.INTER_CUBIC)
        blocked = cv2.GaussianBlur(
            (field > np.quantile(field, 0.7)) * 1.0, (0, 0), rng.uniform(2, 6)
        )
        transmittance = np.array([0.8, 0.42, 0.2]) * rng.uniform(0.85, 1.1)
        image = (target * (1 + (transmittance - 1) * blocked[..., None])).round().astype(np.uint8)
        for role, pixels in (("shadow", image), ("target", target)):
            (directory / role).mkdir(parents=True, exist_ok=True)
            write_photo(directory / role / f"{path.stem}.png", pixels)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backgrounds", type=Path)
    parser.add_argument("dest", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    paths = np.random.default_rng(0).permutation(list_images(options.backgrounds))
    make_pairs(paths[:20], options.dest / "mine")
    make_pairs(paths[20:50], options.dest / "others")
    viewer = napari.Viewer()
    _, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Train shadow model")
    widget.settings.minutes.value = options.minutes
    model = widget.run(options.dest / "mine", options.dest / "run")
    print(widget.run_view.summary.text())
    for masks in ("pair", "detect"):
        scores = (
            evaluate(options.dest / "others", model=m, masks=masks)["all"]["psnr"]
            for m in (None, model)
        )
        print(
            "Other pairs, masks from {}: {:.2f} dB before, {:.2f} dB after".format(masks, *scores)
        )
    viewer.close()


if __name__ == "__main__":
    main()
