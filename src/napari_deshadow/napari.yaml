name: napari-deshadow
display_name: napari-deshadow
categories: ["Image Processing"]
contributions:
  commands:
    - id: napari-deshadow.remove
      title: Remove shadows
      python_name: napari_deshadow.widgets.remove.widget:RemoveWidget
    - id: napari-deshadow.train
      title: Train shadow model
      python_name: napari_deshadow.widgets.train.widget:TrainWidget
    - id: napari-deshadow.evaluate
      title: Evaluate shadow model
      python_name: napari_deshadow.widgets.evaluate.widget:EvaluateWidget
    - id: napari-deshadow.sample
      title: Open a shadowed photo
      python_name: napari_deshadow.sample:make_sample_layers
    - id: napari-deshadow.read
      title: Open a photo upright, with its depth and profile
      python_name: napari_deshadow.widgets.shared.layer_files:get_reader
    - id: napari-deshadow.write
      title: Save a photo with its depth, profile and tags
      python_name: napari_deshadow.widgets.shared.layer_files:write_layer
  readers:
    # Not TIFF: napari would then ask which reader to use for every microscope's file.
    - command: napari-deshadow.read
      accepts_directories: false
      filename_patterns:
        ["*.jpg", "*.jpeg", "*.jpe", "*.jfif", "*.png", "*.webp", "*.heic", "*.heif", "*.hif",
         "*.avif", "*.3fr", "*.arw", "*.cr2", "*.cr3", "*.crw", "*.dng", "*.iiq", "*.nef", "*.nrw",
         "*.orf", "*.pef", "*.raf", "*.rw2", "*.rwl", "*.srw"]
  writers:
    - command: napari-deshadow.write
      display_name: photo with its metadata
      layer_types: ["image"]
      filename_extensions:
        [".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".heic",
         ".heif", ".hif", ".avif"]
  widgets:
    - command: napari-deshadow.remove
      display_name: Remove shadows
    - command: napari-deshadow.train
      display_name: Train shadow model
    - command: napari-deshadow.evaluate
      display_name: Evaluate shadow model
  sample_data:
    - command: napari-deshadow.sample
      key: horse
      display_name: A horse's shadow
  menus:
    napari/layers/filter:
      - command: napari-deshadow.remove
