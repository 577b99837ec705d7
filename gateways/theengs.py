"""Adapter for the MQTT messages of OpenMQTTGateway and Theengs Gateway."""

from ..schemas.frames import DEFAULT_SITE, Frame, Name
from ..schemas.serialization.encoding import decode_record
from .beacons import Beacon
from .payloads import Payload, validate_payload
from .secret_redaction import redact_identity_keys
from .sightings import Sighting, parse_address

SIGHTING_TOPIC_FILTER = "home/+/BTtoMQTT/+"
STATUS_TOPIC_FILTER = "home/+/LWT"
DEFAULT_GATEWAY = "TheengsGateway"
DEFAULT_TOPIC = f"home/{DEFAULT_GATEWAY}/BTtoMQTT"


class _Report(Payload):
    id: Name
    rssi: float | None = None


def frames(topic: str, payload: bytes, site: str = DEFAULT_SITE, ts: float | None = None) -> list[Frame]:
    """Parse a message on `home/GATEWAY/BTtoMQTT/ADDRESS` into one sighting, or none if `payload` has no RSSI.

    The payload has no timestamp, so `ts` is its arrival time.
    """
    return [sighting.frame for sighting in parse_sightings(topic, payload, site, ts)]


def parse_sightings(topic: str, payload: bytes, site: str, ts: float | None) -> list[Sighting]:
    topic_levels = topic.split("/")
    if len(topic_levels) != 4 or topic_levels[3] == "undecoded":
        return []
    report = validate_payload(_Report, content := decode_record(payload))
    if report.rssi is None:
        return []
    address = parse_address(report.id)
    if content.keys() >= {"uuid", "major", "minor"}:
        device = validate_payload(Beacon, content).format_id()
    else:
        device = address or redact_identity_keys(report.id)
    fields = {"site": site, "device": device, "ts": ts, "partial": True, "rssi": {topic_levels[1]: report.rssi}}
    return [Sighting(validate_payload(Frame, fields), address)]
