"""Webhook delivery: events as HMAC-signed HTTP POST requests, retried with exponential backoff."""

import hmac
import logging
import ssl
from threading import Event
from typing import Any
from urllib.parse import urlsplit

import structlog
from pydantic_core import to_json
from tenacity import RetryCallState, Retrying, sleep_using_event, wait_exponential
lazy import httpx

from ...schemas.errors import FewfixError
from ...streams.monitoring.problems import ProblemReporter
from ..settings import GatewaySettings

MAX_EVENTS_PER_POST = 100
SIGNATURE_HEADER = "X-Fewfix-Signature"

_TIMEOUT_SECONDS = 10
_BACKOFF = wait_exponential(multiplier=0.5, max=60)

log = structlog.get_logger("fewfix.bridge")
# The path of a URL may be a secret. httpx logs each URL at INFO, and httpcore logs responses, which may echo it.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


class WebhookSender:
    """Logs and problem reports name the host of the URL, never its path or query."""

    def __init__(self, settings: GatewaySettings, stop_event: Event, problem_reporter: ProblemReporter) -> None:
        if settings.webhook_secret is None:
            raise FewfixError("--webhook needs FEWFIX_WEBHOOK_SECRET, the HMAC key that signs its requests")
        self._url, self._stop_event, self._problem_reporter = settings.webhook_url or "", stop_event, problem_reporter
        self._signing_key = settings.webhook_secret.get_secret_value().encode(errors="surrogateescape")
        self._host = urlsplit(self._url).netloc
        self._tls_context = ssl.create_default_context()  # the system's trust store, not httpx's bundled one
        self.failure_count, self.failing_topics = 0, set[str]()

    def send_events(self, topic: str, events: list[Any]) -> bool:
        """POST `events` until the status is 2xx, retrying after any error. Return False if the bridge stops first."""

        def report_failure(retry_state: RetryCallState) -> None:
            error = retry_state.outcome and retry_state.outcome.exception()
            # The text of a protocol error quotes the response, which may echo the URL.
            cause = type(error).__name__ if isinstance(error, httpx.ProtocolError) else str(error)
            log.warning("webhook request failed", host=self._host, cause=cause, retry_in=retry_state.upcoming_sleep)
            self.failure_count += 1
            self.failing_topics.add(topic)
            self._problem_reporter.set_problem(
                f"webhook {topic}", f"the webhook at {self._host} fails for {topic}: {cause}"
            )

        retry_policy = Retrying(wait=_BACKOFF, sleep=sleep_using_event(self._stop_event), before_sleep=report_failure)
        is_delivered = retry_policy(self._post_body, to_json({"topic": topic, "events": events}))
        self.failing_topics.discard(topic)
        self._problem_reporter.clear_problem(f"webhook {topic}")
        return is_delivered

    def _post_body(self, body: bytes) -> bool:
        """Send one request, unless the bridge is stopping. The response body is never read, and no cookie is kept."""
        if self._stop_event.is_set():
            return False
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "fewfix",
            SIGNATURE_HEADER: hmac.new(self._signing_key, body, "sha256").hexdigest(),
        }
        hooks = {"response": [_require_success]}
        with (
            httpx.Client(verify=self._tls_context, timeout=_TIMEOUT_SECONDS, event_hooks=hooks) as client,
            client.stream("POST", self._url, content=body, headers=headers),
        ):
            return True


def _require_success(response: httpx.Response) -> None:
    """Raise for a redirect too: following it would turn the POST into a GET, whose success would lose the events."""
    if not response.is_success:
        raise httpx.HTTPError(f"status {response.status_code}")  # `raise_for_status` would quote the URL
