"""Cache the frozen encoder's features of repeated crops."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from napari_deshadow.models.encoder import Encoder

CACHE_BYTES = 2**30


@contextmanager
def cache_encoder_features(encoder: Encoder | None) -> Iterator[None]:
    """Memoize `encoder` by pixel hash. Images are encoded singly, so a hit changes no value."""
    if encoder is None:
        yield
        return
    encode, cache = encoder.forward, dict[object, Tensor]()

    def encode_cached(image: Tensor, grid: tuple[int, int]) -> Tensor:
        pixels = image.detach().float().cpu().contiguous().numpy()
        key = hashlib.sha256(pixels.data).digest(), grid, torch.is_inference_mode_enabled()
        if (features := cache.get(key)) is None:
            features = encode(image[None], grid)
            if (len(cache) + 1) * features.nbytes <= CACHE_BYTES:
                cache[key] = features
        return features

    vars(encoder)["forward"] = lambda batch, grid: torch.cat(
        [encode_cached(x, grid) for x in batch]
    )
    try:
        yield
    finally:
        del encoder.forward
