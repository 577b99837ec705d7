"""Device erasure (`fewfix forget`): workers delete its state, event consumers drop it, and retention does the rest."""

# pyright: reportPrivateImportUsage=false

import math
import time
from collections.abc import Iterable
from contextlib import closing, suppress

from confluent_kafka.admin import AdminClient

from ...schemas.errors import FewfixError
from ...schemas.events import ZoneEvent
from ...schemas.frames import Forget
from ...schemas.registry import decode_device_key, encode_device_key
from ...schemas.reports import Remains
from ...schemas.serialization.encoding import decode_record
from ...schemas.serialization.record_items import decode_items
from ...schemas.settings import Settings
from ...schemas.topics import get_partition
from ..kafka.admin import check_group_access, fetch_cluster_metadata, fetch_topic_configs, is_mock_cluster
from ..kafka.client_config import build_librdkafka_config
from ..kafka.group_offsets import GroupOffsets
from ..kafka.polling import poll_until
from ..kafka.producer import BlockingProducer
from ..kafka.reader import Subscription
from ..kafka.topic_specs import ConfigValue, parse_limit
from .control_log import ControlLog, DeviceKeyCheck
from .erasure_notices import ErasureNotice

_DEFAULT_SEGMENT_MS = ConfigValue(str(7 * 24 * 3_600_000), is_topic_override=False)  # managed Kafka may hide its value


def erase_device(
    settings: Settings, device: str, site: str | None, producer: BlockingProducer, timeout_seconds: float
) -> Remains:
    """Erase `device`, a name as it appears in Kafka (a pseudonym with a device key), at `site` or at all sites."""
    topics, deadline = settings.topics, time.monotonic() + timeout_seconds
    with closing(DeviceKeyCheck(settings)) as key_check:
        if key_check.is_different:  # `device` would be the wrong pseudonym
            raise FewfixError("nothing is forgotten: FEWFIX_DEVICE_KEY is not set as it is for the workers")
    check_group_access(settings)
    with closing(GroupOffsets(settings)) as group:

        def wait_for_commit(topic: str, partitions: Iterable[int]) -> None:
            end_offsets = group.query_end_offsets([(topic, partition) for partition in partitions])
            if not poll_until(lambda: not group.query_uncommitted(end_offsets), deadline - time.monotonic(), 0.2):
                raise FewfixError(f"the device is not yet forgotten after {timeout_seconds:g} s: is a worker running?")

        partition = get_partition(device, group.partition_count)
        wait_for_commit(topics.scans, range(group.partition_count))  # a pending frame would recreate the state
        wait_for_commit(topics.forwarded, [partition])
        sites = [name for name in _list_sites_with_state(settings, device, partition) if site in (None, name)]
        reported_sites = _list_sites_with_record(settings, topics.transitions, device, site, producer)
        for name in sorted({*sites, *reported_sites}):
            request = Forget(site=name, device=device)
            producer.produce_and_flush(topics.scans, request.model_dump_json(), partition=partition)
        wait_for_commit(topics.scans, [partition])
        wait_for_commit(topics.filtered, [partition])
        event_partitions = [(topics.locations, partition), (topics.zones, partition)]
        if reported_sites:  # the alert agent resolves the device's alerts
            wait_for_commit(topics.transitions, [0])
        has_alerts_topic = topics.alerts in producer.visible_topics
        event_end_offsets = group.query_end_offsets(event_partitions + [(topics.alerts, 0)] * has_alerts_topic)
    enrolled_sites = _list_sites_with_record(settings, topics.registry, device, site, producer)
    for name in enrolled_sites:
        producer.produce_and_flush(topics.registry, None, key=encode_device_key(name, device), partition=0)
    aliases = ControlLog(settings).read_state().list_aliases(device, site)
    for alias in aliases:
        producer.produce_and_flush(topics.control, None, key=alias.to_record()[0], partition=0)
    notice = ErasureNotice(
        site=site,
        device=device,
        seen_at=[site] if site else _list_sites_with_zone_events(settings, device, partition),
        locations=event_end_offsets[topics.locations, partition],
        zones=event_end_offsets[topics.zones, partition],
        alerts=event_end_offsets.get((topics.alerts, 0), 0),
    )
    producer.produce_and_flush(topics.erasures, notice.model_dump_json(), partition=0)
    extra_topics = [topics.control] * bool(aliases) + [topics.registry] * bool(enrolled_sites)
    if event_end_offsets.get((topics.alerts, 0)) or reported_sites:
        extra_topics += [topics.transitions, topics.alerts]
    return Remains(device=device, sites=sites, until=_compute_retention_deadlines(settings, device, extra_topics))


