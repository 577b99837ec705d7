"""Polling with a timeout, for conditions that Kafka does not signal."""

from collections.abc import Callable

from tenacity import Retrying, retry_if_not_result, stop_after_delay, wait_fixed


def poll_until[Result](
    query: Callable[[], Result],
    timeout_seconds: float,
    interval_seconds: float = 0.1,
    predicate: Callable[[Result], bool] = bool,
) -> Result:
    """Call `query` until its result satisfies `predicate` or `timeout_seconds` elapse, and return the last result.

    An exception from `query` propagates immediately.
    """
    return Retrying(
        retry=retry_if_not_result(predicate),
        stop=stop_after_delay(timeout_seconds),
        wait=wait_fixed(interval_seconds),
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )(query)
