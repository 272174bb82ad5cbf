from .batch.api import detect_files, remove_files
from .core.errors import DeshadowError
from .core.photo import Photo
from .evaluation.api import evaluate
from .io.photos import read_mask, read_photo, write_photo
from .pipeline.api import detect_shadows, remove_shadows
from .pipeline.result import Result
from .training.api import train

__version__: str

__all__ = [
    "DeshadowError",
    "Photo",
    "Result",
    "detect_files",
    "detect_shadows",
    "evaluate",
    "read_mask",
    "read_photo",
    "remove_files",
    "remove_shadows",
    "train",
    "write_photo",
]
