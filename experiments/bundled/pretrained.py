"""The starting weights of a rebuild: a trained model, extended to the recipe's architecture."""

from dataclasses import replace

import torch
from stages import IDB_BLOCKS, IDB_WIDTHS

from napari_deshadow.models.model import Model

_ZERO_INITIALIZED = (".second.", ".merge.weight", ".merge.bias")


@torch.no_grad()
def upgrade_model(source: Model) -> Model:
    """Return a model that starts close to `source`: new channels and layers have no effect yet.

    `source` is of format 2 or later, so its encoder is DINOv2.
    """
    torch.manual_seed(0)
    config = replace(
        source.config,
        idb=replace(source.config.idb, widths=IDB_WIDTHS, blocks=IDB_BLOCKS),
        upsampler="unet",
    )
    model, known = Model(config), source.state_dict()
    if source.config.upsampler != config.upsampler:
        known = {name: x for name, x in known.items() if not name.startswith("edge.")}
    for name, new in model.state_dict().items():
        if name not in known:
            if name.startswith("idb.") and any(part in name for part in _ZERO_INITIALIZED):
                new.zero_()
            continue
        was = known[name]
        if was.shape == new.shape:
            new.copy_(was)
            continue
        if ".qkv." in name:
            new, was = (
                new.unflatten(0, (3, -1)).movedim(0, -1),
                was.unflatten(0, (3, -1)).movedim(0, -1),
            )
        if name.startswith("idb.up.") and new.ndim > 1:
            new, was = new.transpose(0, 1), was.transpose(0, 1)
        new[len(was) :] *= 1 if ".norm." in name else 0.5
        new[: len(was)] = 0
        new[tuple(map(slice, was.shape))] = was
    return model
