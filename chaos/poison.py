"""Malformed and oversized records, sent to a worker with a memory limit: `python -m chaos.poison [RECORDS]`."""

import sys
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

from .checker import check_poison_records_rejected
from .cluster import CheckError, Cluster, Process, run_cluster
from .history import History, StoredRecord, read_topic
from .malformed_records import LARGE_GENERATORS, SMALL_GENERATORS, create_compression_bomb
from .traffic import ROOMS, Gateway

MEMORY_LIMIT_MEGABYTES = 1000

_LARGE_RECORD_INTERVAL = 500
_BOMB_MEGABYTES = {"gzip": (15, 600), "zstd": (15, 15, 15, 600), "lz4": (15, 200), "snappy": (15,)}
"""Decompressed megabytes by codec. Each compresses to less than the broker's limit of 1 MB."""


def send_malformed_records(cluster: Cluster, record_count: int) -> list[StoredRecord]:
    gateway, small, large = Gateway(cluster), cycle(SMALL_GENERATORS.values()), cycle(LARGE_GENERATORS.values())
    for number in range(0, record_count, 2):
        generate = next(large if number % _LARGE_RECORD_INTERVAL == 0 else small)
        for topic in islice((cluster.topics.scans, cluster.topics.shots), record_count - number):
            gateway.send_poison(topic, generate(gateway.random))
    gateway.flush_records()
    return gateway.poison


def send_compression_bombs(cluster: Cluster, codec: str, sizes: tuple[int, ...]) -> list[StoredRecord]:
    gateway = Gateway(cluster, options={"compression.type": codec, "message.max.bytes": 10**9, "batch.size": 10**6})
    for megabytes in sizes:
        for topic in (cluster.topics.scans, cluster.topics.shots):
            gateway.send_poison(topic, create_compression_bomb(megabytes))
            gateway.flush_records()
    return gateway.poison


def check_poison_handling(cluster: Cluster, poison: list[StoredRecord]) -> list[StoredRecord]:
    """Check that each of `poison` has a reject, and that the worker still trains and locates. Return the rejects."""
    gateway, brokers = Gateway(cluster), cluster.settings.brokers
    gateway.teach_labels(*ROOMS)
    gateway.flush_records()
    cluster.wait_until_committed(600)
    gateway.send_frames(gateway.create_frame("cart", ROOMS[1]))
    gateway.flush_records()
    cluster.wait_until_committed()
    rejects = [r._replace(content=r.content | {"original": ""}) for r in read_topic(brokers, cluster.topics.rejects)]
    if violations := list(check_poison_records_rejected(History(poison=poison, rejects=rejects))):
        raise CheckError(f"{len(violations):,} records have no reject: {violations[0]}")
    if [event.content["label"] for event in read_topic(brokers, cluster.topics.locations)] != [ROOMS[1]]:
        raise CheckError("expected exactly one location event, for the one valid frame")
    return rejects


def _read_peak_megabytes(worker: Process) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{worker.child.pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def main() -> None:
    with run_cluster() as (cluster, _):
        worker = cluster.start_process("worker", memory_limit_megabytes=MEMORY_LIMIT_MEGABYTES)
        cluster.wait_until_ready()
        poison = [
            record
            for codec, sizes in _BOMB_MEGABYTES.items()
            for record in send_compression_bombs(cluster, codec, sizes)
        ]
        poison += send_malformed_records(cluster, (int(sys.argv[1]) if sys.argv[1:] else 100_000) - len(poison))
        rejects = check_poison_handling(cluster, poison)
        topics = Counter(record.topic for record in poison)
        print(f"{len(poison):,} records, {dict(topics)}, produced {len(rejects):,} rejects")
        print(f"Peak resident memory: {_read_peak_megabytes(worker):.0f} MB; limit: {MEMORY_LIMIT_MEGABYTES} MB")


if __name__ == "__main__":
    main()
