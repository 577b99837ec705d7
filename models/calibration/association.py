"""Data association: assign each address in the fresh shots to at most one anchor of the old survey.

The old survey predicts every anchor at the fresh places. The cost of a pair (address, old anchor) is the negative log
likelihood of the address's readings under that prediction, plus the negative log prior of such a change. A linear
assignment minimizes the total cost, with "no match" allowed on both sides. All costs are in nats.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, logit, xlogy

from ..encoders.auto.fingerprints import Fingerprints
from .prediction import Prediction

NO_MATCH = -1

_FALSE_DETECTION_RATE = 0.03  # where the old survey never detected the anchor
_MISS_RATE = 0.2  # of a single shot, where the old survey always detected the anchor
_SAME_POWER_SIGMA_DB, _POWER_CHANGE_SIGMA_DB = 1.5, 7.0  # τ of an anchor's offset, by transmit power hypothesis
_POWER_CHANGE_COST = 3.0
_MIN_POWER_CHANGE_READINGS = 1.2
_MIN_TYPICAL_COST = 0.5  # per reading under its own anchor's prediction; a site with a higher cost is tempered
_UNMAPPED_READING_COST = 2.0  # added per reading of an address that the whole old survey missed
_NO_MATCH_READING_COST, _NO_MATCH_COST = 1.0, 1.0  # added to the typical cost, per reading and per address
_MOVE_COST = 1.0  # added to the site's estimated prior cost
_CANDIDATE_COST = 0.7  # times the log of the count of old anchors that an address may have replaced
_MIN_GONE_LOG_ODDS = 1.0
_MIN_CHANGE_RATE, _MAX_CHANGE_RATE = 0.01, 0.5
_MAX_NEW_RATE = 0.9  # among the addresses that the old survey never detected
_MIN_READING_COUNT = 0.02
_PRIOR_ANCHOR_COUNT = 2.0  # pseudo-count of unchanged anchors
_ITERATION_COUNT = 20
_MAX_LOG_ODDS = 30.0


class Association(NamedTuple):
    """All arrays are [anchors]."""

    source: NDArray[np.int64]
    """Index of the old anchor whose radio map the address takes: its own, another, or `NO_MATCH`."""
    offset_db: NDArray[np.floating]
    """Level of the address minus that of its source, or 0 if the difference is not significant."""
    is_gone: NDArray[np.bool_]
    """True if the address was predicted and not detected."""
    unmoved_probability: NDArray[np.floating]
    """Probability that the address's old radio map is valid, given that it is detected again."""
    source_probabilities: dict[int, NDArray[np.floating]]
    """By index of each address with another source: [anchors] the marginal probability of each source."""

    @property
    def has_changed(self) -> NDArray[np.bool_]:
        return (self.source != np.arange(len(self.source))) | (self.offset_db != 0)


def associate_anchors(fresh: Fingerprints, prediction: Prediction, is_mapped: NDArray[np.bool_]) -> Association:
    """Solve the assignment of `fresh`. `is_mapped` is [anchors], true where the old survey has a reliable map."""
    reading_count = prediction.weight @ fresh.detection_rate
    is_detected, is_shared = fresh.detection_rate.any(0), is_mapped & (reading_count > 0)

    own_cost, _ = _compute_costs(fresh, prediction)
    typical_cost = _estimate_typical_cost(own_cost[is_shared], reading_count[is_shared])
    temperature = np.sqrt(typical_cost / _MIN_TYPICAL_COST)
    own_cost = own_cost / temperature + _UNMAPPED_READING_COST * reading_count * ~is_mapped
    expected_cost = typical_cost / temperature * reading_count
    no_match_cost = (expected_cost + _NO_MATCH_READING_COST * reading_count + _NO_MATCH_COST) * is_detected

    change_evidence = own_cost - no_match_cost + _NO_MATCH_COST * (is_detected & ~is_mapped)
    is_unmapped = ~is_mapped & (reading_count > _MIN_READING_COUNT)
    move_cost = _estimate_prior_cost(change_evidence[is_shared], _MAX_CHANGE_RATE) + _MOVE_COST
    gone_cost = _estimate_prior_cost(np.where(is_detected, -np.inf, change_evidence)[is_mapped], _MAX_CHANGE_RATE)
    new_cost = np.where(is_unmapped, _estimate_prior_cost(change_evidence[is_unmapped], _MAX_NEW_RATE), np.inf)
    prior_cost = np.where(is_mapped, np.where(is_detected, move_cost, gone_cost), new_cost)
    change_log_odds = change_evidence - prior_cost

    is_candidate = is_unmapped | (is_shared & (own_cost > expected_cost + _NO_MATCH_COST))
    addresses, sources = np.flatnonzero(is_candidate), np.flatnonzero(is_mapped & (is_candidate | ~is_detected))
    pair_cost, pair_offset_db = _compute_costs(fresh, prediction, addresses, sources)
    source_cost = (-change_log_odds[sources]).clip(0) + _CANDIDATE_COST * np.log(max(len(sources), 1))
    gain = (no_match_cost + change_log_odds.clip(max=0))[addresses, None] - pair_cost / temperature - source_cost
    gain[addresses[:, None] == sources] = -np.inf

    source = np.where(is_detected & (change_log_odds > 0), NO_MATCH, np.arange(len(is_mapped)))
    interpolated_prediction = prediction._replace(weight=prediction.weight * prediction.is_interpolated)
    offset_db = _compute_costs(fresh, interpolated_prediction)[1] * (source != NO_MATCH) * is_mapped
    is_gone = ~is_detected & is_mapped & (change_log_odds > _MIN_GONE_LOG_ODDS)
    marginals, source_probabilities = _compute_marginals(gain), {}
    for row, column in zip(*linear_sum_assignment(gain.clip(0), maximize=True), strict=True):
        if gain[row, column] > 0:
            address = addresses.item(row)
            source[address], offset_db[address] = sources[column], pair_offset_db[row, column]
            is_gone[sources[column]] = not is_detected[sources[column]]
            source_probabilities[address] = np.bincount(sources, marginals[row], len(is_mapped))
    return Association(source, offset_db, is_gone, expit(move_cost - change_evidence), source_probabilities)


