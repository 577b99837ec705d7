"""The Python client: publishes frames, shots and corrections, and subscribes to events. It loads no Faust or torch."""

from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from secrets import token_hex
from time import monotonic
from typing import Self

from ...schemas.corrections import Configure, Correction, Record, Stop, Undo
from ...schemas.distribution import require_full_distribution
from ...schemas.errors import FewfixError, format_error
from ...schemas.events import Alert, Location, Reject, ZoneEvent
from ...schemas.frames import DEFAULT_SITE, Forget, Frame, Heartbeat, Shot
from ...schemas.plans import Plan, RemovePlan, validate_image
from ...schemas.registry import RegisteredDevice, encode_device_key
from ...schemas.reports import Receipt, Refused, Remains
from ...schemas.serialization.chunks import split_into_chunks
from ...schemas.serialization.correction_records import encode_correction
from ...schemas.serialization.encoding import decode_record
from ...schemas.serialization.shot_records import encode_shot_records
from ...schemas.settings import Settings
from ...schemas.sources import RSSI, Source
from ...schemas.spelling import KeepSpellings
from ..kafka.producer import BlockingProducer
from ..kafka.reader import Subscription
from .control_log import ControlLog, DeviceKeyCheck
from .device_erasure import erase_device
from .erasure_notices import ErasureIndex
lazy from .site_queries import Sites  # imports numba, which a gateway does not need


