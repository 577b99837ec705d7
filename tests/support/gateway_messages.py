"""MQTT messages and request bodies in the formats of third-party gateways."""

import json

from pyaes import AES

BEACON_UUID = "a1a1a1a1-b2b2-c3c3-d4d4-e5e5e5e5e5e5"
BEACON_ID = f"iBeacon:{BEACON_UUID}-40000-7"


def build_espresense_message(device_id, address, node="hall", rssi=-60):
    report = {"mac": address.replace(":", ""), "id": device_id, "rssi@1m": -65, "rssi": rssi, "distance": 1.2}
    return f"espresense/devices/{device_id}/{node}", json.dumps(report)


def build_theengs_message(address, gateway="hall", rssi=-60, major=None):
    """With `major`, the message is the decoded advertisement of an iBeacon with minor 7."""
    report = {"id": address.upper(), "rssi": rssi}
    if major is not None:
        report |= {"model_id": "IBEACON", "uuid": BEACON_UUID.replace("-", ""), "major": major, "minor": 7}
    return f"home/{gateway}/BTtoMQTT/{report['id'].replace(':', '')}", json.dumps(report)


def build_meraki_beacon_post(address, *beacons):
    latest_record = {"nearestApMac": "0a:00:00:00:0a:01", "nearestApRssi": -55}
    observation = {"clientMac": address, "locations": [], "bleBeacons": beacons, "latestRecord": latest_record}
    body = {"version": "3.0", "secret": "change-me", "type": "Bluetooth", "data": {"observations": [observation]}}
    return json.loads(json.dumps(body))


def generate_private_address(key, number):
    """Return the resolvable private address of the hexadecimal `key` whose 22 random bits are `number`."""
    random_part = (0x400000 | number).to_bytes(3)
    return (random_part + bytes(AES(bytes.fromhex(key)).encrypt(bytes(13) + random_part)[-3:])).hex(":")
