"""The run settings that are common to all methods. `None` means that the value is selected automatically."""

import math
import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from octseg.configs.options import Options

MAX_SIDE = 4096
DEFAULT_BASELINE = "supervised"
"""The default of `compare.baseline`."""
Fraction = Annotated[float, Field(ge=0, le=1)]
Strength = Annotated[float, Field(ge=0, le=2)]


def _create_pair_validator(separators: str, example: str) -> BeforeValidator:
    def parse_pair(value: Any) -> Any:
        if isinstance(value, list | tuple) and len(value) == 2:
            return value
        if match := re.fullmatch(rf"\s*(\d+)\s*[{separators}]\s*(\d+)\s*", str(value)):
            return match.groups()
        raise ValueError(f"expected a value such as {example}")

    return BeforeValidator(parse_pair)


Size = Annotated[tuple[int, int], _create_pair_validator("xX\N{MULTIPLICATION SIGN}", "256x384 (height x width)")]
BatchSize = Annotated[tuple[int, int], _create_pair_validator("+", "6+6 (labeled + unlabeled)")]


class ComponentSettings(Options):
    """A component's name. All other keys are options, which the component's `Options` class validates."""

    model_config = ConfigDict(extra="allow")
    name: str
    """A name from `octseg list`. `octseg describe NAME` lists the component's options."""

    @property
    def option_values(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Geometry(Options):
    """The ranges of a random warp. Each numeric parameter is sampled uniformly from [-value, value]."""

    flip: bool = True
    """Flip horizontally with probability 0.5."""
    quarter_turns: bool = False
    """Rotate by a random multiple of 90 degrees."""
    scale: float = Field(0.0, ge=0, le=0.9)
    """Scaling of both axes together, as a fraction of the size."""
    stretch: float = Field(0.0, ge=0, le=0.9)
    """Independent scaling of each axis, as a fraction of its length."""
    shift: Fraction = 0.0
    """Translation, as a fraction of the side length."""
    rotation: float = Field(0.0, ge=0, le=180)
    """Rotation angle, in degrees."""
    tilt: Fraction = 0.0
    """Vertical shift of the outermost A-scans, as a fraction of the height."""
    bend: Fraction = 0.0
    """Amplitude of a smooth vertical wave across the A-scans, as a fraction of the height."""


class AugmentSettings(Geometry):
    """Augmentation that is applied to every batch before it is passed to the method."""

    stretch: float = Field(0.25, ge=0, le=0.9)
    """Independent scaling of each axis, as a fraction of its length."""
    shift: Fraction = 0.1
    """Translation, as a fraction of the side length."""
    tilt: Fraction = 0.08
    """Vertical shift of the outermost A-scans, as a fraction of the height."""
    bend: Fraction = 0.04
    """Amplitude of a smooth vertical wave across the A-scans, as a fraction of the height."""
    crop: float | None = Field(None, gt=0, le=1)
    """Fraction of the A-scans per step. Automatic: 0.5 if thin layers enlarged an unflattened `size`, else 1."""
    intensity: Strength = 0.7
    """Strength of gamma, gain, offset, blur, speckle and shadows on labeled scans."""
    unlabeled_intensity: Strength = 0.2
    """Strength of the same augmentations on unlabeled scans, which methods perturb further."""

    def get_crop_width(self, width: int) -> int:
        """Return the crop width in pixels, rounded up to a multiple of 32 and limited to `width`."""
        return min(width, 32 * math.ceil((self.crop or 1) * width / 32))


class OptimizerSettings(Options):
    """Settings of AdamW, which equals Adam when `weight_decay` is 0. Each stage creates a new optimizer."""

    lr: float = Field(1e-3, gt=0)
    """Peak learning rate."""
    head_rate: float = Field(10.0, gt=0)
    """Learning rate multiplier for the output heads, which otherwise need hundreds of steps to become confident."""
    weight_decay: float = Field(0.01, ge=0)
    """Decoupled weight decay."""
    warmup: int = Field(50, ge=0)
    """Number of linear warm-up steps, limited to 10% of the stage."""
    schedule: Literal["poly", "constant", "drop"] = "poly"
    """Learning rate schedule: `poly` (decay with power 0.9), `constant`, or `drop` (one reduction to 10%)."""
    drop_at: Fraction = 0.25
    """Fraction of the stage after which the `drop` schedule reduces the learning rate."""


class LossSettings(Options):
    """The term weights of the supervised loss."""

    cross_entropy: float = Field(1.0, ge=0)
    """Weight of the cross-entropy."""
    dice: float = Field(1.0, ge=0)
    """Weight of the soft Dice loss."""

    @model_validator(mode="after")
    def _require_positive_weight(self) -> Self:
        if not (self.cross_entropy or self.dice):
            raise ValueError("cross_entropy or dice must be above 0")
        return self


class ValidationSettings(Options):
    """Validation during training, which selects the weights that are saved as the model."""

    every: int | None = Field(None, ge=1)
    """Steps between validations. Automatic: 5% of the run's steps, and at least 50."""
    metric: Literal["dice", "loss"] = "dice"
    """Metric that selects the best weights: `dice` (mean Dice) or `loss` (cross-entropy)."""
    patience: int = Field(10, ge=0)
    """Stop after this many validations without improvement. 0 disables early stopping."""


class Settings(Options):
    """The complete configuration of a run."""

    data: str | None = None
    """A data directory or a manifest. If unset, synthetic phantoms are generated."""
    steps: int | None = Field(None, ge=1)
    """Total number of training steps over all stages."""
    minutes: float | None = Field(None, gt=0)
    """Time budget, from which `steps` is derived."""
    size: Size | None = None
    """Height and width of the network input, in pixels."""
    batch: BatchSize | None = None
    """Labeled and unlabeled scans per step."""
    labeled: str | None = None
    """Percentage (`10%`) or number of the labeled training scans that keep their labels."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Random seed of the splits, the initial weights and all sampling."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda`, `cuda:N` or `mps`."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Floating-point precision of the network's passes. `auto` selects bfloat16 if the hardware supports it."""
    graph: bool = True
    """On CUDA, capture and replay the training step as one CUDA graph."""
    compile: bool = False
    """Compile the networks with `torch.compile`, which adds minutes of start-up time to the first such run."""
    average: float = Field(0.99, ge=0, lt=1)
    """Decay of the moving average of the student's weights. The average is validated and saved as the model."""
    mirror: bool = True
    """Average the predictions for each scan and its horizontal flip, unless `augment.flip` is false."""
    flatten: bool | None = None
    """Give the network only a straightened band around the retina. Automatic: true if the labels lie in that band."""
    balance: Fraction = 0.5
    """Fraction of the labeled samples that favor scans with rare classes. The rest are sampled uniformly."""
    method: ComponentSettings = ComponentSettings(name="strip-match")
    backbone: ComponentSettings = ComponentSettings(name="slim-unet")
    uncertainty: ComponentSettings | None = None
    """Name of an uncertainty estimator that overrides the method's default."""
    optimizer: OptimizerSettings = OptimizerSettings()
    loss: LossSettings = LossSettings()
    augment: AugmentSettings = AugmentSettings()
    validation: ValidationSettings = ValidationSettings()

    @field_validator("size")
    @classmethod
    def _validate_size(cls, size: tuple[int, int] | None) -> tuple[int, int] | None:
        if size and not all(32 <= side <= MAX_SIDE for side in size):
            raise ValueError(f"each side must be between 32 and {MAX_SIDE}")
        return size

    @field_validator("batch")
    @classmethod
    def _validate_batch(cls, batch: tuple[int, int] | None) -> tuple[int, int] | None:
        if batch and not (1 <= batch[0] <= 1024 and 0 <= batch[1] <= 1024):
            raise ValueError("expected 1 to 1024 labeled scans and 0 to 1024 unlabeled scans")
        return batch

    @field_validator("labeled", mode="before")
    @classmethod
    def _validate_labeled(cls, value: Any) -> str | None:
        if value is None:
            return None
        text = str(value).replace(" ", "")
        is_percentage = re.fullmatch(r"\d+(\.\d+)?%", text) and 0 < float(text[:-1]) <= 100
        if not (is_percentage or re.fullmatch(r"[1-9]\d*", text)):
            raise ValueError("expected a percentage such as 10% or a number of scans such as 26")
        return text
