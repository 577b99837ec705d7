"""The checks and control records of a starting worker, before it consumes any record."""

from contextlib import closing

from ..schemas.control_messages import DeviceKeyFingerprint
from ..schemas.errors import FewfixError
from ..schemas.frames import ReadDegrees
from ..schemas.settings import Settings
from ..schemas.spelling import FoldSpellings
from .client.control_log import DeviceKeyCheck
from .kafka.producer import BlockingProducer
from .kafka.reader import Subscription

_MARKERS = FoldSpellings(), ReadDegrees()


def announce_worker(settings: Settings) -> None:
    """Publish the device key fingerprint, and append to the shots topic each of `_MARKERS` that it lacks.

    Raise `FewfixError` if the other workers hash device names and `settings` has no device key.
    """
    if not settings.remove_device_key:
        with closing(DeviceKeyCheck(settings)) as key_check:
            try:
                key_check.require_any_key()
            except FewfixError as error:
                raise FewfixError(f"{error}, or disable hashing with FEWFIX_REMOVE_DEVICE_KEY=true") from None
    producer, topics = BlockingProducer(settings), settings.topics
    key, value = DeviceKeyFingerprint(key_check=settings.device_key_fingerprint).to_record()
    producer.produce_record(topics.control, value, key=key, partition=0)
    with Subscription(settings, topics.shots, bytes, from_start=True, partition=0) as shots:
        marker_by_key = {marker.op.encode(): marker for marker in _MARKERS}
        for record in shots.read_to_end():
            marker_by_key.pop(record.key() or b"", None)
            if not marker_by_key:
                break
    for key, marker in marker_by_key.items():
        producer.produce_record(topics.shots, marker.model_dump_json(), key=key, partition=0)
    producer.flush_records()