class Client:
    """Connects to `brokers`, or as the `FEWFIX_*` variables specify. Failures raise `FewfixError`.

    The teaching methods wait up to `wait` seconds for the trainer's receipt, and raise `Refused` if it rejects any
    item. With `wait=None` they return an empty receipt as soon as Kafka has acknowledged all records.
    """

    def __init__(self, brokers: str | None = None, *, settings: Settings | None = None) -> None:
        settings = settings or Settings.from_environment()
        self.settings = settings.copy_with(brokers=brokers or settings.brokers)
        self._topics = self.settings.topics
        self._producer = BlockingProducer(self.settings, self._topics.scans)
        self._control_log, self._has_checked_key = ControlLog(self.settings), False

    def send(self, frame: Frame) -> None:
        """Queue `frame`, which is sent within milliseconds. `flush` waits for Kafka's acknowledgement."""
        if not self._has_checked_key:
            self.check_device_key()
        frame = self.settings.pseudonymize_message(frame)
        self._producer.produce_record(self._topics.scans, frame.model_dump_json(exclude_unset=True), key=frame.device)

    def check_device_key(self) -> None:
        """Raise `FewfixError` if the workers hash device names with a key that this client does not have.

        The methods that take a device name call this first. It is skipped if this user may not read the control topic.
        """
        if self._topics.control in self._producer.visible_topics:
            with closing(DeviceKeyCheck(self.settings)) as key_check:
                key_check.require_same_key()
        self._has_checked_key = True

    def heartbeat(self, site: str = DEFAULT_SITE) -> None:
        """Queue a heartbeat for `site`, so that its last present device can time out as away too."""
        self._producer.produce_record(self._topics.scans, Heartbeat(site=site).model_dump_json())

    def teach(self, shots: Iterable[Shot], *, wait: float | None = 60.0) -> Receipt:
        """Publish `shots`. Those without a `batch` share one new batch id."""
        batch_field = {"batch": token_hex(8)}
        shots = (shot if shot.batch else shot.model_copy(update=batch_field) for shot in shots)
        return self._publish_records(encode_shot_records(shots), wait)

    def correct(self, correction: Correction, *, wait: float | None = 60.0) -> Receipt:
        """Publish `correction`, a message of `fewfix.schemas.corrections`."""
        has_device_rule = isinstance(correction, Configure) and any(rule.device for rule in correction.rules)
        if (has_device_rule or isinstance(correction, Record | Stop)) and not self._has_checked_key:
            self.check_device_key()
        correction, alias = self._control_log.replace_device(correction)
        if alias is not None:
            key, value = alias.to_record()
            self._producer.produce_and_flush(self._topics.control, value, key=key, partition=0)
        return self._publish_records(encode_correction(correction), wait)

    def enroll_devices(self, devices: Iterable[RegisteredDevice]) -> None:
        """Add `devices` to the registry, or replace their entries. Return once Kafka has stored them."""
        if not self._has_checked_key:
            self.check_device_key()
        for entry in map(self.settings.pseudonymize_message, devices):
            key = encode_device_key(entry.site, entry.device)
            self._producer.produce_record(self._topics.registry, entry.model_dump_json(), key=key, partition=0)
        self.flush()

    def unenroll_device(self, device: str, site: str = DEFAULT_SITE) -> None:
        """Remove `device` from the registry. Its history is retained."""
        if not self._has_checked_key:
            self.check_device_key()
        key = encode_device_key(site, self.settings.device_id(device))
        self._producer.produce_and_flush(self._topics.registry, None, key=key, partition=0)

    def undo(self, site: str = DEFAULT_SITE, batch: str | None = None, *, wait: float | None = 60.0) -> Receipt:
        """Revert the batch or change with the id `batch`; by default the newest of either kind."""
        return self.correct(Undo(site=site, change=batch or self.sites.find_newest_change(site)), wait=wait)

    def keep_spellings(self, site: str, names: list[str]) -> None:
        """Keep the labels and zones in `names` distinct in later shots, even if only case or Unicode form differs."""
        self._publish_records([KeepSpellings(site=site, names=names).model_dump_json().encode()], wait=None)

    def upload_encoder(
        self, site: str, release: bytes, *, source: Source = RSSI, learned: int = 0, wait: float | None = 60.0
    ) -> Receipt:
        """Make `site` use the encoder in `release`, a fitted or meta-trained model, for its shots of `source`.

        `learned` is the model version whose shots it was trained on, if any. Retracting one of those deactivates it.
        """
        chunks = split_into_chunks("encoder", site, release, learned, source)
        return self._publish_records((chunk.to_bytes() for chunk in chunks), wait)

    def upload_plan(self, plan: Plan, *, wait: float | None = 60.0) -> Receipt:
        """Store or replace the plan of a floor. The shots are unaffected."""
        try:
            validate_image(plan.picture, decode_pixels=True)
        except ValueError as error:
            raise FewfixError(str(error)) from None
        return self._publish_records(plan.to_records(), wait)

    def remove_plan(self, site: str = DEFAULT_SITE, floor: str | None = None, *, wait: float | None = 60.0) -> Receipt:
        """Delete the plan of `floor`."""
        return self._publish_records([RemovePlan(site=site, floor=floor).model_dump_json().encode()], wait)

    def forget(self, device: str, site: str | None = None, *, wait: float = 60.0) -> Remains:
        """Erase the state of `device` at `site`, or at all sites. Once that is done, return what Kafka retains."""
        try:
            request = Forget(site=DEFAULT_SITE if site is None else site, device=device)
        except ValueError as error:
            raise FewfixError(format_error(error)) from None
        self.flush()
        return erase_device(self.settings, self.settings.device_id(request.device), site, self._producer, wait)

    @cached_property
    def sites(self) -> Sites:
        """Queries for each site's shots, batches, labels, floor plans, configuration, registry and health."""
        require_full_distribution("Client.sites")
        return Sites(self.settings, self._control_log)

    def events(self, *, from_start: bool = False) -> Subscription[Location]:
        """Subscribe to the location events, from now or from the oldest retained one."""
        return self._subscribe_to_events(self._topics.locations, Location, from_start)

    def zones(self, *, from_start: bool = False) -> Subscription[ZoneEvent]:
        """Subscribe to the zone events."""
        return self._subscribe_to_events(self._topics.zones, ZoneEvent, from_start)

    def alerts(self, *, from_start: bool = False) -> Subscription[Alert]:
        """Subscribe to the alerts."""
        return self._subscribe_to_events(self._topics.alerts, Alert, from_start)

    def rejects(self, *, from_start: bool = False) -> Subscription[Reject]:
        """Subscribe to the rejected input records."""
        return Subscription(self.settings, self._topics.rejects, Reject.model_validate_json, from_start)

    def flush(self) -> None:
        """Wait until Kafka has acknowledged all queued frames."""
        self._producer.flush_records()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        if exception_type is None:
            self.flush()
        else:
            self._producer.flush_best_effort(1.0)

    def _subscribe_to_events[Event: (Location, ZoneEvent, Alert)](
        self, topic: str, event_type: type[Event], from_start: bool
    ) -> Subscription[Event]:
        """Subscribe to `topic`. A replay omits the events of erased devices, if this user may read the notices."""

        def parse_event(value: bytes) -> Event:
            return event_type.model_validate(decode_record(value))

        if not from_start or self._topics.erasures not in self._producer.visible_topics:
            return Subscription(self.settings, topic, parse_event, from_start)
        with closing(ErasureIndex(self.settings)) as erasures:
            return Subscription(self.settings, topic, parse_event, from_start, is_excluded=erasures.is_erased)

    def _publish_records(self, values: Iterable[bytes], wait: float | None) -> Receipt:
        """Append `values` to the shots topic, and return the sum of their receipts."""
        pending_offsets, total_receipt = set[int | None](), Receipt()
        with Subscription(self.settings, self._topics.receipts, Receipt.model_validate_json, False) as receipts:
            for value in values:
                self._producer.produce_record(
                    self._topics.shots, value, lambda record: pending_offsets.add(record.offset()), partition=0
                )
            self.flush()
            deadline = monotonic() + (wait or 0)
            while pending_offsets and wait is not None:
                if monotonic() > deadline:
                    raise FewfixError(
                        f"Kafka has stored all records, but no receipt arrived in {wait:g} s: is a worker running?"
                    )
                for receipt in receipts.poll(0.2):
                    if receipt.offset in pending_offsets:
                        pending_offsets.remove(receipt.offset)
                        total_receipt += receipt
        if total_receipt.refused:
            raise Refused(total_receipt)
        return total_receipt
