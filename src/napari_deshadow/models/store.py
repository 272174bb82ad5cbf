"""Model files: safetensors, with the configuration and a format version in the header."""

import hashlib
import json
import os
import threading
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from napari_deshadow.core.atomic import write_atomically
from napari_deshadow.core.errors import ModelError
from napari_deshadow.models.config import ModelConfig
from napari_deshadow.models.devices import get_training_dtype
from napari_deshadow.models.migrations import (
    FORMAT_VERSION,
    READABLE_VERSIONS,
    is_intact,
    migrate_metadata,
)
from napari_deshadow.models.model import Model

BUNDLED = Path(__file__).with_name("weights") / "compact.safetensors"
BUNDLED_ENCODER = BUNDLED.with_name("encoder.safetensors")
"""A separate file, because it is never retrained. Other model files embed their encoder."""

ModelSource = str | os.PathLike[str] | Model | None
"""A model file, a run directory, a model in memory, or None for the bundled one."""


def compute_checksum(tensors: dict[str, Tensor], header: dict[str, str]) -> str:
    """Return the SHA-256 of `header` and of each tensor's name and bytes."""
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_tensors(path: Path, kind: str, tensors: dict[str, Tensor], **metadata: Any) -> None:
    header = {"format": f"napari-deshadow {kind}", "format_version": str(FORMAT_VERSION)}
    header |= {key: json.dumps(value) for key, value in metadata.items()}
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header["checksum"] = compute_checksum(packed, header)
    with write_atomically(path) as temporary:
        temporary.write_bytes(save(packed, header))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and metadata of `path`, migrated to the current format."""
    if not path.is_file():
        raise ModelError(f"There is no {kind} file at {path}.")
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if header.get("format") != f"napari-deshadow {kind}":
                raise ModelError(f"{path} is not a napari-deshadow {kind} file.")
            if (version := header.get("format_version")) not in READABLE_VERSIONS:
                raise ModelError(
                    f"{path} has format version {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade napari-deshadow."
                )
            # Copies, since a mapped file cannot be replaced on Windows.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
        stored = header.pop("checksum", None)
        if not is_intact(tensors, version, stored == compute_checksum(tensors, header)):
            raise ModelError(f"{path} is damaged: its checksum does not match. Copy it again.")
        metadata = {k: json.loads(v) for k, v in header.items() if not k.startswith("format")}
    except (SafetensorError, json.JSONDecodeError) as error:
        raise ModelError(f"{path} is cut short or is not a {kind} file ({error}).") from error
    return tensors, migrate_metadata(metadata, version)


def collect_tensors(model: Model, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
    """Return the state dict in `dtype`. The frozen encoder stays float16, which is lossless."""
    return {
        name: tensor.to(torch.float16 if name.startswith("encoder.") else dtype)
        if tensor.is_floating_point()
        else tensor
        for name, tensor in model.state_dict().items()
    }


def save_model(
    model: Model, path: Path, dtype: torch.dtype = torch.float32, **metadata: Any
) -> None:
    write_tensors(
        path, "model", collect_tensors(model, dtype), config=asdict(model.config), **metadata
    )


def build_model(tensors: dict[str, Tensor], metadata: dict[str, Any], path: Path) -> Model:
    """Build the model that `tensors` and the config in `metadata` describe."""
    try:
        with torch.device("meta"):  # allocates nothing, and leaves the caller's random state alone
            model = Model(ModelConfig.from_dict(metadata["config"]))
        model.load_state_dict(
            {name: t.float() if t.is_floating_point() else t for name, t in tensors.items()},
            assign=True,
        )
    except (KeyError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"{path} is damaged: its weights do not fit its configuration.") from error
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelError(f"{path} is damaged: some of its weights are not finite.")
    return model


def resolve_model_path(source: str | os.PathLike[str] | None) -> Path:
    path = Path(source or BUNDLED).expanduser()
    return path / "model.safetensors" if path.is_dir() else path


def load_model(source: str | os.PathLike[str] | None = None) -> Model:
    """Load an uncached model on the CPU, adding the bundled encoder if the file omits it."""
    path = resolve_model_path(source)
    tensors, metadata = read_tensors(path, "model")
    if "detector.project.weight" in tensors and "encoder.summary" not in tensors:
        tensors |= read_tensors(BUNDLED_ENCODER, "encoder")[0]
    return build_model(tensors, metadata, path)


def download_weights(name: str) -> dict[str, Tensor]:
    """Return the weights of `name` from the Hugging Face hub, downloading them on first use."""
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError(f"Downloading {name} needs the hub extra: napari-deshadow[hub]") from None
    return load_file(hf_hub_download(name, "model.safetensors"))


_LOAD_LOCK = threading.Lock()


def load_cached_model(source: ModelSource, device: torch.device) -> Model:
    """Return a model for inference, cached by the file's path, size and modification time."""
    if isinstance(source, Model):
        return source.move_to_device(device).eval()
    path = resolve_model_path(source)
    stat = path.stat() if path.exists() else None
    with _LOAD_LOCK:  # or a preview and a full-size render would each load a copy
        return _load_for_inference(
            path.resolve(), stat and (stat.st_mtime_ns, stat.st_size), device
        )


@lru_cache(maxsize=2)
def _load_for_inference(path: Path, stamp: object, device: torch.device) -> Model:
    model = load_model(path).move_to_device(device).eval()
    if (
        get_inference_dtype(model, device) == torch.bfloat16
    ):  # or autocast would convert on each call
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
                layer.bfloat16()
    return model


def get_inference_dtype(model: Model, device: torch.device) -> torch.dtype:
    """Return the autocast type. bfloat16 is precise enough for a gain, but not for RGB output."""
    if device.type == "cuda":
        return torch.float16
    return get_training_dtype(device) if model.config.output == "gain" else torch.float32
