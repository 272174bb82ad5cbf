"""Exceptions for errors that a user can correct. Their messages are displayed verbatim."""


class DeshadowError(Exception):
    """The base class of every user-facing error."""


class InputError(DeshadowError, ValueError):
    """An image, a mask or an option cannot be used."""


class ImageFileError(DeshadowError, OSError):
    """An image file cannot be read or written."""


class OutputExists(DeshadowError, FileExistsError):
    """A file was not written, because its path already exists."""


class ModelError(DeshadowError, ValueError):
    """A model file is missing, corrupt, of another format, or lacks a required network."""


class DeviceError(DeshadowError, RuntimeError):
    """The requested device is unavailable."""


class DatasetError(DeshadowError, ValueError):
    """A dataset directory is empty, incomplete or ambiguous."""


class TrainingError(DeshadowError, RuntimeError):
    """A training run cannot start or continue."""


class Stopped(TrainingError):
    """A training run was stopped before its first checkpoint."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch and OpenCV report allocation failures only in their messages."""
    phrases = ("out of memory", "can't allocate memory", "insufficient memory")
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)


def format_error(error: BaseException) -> str:
    """Return a user-facing message for any exception."""
    if is_out_of_memory(error):
        return "Out of memory. Close other programs, use a smaller image, or choose the CPU."
    text = str(error)
    return text if isinstance(error, DeshadowError | OSError) else f"{type(error).__name__}: {text}"
