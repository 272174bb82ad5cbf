"""Open napari with the widget and the sample image."""

import napari

viewer = napari.Viewer()
viewer.open_sample("napari-deshadow", "horse")
viewer.window.add_plugin_dock_widget("napari-deshadow", "Remove shadows")

if __name__ == "__main__":
    napari.run()
