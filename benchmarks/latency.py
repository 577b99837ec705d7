"""The end-to-end latency from a frame to its event, nearly idle and at half of a worker's maximum throughput.

The history writer stores the events meanwhile.
"""

import gc
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import msgspec
import numpy as np
from confluent_kafka import Consumer

from fewfix.cli.commands.serve import start_history_writer, start_worker
from fewfix.schemas.settings import Settings
from fewfix.streams.kafka.reader import query_topic_end_offsets

from . import backlog, job

DEVICE_COUNT, RUN_COUNT, RUN_SECONDS = 10_000, 3, 20
IDLE_RATE = 10
"""Frames per second."""


class EventTimestamp(msgspec.Struct):
    ts: float


def measure_latencies(settings: Settings, scans: Iterator[tuple[str, str]], rate: int) -> list[float]:
    """Send `scans` at `rate` frames per second with the send time as `ts`, and return the latencies in seconds."""
    producer, topic, latency_seconds = job.create_producer(settings), settings.topics.scans, []

    def send_frames() -> None:
        start_time = time.perf_counter()
        for index, (device, scan) in enumerate(islice(scans, rate * RUN_SECONDS)):
            if (wait_seconds := start_time + index / rate - time.perf_counter()) > 0.004:
                producer.poll(0)
                time.sleep(wait_seconds)
            key, value = job.format_record(device, time.time(), scan)
            producer.produce(topic, value, key)
        if time.perf_counter() - start_time > 1.05 * RUN_SECONDS:
            sys.exit(f"this machine cannot send {rate:,} frames a second")
        producer.flush()

    decode_event = msgspec.json.Decoder(EventTimestamp).decode
    consumer_config = {"bootstrap.servers": settings.brokers, "group.id": "latency", "fetch.wait.max.ms": 50}
    with closing(Consumer(consumer_config)) as consumer, ThreadPoolExecutor() as pool:
        consumer.assign(query_topic_end_offsets(settings, settings.topics.locations))
        producer.produce(topic, *reversed(job.format_record("warm-up", time.time(), next(scans)[1])))
        if not consumer.poll(30):  # the first record of a new librdkafka client may wait for a timer of one second
            sys.exit("the worker does not respond")
        sender = pool.submit(send_frames)
        while len(latency_seconds) < rate * RUN_SECONDS:
            if first_record := consumer.poll(1):
                records, now = [first_record, *consumer.consume(10_000, 0)], time.time()
                latency_seconds += [now - decode_event(record.value()).ts for record in records]
            elif sender.done():
                sender.result()
    return latency_seconds


def main() -> None:
    site, is_target_missed = job.SimulatedSite(), False
    gc.freeze()
    with job.run_kafka() as (settings, directory):
        max_rate = backlog.compute_median_cost(
            [backlog.measure_workers(settings, site, DEVICE_COUNT, 1_500_000) for _ in range(RUN_COUNT)]
        ).frames_per_second
        print(f"Latency: one worker with a top rate of {max_rate:,.0f} frames/s; medians of {RUN_COUNT} runs")
        site.deploy_model(settings)
        with start_worker(settings, settings.brokers), start_history_writer(settings, settings.brokers, directory):
            for rate, device_count, max_p99_ms in (
                (IDLE_RATE, IDLE_RATE, 50),
                (round(max_rate / 2), DEVICE_COUNT, 100),
            ):
                scans = site.generate_scans(device_count)
                runs = [
                    np.percentile(measure_latencies(settings, scans, rate), [50, 99]) * 1e3 for _ in range(RUN_COUNT)
                ]
                (median, p99), p99_text = np.median(runs, axis=0), ", ".join(f"{run[1]:.0f}" for run in runs)
                print(
                    f"  {rate:6,} frames/s: median {median:4.0f} ms, p99 {p99:4.0f} ms "
                    f"({p99_text}; at most {max_p99_ms})"
                )
                is_target_missed |= bool(p99 > max_p99_ms)
    sys.exit(is_target_missed)


if __name__ == "__main__":
    main()
