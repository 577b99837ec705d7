"""A materialized view of the alerts that are firing."""

from collections.abc import Callable

from ...schemas.events import Alert

_MAX_OPEN_ALERTS = 100_000


class AlertView:
    def __init__(self) -> None:
        self._alert_by_id: dict[str, Alert] = {}  # oldest first

    def apply_alert(self, alert: Alert) -> None:
        if alert.state == "resolved":
            self._alert_by_id.pop(alert.id, None)
            return
        self._alert_by_id[alert.id] = alert
        if len(self._alert_by_id) > _MAX_OPEN_ALERTS:
            del self._alert_by_id[next(iter(self._alert_by_id))]

    def list_open_alerts(self, site: str) -> list[Alert]:
        """Return the firing alerts of `site`, newest first."""
        return [alert for alert in reversed(self._alert_by_id.values()) if alert.site == site]

    def erase_devices(self, is_erased: Callable[[str, str], bool]) -> None:
        """Delete the alerts for which `is_erased(site, device)` is true."""
        for alert in list(self._alert_by_id.values()):
            if alert.device is not None and is_erased(alert.site, alert.device):
                del self._alert_by_id[alert.id]
