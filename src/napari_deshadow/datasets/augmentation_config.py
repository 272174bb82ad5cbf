"""Augmentation settings. Imports no torch."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

Fraction = Annotated[float, Field(ge=0, le=1, strict=True)]


# A plain dataclass, because torch.compile traces the code that reads it.
@dataclass(frozen=True)
class AugmentationConfig:
    """A stage's `mix` table in a recipe, whose keys are the aliases. 0 disables a setting."""

    synthetic_fraction: Annotated[Fraction, Field(alias="synthetic")] = 0.0
    """Fraction of the samples that are a shadow-free image with a synthetic shadow."""
    no_shadow_probability: Annotated[Fraction, Field(alias="shadowless")] = 0.0
    """A synthetic sample gets no shadow."""
    distractor_probability: Annotated[Fraction, Field(alias="bystanders")] = 0.0
    """A synthetic sample gets a second, unmasked shadow, which is also in the target."""
    occlusion_probability: Annotated[Fraction, Field(alias="covered")] = 0.0
    """A lit object occludes the shadow, so part of the mask's boundary is no shadow edge."""
    shaded_object_probability: Annotated[Fraction, Field(alias="shaded")] = 0.0
    """The mask includes a shaded object that has no lit region as a reference."""
    speckle_probability: Annotated[Fraction, Field(alias="speckled")] = 0.0
    """A synthetic sample gets small shadows, and dark spots that are not shadows."""
    stain_probability: Annotated[Fraction, Field(alias="stained")] = 0.0
    """A sample gets wet patches, which are not shadows."""
    color_jitter_probability: Annotated[Fraction, Field(alias="recoloured")] = 0.0
    """Exposure, color, albedo and shadow depth are randomized."""
    grading_probability: Annotated[Fraction, Field(alias="graded")] = 0.0
    """The shadow's tint, its local tone mapping and the gamma are randomized."""
    mask_noise_probability: Annotated[Fraction, Field(alias="rough")] = 0.0
    """The input mask imitates a brush or a detector."""
    false_positive_probability: Annotated[Fraction, Field(alias="mistaken")] = 0.0
    """The input mask also covers dark, lit regions, which must not change."""
    camera_probability: Annotated[Fraction, Field(alias="camera")] = 0.0
    """A sample gets black clipping, noise, sharpening and JPEG artifacts."""
    stroke_probability: Annotated[Fraction, Field(alias="stroked")] = 0.0
    """A sample gets strokes as prompts for the detector."""
    max_zoom: Annotated[Fraction, Field(alias="zoom")] = 0.0
    """0 resizes the whole frame; 0.5 allows crops down to half of the short side."""
