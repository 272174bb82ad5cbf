"""Network hyperparameters, which a model file stores in its header."""

from dataclasses import dataclass
from typing import Any, Literal

SITES = ("first", "third", "last")
"""The possible SAB positions: after the first, the third and the second-to-last layer."""


@dataclass(frozen=True)
class BranchConfig:
    """One encoder-decoder. The defaults are the paper's backbone."""

    widths: tuple[int, ...] = (64, 128, 256)
    """Channels at each resolution; each is half the size of the one before."""
    blocks: int = 8
    """Residual blocks at the lowest resolution."""
    stride: Literal[1, 2] = 1
    """The stem's stride. 1 gives 7x7 outer layers, 2 a 4x4 stem and a sub-pixel head."""
    skips: bool = False
    level_blocks: bool = False
    """Add a residual block at every other resolution, except the encoder's highest."""
    attention: bool = False
    """Follow each of the lowest blocks with self-attention."""

    @property
    def size_multiple(self) -> int:
        """The required divisor of an input's height and width."""
        return int(self.stride * 2 ** (len(self.widths) - 1))

    def get_width(self, site: str) -> int:
        return self.widths[2 if site == "third" else 0]


@dataclass(frozen=True)
class ModelConfig:
    """The hyperparameters of a model. The defaults are the paper's."""

    name: str = "paper"
    imb: BranchConfig | None = BranchConfig()
    idb: BranchConfig = BranchConfig()
    sites: tuple[str, ...] = SITES
    sab_kernel: int = 3
    passes: int = 4
    output: Literal["rgb", "gain"] = "rgb"
    """The paper's IDB predicts RGB. The next two fields apply only to "gain"."""
    boundary_attention: bool = True
    texture_match: bool = True
    detector: bool = True
    encoder: Literal["dinov2", "resnet18"] = "dinov2"
    """The detector's encoder. Format 1 files hold "resnet18"."""
    upsampler: Literal["residual", "unet"] = "residual"
    seam_correction: bool = False
    """Follow the networks with the gradient-domain step of `seam.py`."""

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "ModelConfig":
        """Parse the JSON form of ``dataclasses.asdict``."""
        branches = {
            key: values[key]
            and BranchConfig(**{**values[key], "widths": tuple(values[key]["widths"])})
            for key in ("imb", "idb")
        }
        return cls(**{**values, **branches, "sites": tuple(values["sites"])})


PRESETS = {
    "paper": ModelConfig(),
    "compact": ModelConfig(
        name="compact",
        imb=BranchConfig(widths=(16, 16, 32), blocks=0, stride=2, skips=True),
        idb=BranchConfig(
            widths=(32, 48, 96, 128),
            blocks=3,
            stride=2,
            skips=True,
            level_blocks=True,
            attention=True,
        ),
        sab_kernel=1,
        passes=2,
        output="gain",
        upsampler="unet",
    ),
}
