"""The encoder classes by name. Each is imported on first use, so that torch is loaded only if it is needed."""

from importlib import import_module

from ...schemas.sources import Signal
from ..core.protocols import Encoder

_ENCODERS: dict[str, tuple[Signal, str, str]] = {
    "auto": ("rssi", ".auto", "DefaultRssiEncoder"),
    "tcn": ("rssi", ".tcn.encoder", "TcnEncoder"),
    "knn": ("rssi", ".knn", "KnnEncoder"),
    "auto-csi": ("csi", ".csi.auto", "DefaultCsiEncoder"),
    "dr-fsl": ("csi", ".dr_fsl.encoder", "DrFslEncoder"),
}
_DEFAULT_BY_SIGNAL: dict[Signal, str] = {"rssi": "auto", "csi": "auto-csi"}


def get_encoder_class(name: str, signal: Signal | None = None) -> type[Encoder]:
    """With `signal`, the encoder must accept it, and the name `auto` resolves to the default encoder for it."""
    if signal is not None and name == "auto":
        name = _DEFAULT_BY_SIGNAL[signal]
    if name not in _ENCODERS:
        raise ValueError(f"there is no model {name!r}: choose one of {_format_choices(signal)}")
    if signal is not None:
        check_signal(name, signal)
    _, module, class_name = _ENCODERS[name]
    return getattr(import_module(module, __package__), class_name)


def get_encoder_signal(name: str) -> Signal:
    return _ENCODERS[name][0]


def check_signal(name: str, signal: Signal) -> None:
    """Raise ValueError if the encoder `name` does not accept `signal`."""
    if (encoder_signal := get_encoder_signal(name)) != signal:
        raise ValueError(
            f"{name} is a model for {encoder_signal}, but the shots contain {signal}: "
            f"choose one of {_format_choices(signal)}"
        )


def create_untrained_encoder(signal: Signal = "rssi") -> Encoder:
    """Return the default encoder for `signal` without weights, which serves a site from its first shot."""
    return get_encoder_class("auto", signal)({})


def _format_choices(signal: Signal | None) -> str:
    names = [
        name
        for name, (encoder_signal, *_) in _ENCODERS.items()
        if signal in (None, encoder_signal) and name not in _DEFAULT_BY_SIGNAL.values()
    ]
    return ", ".join(["auto", *names])
