"""Structured logging to standard error, for fewfix and its libraries."""

import logging
import sys

import structlog

from .service import Settings

_MIN_REPEAT_INTERVAL_SECONDS = 30


class _RateLimitFilter(logging.Filter):
    """Rate-limits aiokafka's log per call site: during a broker outage it logs dozens of retries per second."""

    def __init__(self) -> None:
        self._last_time_by_call_site: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith("aiokafka"):
            return True
        call_site = record.pathname, record.lineno
        if record.created - self._last_time_by_call_site.get(call_site, 0) < _MIN_REPEAT_INTERVAL_SECONDS:
            return False
        self._last_time_by_call_site[call_site] = record.created
        # A new cluster returns this error until it has created its offsets topic.
        return "GroupCoordinatorNotAvailable" not in record.getMessage()


def configure_logging(settings: Settings) -> None:
    metadata_processors = [structlog.stdlib.add_log_level, structlog.processors.TimeStamper(fmt="iso")]
    if settings.log_format == "json":
        renderers = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # The plain formatter omits local variables, which contain people's locations.
        format_traceback = structlog.dev.plain_traceback
        renderers = [structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=format_traceback)]
    formatter = structlog.stdlib.ProcessorFormatter
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *metadata_processors, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        formatter(foreign_pre_chain=metadata_processors, processors=[formatter.remove_processors_meta, *renderers])
    )
    handler.addFilter(_RateLimitFilter())
    library_level = logging.INFO if settings.log_level == "debug" else logging.ERROR
    logging.basicConfig(handlers=[handler], level=library_level, force=True)
    logging.getLogger("fewfix").setLevel(settings.log_level.upper())