def _list_sites_with_record(
    settings: Settings, topic: str, device: str, site: str | None, producer: BlockingProducer
) -> list[str]:
    """Return the sites, of all or only `site`, for which the compacted `topic` has a value for `device`."""
    if topic not in producer.visible_topics:
        return []
    has_value_by_key: dict[tuple[str, str], bool] = {}
    with Subscription(settings, topic, bytes, from_start=True) as subscription:
        for record in subscription.read_to_end():
            if device.encode() in (record.key() or b""):
                with suppress(ValueError):
                    has_value_by_key[decode_device_key(record.key())] = record.value() is not None
    keys = [key for key, has_value in has_value_by_key.items() if has_value]
    return [key_site for key_site, key_device in keys if key_device == device and site in (None, key_site)]


def _list_sites_with_state(settings: Settings, device: str, partition: int) -> list[str]:
    with Subscription(settings, settings.topics.changelogs, bytes, from_start=True, partition=partition) as changelogs:
        has_state_by_key = {
            (record.topic(), key): record.value() is not None
            for record in changelogs.read_to_end()
            if device.encode() in (key := record.key() or b"")
        }
    device_keys = [decode_record(key) for (_, key), has_state in has_state_by_key.items() if has_state]
    return sorted({key[0] for key in device_keys if key[1] == device})


def _list_sites_with_zone_events(settings: Settings, device: str, partition: int) -> list[str]:
    sites, key = set[str](), device.encode()
    with Subscription(settings, settings.topics.zones, bytes, from_start=True, partition=partition) as zones:
        for record in zones.read_to_end():
            if record.key() == key:
                with suppress(ValueError):
                    sites.add(ZoneEvent.model_validate(decode_record(record.value())).site)
    return sorted(sites)


def _compute_retention_deadlines(settings: Settings, device: str, extra_topics: list[str]) -> dict[str, float | None]:
    """Return, by topic, the Unix time until which it may still contain `device`. None means indefinitely."""
    topics, admin = settings.topics, AdminClient(build_librdkafka_config(settings))
    if is_mock_cluster(fetch_cluster_metadata(admin, settings)):
        return {}
    names = [topics.scans, topics.forwarded, topics.filtered, topics.locations, topics.zones, topics.rejects]
    names += [*topics.changelogs, topics.discovery, topics.erasures]
    names += extra_topics + [topics.control, topics.shots] * _is_in_shots_topic(settings, device)
    deadlines = {}
    for name, config in fetch_topic_configs(admin, dict.fromkeys(names)).items():
        segment_ms = parse_limit(config.get("segment.ms", _DEFAULT_SEGMENT_MS).value)
        max_age_ms = parse_limit(config["retention.ms"].value) + segment_ms
        # Compaction removes a registry entry only after a later write has closed the segment of its tombstone.
        is_finite = "delete" in config["cleanup.policy"].value and max_age_ms < math.inf
        deadlines[name] = round(time.time() + max_age_ms / 1000) if is_finite else None
    return deadlines


def _is_in_shots_topic(settings: Settings, device: str) -> bool:
    """Return whether a rule contains `device`, or a shot or recording that bypassed the client and the API does."""
    with Subscription(settings, settings.topics.shots, bytes, from_start=True) as shots:
        for record in shots.read_to_end():
            with suppress(ValueError):
                items = [item for _, item in decode_items(record.value()) if isinstance(item, dict)]
                rules = [rule for item in items if isinstance(item.get("rules"), list) for rule in item["rules"]]
                device_names = {str(item.get("device", "")) for item in items + rules if isinstance(item, dict)}
                if device in map(settings.device_id, device_names):
                    return True
    return False
