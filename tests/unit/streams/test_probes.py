"""The liveness and readiness checks."""

from aiokafka import TopicPartition

from fewfix.schemas.settings import Settings
from fewfix.streams.monitoring.probes import Probes
from fewfix.streams.runtime.worker_metrics import WorkerMetrics


def get_failures(probes):
    return probes.get_liveness_failure(), probes.get_readiness_failure()


def test_liveness_passes_during_a_slow_start_and_an_outage_and_fails_on_a_stall(clock):
    probes = Probes()
    probes.record_kafka_status(True)
    clock.now += 300
    assert get_failures(probes) == (None, "starting")
    probes.get_unready_reason = lambda: None
    probes.record_progress()
    for _ in range(3600):
        clock.now += 1
        probes.record_kafka_status(False)
        assert get_failures(probes) == (None, "Kafka does not respond")
    probes.record_kafka_status(True)
    clock.now += 119
    assert get_failures(probes) == (None, None)
    clock.now += 2
    assert get_failures(probes) == ("no progress for 120 s, though Kafka answers",) * 2


def test_one_stalled_partition_with_lag_fails_liveness(clock):
    probes, stalled_partition, active_partition = Probes(), TopicPartition("scans", 0), TopicPartition("scans", 1)
    metrics, partitions = WorkerMetrics(Settings(), probes, dict), [stalled_partition, active_partition]
    for second in range(200):
        metrics.record_fetch(
            partitions, dict.fromkeys(partitions, 7), partitions if second % 2 else [stalled_partition]
        )
        assert (probes.get_liveness_failure() is None) == (second <= 120)
        clock.now += 1
    metrics.record_fetch(partitions, {stalled_partition: 6, active_partition: 7}, stalled_partitions=[])
    assert probes.get_liveness_failure() is None
