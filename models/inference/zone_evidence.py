"""The evidence that one fix gives for a zone transition. A transition needs a total of 1."""

UNKNOWN_FIX_EVIDENCE = 0.1
INITIAL_FIX_EVIDENCE = 0.5  # so a transient device with a single fix enters no zone

_MAX_FIX_EVIDENCE = 0.34  # from the margin or confidence of one fix
_MIN_MARGIN_RADII, _MAX_MARGIN_RADII = 0.5, 1.0  # margins between which that evidence rises from 0 to its maximum
_MIN_CONFIDENCE, _MAX_CONFIDENCE = 0.85, 0.92  # the same range for a fix without coordinates
_BORDER_TRANSITION_SECONDS = 120.0  # consecutive fixes just across the border cause a transition after this time
_MAX_ELAPSED_TIME_EVIDENCE = 0.2  # per fix


def compute_margin_evidence(margin_radii: float, elapsed_seconds: float) -> float:
    """`margin_radii` is twice the fix's distance beyond the border, in units of its error radius."""
    return _sum_evidence((margin_radii - _MIN_MARGIN_RADII) / (_MAX_MARGIN_RADII - _MIN_MARGIN_RADII), elapsed_seconds)


def compute_confidence_evidence(confidence: float, elapsed_seconds: float) -> float:
    return _sum_evidence((confidence - _MIN_CONFIDENCE) / (_MAX_CONFIDENCE - _MIN_CONFIDENCE), elapsed_seconds)


def _sum_evidence(fraction: float, elapsed_seconds: float) -> float:
    time_evidence = elapsed_seconds / _BORDER_TRANSITION_SECONDS
    if time_evidence > _MAX_ELAPSED_TIME_EVIDENCE:  # this runs for many frames, and `min` takes longer
        time_evidence = _MAX_ELAPSED_TIME_EVIDENCE
    return time_evidence if fraction <= 0 else time_evidence + _MAX_FIX_EVIDENCE * (fraction if fraction < 1 else 1)
