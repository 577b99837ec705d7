"""Recorded and simulated data: file readers and writers, evaluation, simulators, and the scikit-learn estimator."""

lazy from .locator.estimator import Locator  # imports scikit-learn, pandas and numba

__all__ = ["Locator"]
