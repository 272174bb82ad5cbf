"""Open the sample in napari, remove its shadow, and leave the mask ready to correct."""

import napari

viewer = napari.Viewer()
(photo,) = viewer.open_sample("napari-deshadow", "horse")
_, widget = viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")

layers = widget.run(photo)  # without a mask, shadows are detected; [] if there are none
if layers:
    result, soft_mask = layers
    print(result.name, result.metadata["napari-deshadow"])

if __name__ == "__main__":
    napari.run()
