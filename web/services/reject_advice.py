"""Advice on how to correct a rejected input."""

import re

from ...schemas.events import Reject
from ...schemas.topics import Topics

_ADVICE_BY_CODE = {
    "undecodable": "Send JSON in UTF-8, or msgpack. Check that nothing else publishes to this source.",
    "too_large": "Send fewer or smaller items in one message.",
}
_ADVICE_BY_FIELD = {
    "device": "Set `device` to the name or address of the device to locate.",
    "rssi": 'Send `rssi` as levels in dBm by anchor, such as {"ap-1": -60}.',
    "csi": "Send `csi` in the same shape as the shots of its receiver.",
    "ts": "Send `ts` as Unix time or ISO 8601, or omit it.",
}


def get_reject_advice(reject: Reject, topics: Topics) -> str:
    if advice := _ADVICE_BY_CODE.get(reject.code):
        return advice
    if reject.topic == topics.shots:
        return "Correct the shot or the correction, and teach it again."
    if reject.topic == "http:/meraki":
        return "Check that the Meraki receiver is set to version 3 of the Scanning API."
    if reject.topic in ("http:/data", "http:/passive") or reject.topic.startswith(("mqtt:espresense/", "mqtt:home/")):
        return "Check the firmware and the settings of this gateway, and that nothing else publishes to this source."
    field = re.split(r"\W", reject.reason, maxsplit=1)[0]
    return _ADVICE_BY_FIELD.get(field, "Correct the sender: `fewfix schema` prints the expected fields.")
