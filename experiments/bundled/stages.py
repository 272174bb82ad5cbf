"""The recipe: what each stage trains, for how long, and on which samples."""

import random
from collections import Counter
from dataclasses import dataclass, replace

from napari_deshadow.datasets.augmentation_config import AugmentationConfig
from napari_deshadow.pipeline.detection import proposals

IDB_WIDTHS, IDB_BLOCKS = (48, 96, 160, 256), 4
RENDER_COUNT = 12_000


@dataclass(frozen=True)
class BatchSpec:
    pairs: dict[str, int]
    """Samples per batch from each bank that keeps its own mask."""
    hosts: dict[str, int]
    """Samples per batch from each bank that gets synthetic shadows."""
    augmentation: AugmentationConfig

    def scale_counts(self, scale: float) -> "BatchSpec":
        pairs, hosts = (
            {name: max(1, round(count * scale)) for name, count in counts.items()}
            for counts in (self.pairs, self.hosts)
        )
        return BatchSpec(pairs, hosts, self.augmentation)

    def sample_counts(self, total: int) -> "BatchSpec":
        """Return a random batch of `total` samples, in the same proportions on average."""
        host_fraction = 1 / (1 + sum(self.pairs.values()) / sum(self.hosts.values()))
        host_count, groups = max(1, round(total * host_fraction)), []
        for weights, count in ((self.pairs, total - host_count), (self.hosts, host_count)):
            drawn = Counter(random.choices(list(weights), list(weights.values()), k=count))
            groups.append({name: drawn[name] for name in weights if name in drawn})
        return BatchSpec(*groups, self.augmentation)


@dataclass(frozen=True)
class Stage:
    time_fraction: float
    learning_rate: float
    max_gradient_norm: float
    sizes: tuple[int, ...]
    """Crop sizes, taken in turn. Only the first is compiled."""
    cpu_sizes: tuple[int, ...]
    batch: BatchSpec
    srd_intensity: tuple[float, float]
    """The strength of augmentation on SRD, at the start and at the end."""


@dataclass(frozen=True)
class Schedule:
    learning_rate_factor: float
    warm_up_steps: int
    ema_rate: float


GPU_SCHEDULE, CPU_SCHEDULE = Schedule(1, 150, 0.003), Schedule(0.3, 15, 0.02)
CPU_BATCH_SIZE = 7
_DETECTION_MIX = AugmentationConfig(
    no_shadow_probability=0.4,
    speckle_probability=0.1,
    stain_probability=0.08,
    occlusion_probability=0.08,
    color_jitter_probability=0.35,
    grading_probability=0.45,
    camera_probability=0.55,
    stroke_probability=0.35,
)
_REMOVAL_MIX = AugmentationConfig(
    no_shadow_probability=0.04,
    distractor_probability=0.25,
    occlusion_probability=0.09,
    shaded_object_probability=0.05,
    color_jitter_probability=0.35,
    grading_probability=0.45,
    mask_noise_probability=0.55,
    false_positive_probability=0.18,
    camera_probability=0.55,
)
SPOT_BATCH = BatchSpec(
    dict(srd=6, renders=18, faces=4, lit_faces=6, figures=4),
    dict(photos=20, clothes=10, grounds=24, drawn=12, pages=4),
    replace(_DETECTION_MIX, speckle_probability=0.9, no_shadow_probability=0.25),
)
"""The samples that the windows around dark spots are cut from."""
STAGES = {
    "detector": Stage(
        time_fraction=0.27,
        learning_rate=9e-4,
        max_gradient_norm=1.0,
        sizes=(320,) * 7 + (proposals.SIDE,),
        cpu_sizes=(224,) * 5 + (proposals.SIDE,),
        batch=BatchSpec(
            # The first quarter of a batch, real photos, is also seen rotated.
            dict(sbu=10, things=2, outlined=1, srd=8, renders=12, faint_renders=5, lit_renders=2)
            | dict(faces=8, lit_faces=2, clothes=2, figures=3),
            dict(photos=3, clothes=2, lit_faces=1, wide_faces=1, grounds=1, drawn=3, pages=6),
            _DETECTION_MIX,
        ),
        srd_intensity=(1, 1),
    ),
    "idb": Stage(
        time_fraction=0.6,
        learning_rate=1.1e-3,
        max_gradient_norm=0.1,
        sizes=(288,) * 10 + (384, 96),
        cpu_sizes=(192,) * 4 + (256, 96),
        batch=BatchSpec(
            dict(srd=15, renders=10, faint_renders=2, faces=5),
            dict(photos=2, clothes=1, wide_faces=1, grounds=1, drawn=2, pages=1),
            _REMOVAL_MIX,
        ),
        srd_intensity=(1, 0.35),
    ),
    "edge": Stage(
        time_fraction=0.13,
        learning_rate=2e-3,
        max_gradient_norm=0.1,
        sizes=(512,),
        cpu_sizes=(256,),
        batch=BatchSpec(
            dict(srd=8, renders=3, faint_renders=1, faces=1),
            dict(clothes=1, grounds=1, drawn=1),
            replace(
                _REMOVAL_MIX,
                false_positive_probability=0,
                shaded_object_probability=0,
                occlusion_probability=0.04,
                camera_probability=0.9,
            ),
        ),
        srd_intensity=(0.4, 0.3),
    ),
}
