"""``python -m napari_deshadow``, which is also how ``torchrun -m`` starts the trainer."""

import sys

from napari_deshadow.cli.main import main

sys.exit(main())
