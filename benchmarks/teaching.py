"""The delay from a shot to the first event of a model that includes it, on a small site and one ten times larger."""

import sys
import time
from statistics import median

from confluent_kafka import Producer

from fewfix.cli.commands.serve import start_worker
from fewfix.schemas.frames import Frame, Shot
from fewfix.streams.client import Client

from . import job

LABEL_COUNTS = (100, 1_000)
"""Each label has ten shots, and there is one anchor per five labels."""
RUN_COUNT = 21
PROBE_INTERVAL_SECONDS = 0.01
MAX_DELAY_RATIO = 2


def measure_shot_delay(client: Client, producer: Producer, shot: Shot, version: int) -> tuple[float, int]:
    """Produce `shot`, send probe frames until the model is newer than `version`, and return (seconds, new version)."""
    with client.events() as events:
        start_time = time.perf_counter()
        producer.produce(client.settings.topics.shots, shot.model_dump_json())
        while True:
            client.send(Frame(site=shot.site, device="probe", rssi=shot.rssi))
            for event in events.poll(PROBE_INTERVAL_SECONDS):
                if event.site == shot.site and (event.model or 0) > version:
                    return time.perf_counter() - start_time, event.model or 0


def main() -> None:
    medians = []
    with (
        job.run_kafka() as (settings, _),
        start_worker(settings, settings.brokers),
        Client(settings=settings) as client,
    ):
        producer = job.create_producer(settings)
        for label_count in LABEL_COUNTS:
            shots = [
                shot.model_copy(update={"site": str(label_count)})
                for shot in job.simulate_survey(label_count, label_count // 5, 10)[1]
            ]
            version, delays = client.teach(shots).versions[str(label_count)], []
            for run, shot in enumerate(shots[:: len(shots) // RUN_COUNT][:RUN_COUNT]):
                new_label = {"label": f"new-{run}", "x": (shot.x or 0) + 1} if run % 2 else {}
                seconds, version = measure_shot_delay(client, producer, shot.model_copy(update=new_label), version)
                delays.append(seconds)
                time.sleep(0.2)
            producer.flush()
            medians.append(median(delays))
            print(
                f"Teaching: {label_count:,} labels, {len(shots):,} shots: median {medians[-1] * 1e3:.0f} ms, "
                f"longest {max(delays[1:]) * 1e3:.0f} ms"
            )
    print(f"  {medians[1] / medians[0]:.1f} times as long (target: at most {MAX_DELAY_RATIO})")
    sys.exit(medians[1] > MAX_DELAY_RATIO * medians[0])


if __name__ == "__main__":
    main()
