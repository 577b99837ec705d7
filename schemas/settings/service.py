"""The settings that all processes share. docs/reference/settings.md is generated from the field docstrings."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, SecretStr

from ..corrections import Configure
from ..identifiers import compute_pseudonym, normalize_device_name
from ..serialization.encoding import Encoding
from ..topics import Topics
from .kafka import KafkaSettings

_ToLowerCase = BeforeValidator(lambda text: str(text).lower())


class Settings(KafkaSettings):
    topic_prefix: str = Field(default="fewfix.", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    """The prefix of every topic and consumer group. Deployments with different prefixes can share a cluster."""
    partitions: int = Field(default=8, ge=1, le=1024)
    """The partition count of new topics. If the scans topic exists, its count applies instead."""
    replication: int | None = Field(default=None, ge=1, le=100)
    """The replication factor of new topics; if unset, the broker's. From 3, topics also get `min.insync.replicas=2`.
    `up` and `demo` use 1."""
    retention_hours: float | None = Field(default=None, ge=1, le=1e6)
    """The retention of frames and events; 168 if unset. If set, it also applies to existing topics."""
    event_encoding: Annotated[Encoding, _ToLowerCase] = "json"
    """The encoding of location events."""
    window: int = Field(default=10, ge=1, le=32)
    """The number of scans in the Kalman filter's window, for workers and `locate`."""
    idle_seconds: float = Field(default=600, ge=5)
    """The time without a frame after which a device's state is deleted. Presence state is kept until it is away,
    and then up to five times as long, but at most for FEWFIX_AWAY_MAX_SECONDS."""
    max_devices: int = Field(default=200_000, ge=1)
    """The device limit of one worker. At the limit, the oldest device that was seen only once is evicted. If there
    is none, the frames of new devices are rejected."""
    device_key: Annotated[SecretStr, Field(min_length=16)] | None = None
    """The HMAC key, of at least 16 characters, that replaces device names with pseudonyms. `demo` ignores it."""
    remove_device_key: bool = False
    """Allows a worker to start without a device key in a deployment that has used one."""
    checkpoint_seconds: float = Field(default=5, gt=0)
    """The interval between two checkpoints of a partition."""
    away_min_seconds: float = Field(default=120, ge=1)
    """The lower bound of the away timeout."""
    away_max_seconds: float = Field(default=2700, ge=1)
    """The upper bound of the away timeout. It must exceed the longest interval between two scans of a device."""
    train_after_seconds: float = Field(default=10, ge=0)
    """The pause in teaching after which background training starts. 0 disables it."""
    refine_every_seconds: float = Field(default=3600, ge=0)
    """How often background training tries to learn from unlabelled traffic, until it succeeds. 0 disables that."""
    metrics_host: str = "127.0.0.1"
    """The address of `/metrics`, `/healthz` and `/readyz`."""
    metrics_port: int | None = Field(default=None, ge=0, le=65535)
    """Their port; if unset, they are disabled. Under `up` and `demo`, the web server, the history writer and
    any further workers use the next ports, in this order."""
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _ToLowerCase] = "info"
    """The minimum level of the log on standard error."""
    log_format: Annotated[Literal["console", "json"], _ToLowerCase] = "console"
    """The format of the log."""

    @property
    def topics(self) -> Topics:
        return Topics.with_prefix(self.topic_prefix)

    @property
    def group(self) -> str:
        """The consumer group that the workers share."""
        return f"{self.topic_prefix}workers"

    @property
    def device_key_fingerprint(self) -> str:
        """A value that is equal for two settings only if their device keys are equal."""
        return self.device_id("")

    def device_id(self, name: str) -> str:
        """Return the id of the device `name` in Kafka: the normalized name, or with a device key its pseudonym."""
        name = normalize_device_name(name)
        return name if self.device_key is None else compute_pseudonym(name, self.device_key.get_secret_value())

    def pseudonymize_message[Message: BaseModel](self, message: Message) -> Message:
        """Return `message` with its `device` field, or those of its rules, replaced by `device_id`."""
        if self.device_key is not None and isinstance(message, Configure):
            return message.model_copy(update={"rules": list(map(self.pseudonymize_message, message.rules))})
        if self.device_key is None or (device := getattr(message, "device", None)) is None:
            return message
        return message.model_copy(update={"device": self.device_id(device)})

    def copy_with(self, **changes: Any) -> Self:
        return type(self)(**self.model_dump() | changes)

    def to_environment(self) -> dict[str, str]:
        """Return the environment variables that pass these settings to another process."""
        return {
            f"FEWFIX_{name.upper()}": value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in self.model_dump(exclude_none=True).items()
        }