def _compute_costs(
    fresh: Fingerprints, prediction: Prediction, addresses: NDArray | None = None, sources: NDArray | None = None
) -> tuple[NDArray, NDArray]:
    """Return the cost and the significant offset in dB, each [addresses, sources].

    Without `addresses` and `sources`, both are [anchors] and compare each anchor with its own prediction.
    With errors e = level - prediction of precision w, and an offset b ~ N(0, τ²) integrated out:

        cost = ½·(Σwe² - (Σwe)² / (Σw + 1/τ²) + ln(1 + τ²·Σw)) + the Bernoulli divergence of the detections
    """
    observations = fresh.detection_rate, fresh.level_above_floor_db.clip(0)
    predictions = prediction.radio_map.detection_rate.clip(0, 1), prediction.radio_map.compute_expected_levels().clip(0)
    rate, level_db = (table if addresses is None else table[:, addresses] for table in observations)
    predicted_rate, predicted_db = (table if sources is None else table[:, sources] for table in predictions)

    def sum_products(observed_values: NDArray, expected_values: NDArray) -> NDArray:
        return (observed_values * expected_values).sum(0) if addresses is None else observed_values.T @ expected_values

    def sum_over_places(observed_values: NDArray) -> NDArray:
        return observed_values.sum(0) if addresses is None else observed_values.sum(0)[:, None]

    detection_weight, miss_weight = prediction.weight[:, None] * rate, prediction.weight[:, None] * (1 - rate)
    miss_rate = _MISS_RATE / fresh.shot_counts[:, None].clip(1)
    detection_probability = _FALSE_DETECTION_RATE + (1 - _FALSE_DETECTION_RATE - miss_rate) * predicted_rate
    entropy = -sum_over_places(xlogy(detection_weight, rate) + xlogy(miss_weight, (1 - rate).clip(1e-9)))
    detection_cost = (
        -sum_products(detection_weight, np.log(detection_probability))
        - sum_products(miss_weight, np.log1p(-detection_probability))
        - entropy
    )

    precision = detection_weight / prediction.deviation_db[:, None] ** 2
    precision_sum = sum_over_places(precision)
    error_sum = sum_over_places(precision * level_db) - sum_products(precision, predicted_db)
    squared_error_sum = sum_over_places(precision * level_db**2) - 2 * sum_products(precision * level_db, predicted_db)
    squared_error_sum = squared_error_sum + sum_products(precision, predicted_db**2)
    same_power_cost, other_power_cost = (
        (squared_error_sum - error_sum**2 / (precision_sum + sigma_db**-2) + np.log1p(sigma_db**2 * precision_sum)) / 2
        for sigma_db in (_SAME_POWER_SIGMA_DB, _POWER_CHANGE_SIGMA_DB)
    )
    has_other_power = other_power_cost + _POWER_CHANGE_COST < same_power_cost
    has_other_power &= sum_products(detection_weight, predicted_rate) > _MIN_POWER_CHANGE_READINGS
    level_cost = np.where(has_other_power, other_power_cost + _POWER_CHANGE_COST, same_power_cost)
    return detection_cost + level_cost, has_other_power * error_sum / (precision_sum + _POWER_CHANGE_SIGMA_DB**-2)


def _estimate_typical_cost(costs: NDArray, reading_counts: NDArray) -> float:
    """Return the weighted median of `costs / reading_counts`, both [anchors detected in both surveys]."""
    if not len(costs):
        return _MIN_TYPICAL_COST
    median = np.quantile(costs / reading_counts, 0.5, weights=reading_counts, method="inverted_cdf")
    return max(float(median), _MIN_TYPICAL_COST)


def _estimate_prior_cost(evidence: NDArray, max_rate: float) -> float:
    """Return the negative log prior odds of a change at this site, by expectation maximization.

    `evidence` is [addresses], the log likelihood ratio for that change. `max_rate` bounds its prior probability.
    """
    rate = _MAX_CHANGE_RATE
    for _ in range(_ITERATION_COUNT):
        changed_count = expit(evidence + logit(rate)).sum()
        rate = np.clip(changed_count / (len(evidence) + _PRIOR_ANCHOR_COUNT), _MIN_CHANGE_RATE, max_rate)
    return -float(logit(rate))


def _compute_marginals(gain: NDArray) -> NDArray:
    """Return the probability of each pair, by loopy belief propagation between the addresses and the sources.

    `gain` is [addresses, sources], the log odds of each pair against leaving both unmatched.
    """
    max_gain = gain.max(axis=1, keepdims=True, initial=0)
    odds = np.exp(gain.astype(np.float64) - (max_gain - _MAX_LOG_ODDS).clip(0))
    availability = np.ones_like(odds)
    for _ in range(_ITERATION_COUNT):
        availability = 1 / _sum_others(odds / _sum_others(odds * availability, axis=1), axis=0)
    return odds * availability / (1 + (odds * availability).sum(1, keepdims=True))


def _sum_others(values: NDArray, axis: int) -> NDArray:
    """Return, for each element of `values`, 1 plus the sum of the other elements along `axis`."""
    return 1 + (values.sum(axis, keepdims=True) - values).clip(0)
