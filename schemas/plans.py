"""Floor plans: an image per floor, and two control points that register it to the site's coordinates."""

import math
import warnings
from hashlib import sha256
from io import BytesIO
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
lazy from PIL import Image

from .distribution import require_extra
from .errors import InputError
from .frames import DEFAULT_SITE, Floor, Metres, Name
from .serialization.chunks import split_into_chunks
from .serialization.encoding import encode_msgpack

MAX_PLAN_BYTES = 10 << 20
MAX_PLAN_PIXELS = 25_000_000
MAX_PLAN_SIDE = 16_000

_FORMATS = ("PNG", "JPEG", "WEBP")  # raster formats only: SVG can contain scripts
_MIN_DISTANCE_METRES = 0.01

Pixels = Annotated[float, Field(ge=-1e6, le=1e6, allow_inf_nan=False)]


class _StrictModel(BaseModel):
    model_config = ConfigDict(
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        extra="forbid",
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )


class FloorReference(_StrictModel):
    site: Name = DEFAULT_SITE
    floor: Floor | None = None
    """Omit it for a site whose shots have no floor."""


class Placement(FloorReference):
    """Two control points, each in pixels from the image's top left corner and in metres."""

    left1: Pixels
    top1: Pixels
    x1: Metres
    y1: Metres
    left2: Pixels
    top2: Pixels
    x2: Metres
    y2: Metres
    mirrored: bool = False
    """The y axis lies clockwise of the x axis, as when x runs to the right and y down."""

    @model_validator(mode="after")
    def _validate_control_points(self) -> Self:
        if math.dist((self.left1, self.top1), (self.left2, self.top2)) < 1:
            raise ValueError("the two points are the same pixel: choose them far apart")
        if math.dist((self.x1, self.y1), (self.x2, self.y2)) < _MIN_DISTANCE_METRES:
            raise ValueError("the two points have the same x and y: choose them far apart")
        return self


class PlanSummary(Placement):
    digest: str
    """SHA-256 of the image."""


class Plan(Placement):
    """A floor's image and placement. It replaces that floor's previous plan."""

    op: Literal["plan"] = "plan"
    format: Literal[1] = 1
    picture: bytes = Field(repr=False)

    def to_summary(self) -> PlanSummary:
        return PlanSummary(
            **self.model_dump(include={*Placement.model_fields}), digest=sha256(self.picture).hexdigest()
        )

    def to_records(self) -> list[bytes]:
        """Return the record values for the shots topic."""
        return [chunk.to_bytes() for chunk in split_into_chunks("plan", self.site, encode_msgpack(self.model_dump()))]


class RemovePlan(FloorReference):
    op: Literal["remove-plan"] = "remove-plan"
    format: Literal[1] = 1


class PlanTooLargeError(InputError):
    def __init__(self, message: str) -> None:
        super().__init__(message, "too_large")


def validate_image(image_bytes: bytes, *, decode_pixels: bool = False) -> str:
    """Return the media type of `image_bytes`, or raise ValueError. Without `decode_pixels`, read only the header."""
    require_extra("plans", "a floor plan")
    if len(image_bytes) > MAX_PLAN_BYTES:
        raise PlanTooLargeError(f"floor plan of {len(image_bytes):,} bytes exceeds the limit of {MAX_PLAN_BYTES:,}")
    limits = f"exceeds the limit of {MAX_PLAN_PIXELS:,} pixels and {MAX_PLAN_SIDE:,} per side"
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PLAN_PIXELS is lower
    try:
        with Image.open(BytesIO(image_bytes), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PLAN_PIXELS or max(image.size) > MAX_PLAN_SIDE:
                raise PlanTooLargeError(f"floor plan of {image.width:,} by {image.height:,} pixels {limits}")
            if decode_pixels:
                image.load()
            return "image/jpeg" if image.format == "MPO" else f"image/{image.format}".lower()  # phones write MPO
    except PlanTooLargeError:
        raise
    except Image.DecompressionBombError:
        raise PlanTooLargeError(f"floor plan {limits}") from None
    except Image.UnidentifiedImageError:
        raise ValueError("the file is not a PNG, JPEG or WebP image: export a PDF or a drawing as one") from None
    except Exception:  # Pillow raises many types, and an uncaught one would block the trainer at this record
        raise ValueError("the image is corrupt or truncated") from None
