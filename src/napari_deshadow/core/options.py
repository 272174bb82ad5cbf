"""The only definition of each option's default, range and help text."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError, field_validator

from napari_deshadow.core.errors import InputError
from napari_deshadow.core.levels import parse_data_range
from napari_deshadow.core.limits import MAX_ITERATIONS


class OptionSet(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Immutable, hashable options. An invalid value raises `InputError`."""

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            details = error.errors()[0]
            name = str(details["loc"][0])
            message = f"Invalid {name}={values.get(name)!r}: {details['msg']}."
            if name in type(self).model_fields and (bounds := self._get_bounds(name)):
                kind = "a whole number" if isinstance(bounds[0], int) else "a number"
                message = f"{name} must be {kind} from {bounds[0]:g} to {bounds[1]:g}, not "
                message += f"{values[name]!r}."
            raise InputError(str(details.get("ctx", {}).get("error", message))) from None

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`."""
        return type(self)(**dict(self) | changes)

    @classmethod
    def get_help(cls, name: str) -> str:
        return cls.model_fields[name].description or ""

    @classmethod
    def get_range(cls, name: str) -> tuple[float, float]:
        """Return the minimum and maximum of a numeric option."""
        minimum, maximum = cls._get_bounds(name)
        return minimum, maximum

    @classmethod
    def _get_bounds(cls, name: str) -> list[float]:
        constraints = cls.model_fields[name].metadata
        return [getattr(x, key) for key in ("ge", "le") for x in constraints if hasattr(x, key)]


class RemovalOptions(OptionSet, frozen=True):
    """The options that determine the selection and the correction."""

    method: Literal["learned", "otsu"] = Field(
        default="learned",
        description="The detector: the model's, or Otsu's threshold on a color index, which "
        "selects any dark area and ignores the sensitivity.",
    )
    sensitivity: float = Field(
        default=0.5,
        ge=0.0,
        le=1.0,
        description="Detection sensitivity, from 0 (only certain shadows) to 1.",
    )
    strokes: bool = Field(
        default=False,
        description="The mask holds strokes, and each selects the whole shadow that contains it.",
    )
    page: bool = Field(
        default=False, description="Make a sheet of paper or a whiteboard evenly white."
    )
    straighten: bool = Field(
        default=False, description="Crop to the sheet of paper and correct its perspective."
    )
    steady: bool = Field(
        default=True,
        description="In a series, unchanged regions reuse their correction, to prevent flicker.",
    )
    one_mask: bool = Field(
        default=False, description="Detect on the first plane, and use that mask for every plane."
    )
    confine: bool = Field(
        default=True, description="Change only the selected shadows and their penumbrae."
    )
    iterations: int | None = Field(
        default=None,
        ge=1,
        le=MAX_ITERATIONS,
        description="Passes of the removal network. By default, as many as it was trained with.",
    )
    sab_masks: bool = Field(
        default=False, description="Also return the raw mask of each smart aggregation block."
    )
    rgb: bool | None = Field(
        default=None,
        description="Whether the last axis holds color channels. By default, its length decides.",
    )
    data_range: tuple[float, float] | None = Field(
        default=None,
        description="The values of black and white. By default, from the file or the pixels.",
    )
    linear: bool | None = Field(
        default=None,
        description="The values are proportional to light, not gamma-encoded. By default, as the "
        "file states.",
    )
    bands: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = Field(
        default=None, description="The red, green and blue bands of a multispectral image."
    )

    def get_sample_options(self) -> tuple[Any, ...]:
        """Return the options that determine how an array's samples are interpreted."""
        return self.rgb, self.data_range, self.linear, self.bands

    @field_validator("data_range", mode="before")
    @classmethod
    def _parse_data_range(cls, value: Any) -> Any:
        """A single number is the white level."""
        return None if value is None else parse_data_range(value)

    @field_validator("bands")
    @classmethod
    def _check_bands(cls, value: tuple[int, ...] | None) -> Any:
        if value and len(set(value)) < 3:
            raise ValueError(f"bands must name three different bands, not {value}.")
        return value


class Adjustment(OptionSet, frozen=True):
    """Changes to how a correction is applied. None of them runs a network."""

    strength: float = Field(
        default=1.0,
        ge=0.0,
        le=2.0,
        description="From 0 (the input) through 1 (the full correction) to 2.",
    )
    brightness: float = Field(
        default=0.0, ge=-1.0, le=1.0, description="Darken or brighten the corrected area."
    )
    warmth: float = Field(
        default=0.0, ge=-1.0, le=1.0, description="Shift the corrected area from blue to amber."
    )
    tint: float = Field(
        default=0.0, ge=-1.0, le=1.0, description="Shift the corrected area from green to magenta."
    )
    softness: float = Field(
        default=0.0, ge=0.0, le=1.0, description="Blur the edge of the correction."
    )


DEFAULT_OPTIONS = RemovalOptions()
DEFAULT_ADJUSTMENT = Adjustment()
