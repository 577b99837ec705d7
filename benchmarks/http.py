"""Throughput of `POST /api/frames` in `fewfix web`, relative to a baseline that only forwards the body to Kafka."""

import argparse
import asyncio
import os
import socket
import sys
import time
from itertools import batched, cycle
from statistics import median
from subprocess import PIPE

from aiohttp import ClientSession, web
from aiokafka import AIOKafkaProducer

from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.child_process import run_child_process

TARGET_RATIO = 0.5
CONNECTION_COUNT = 8


async def serve_baseline() -> None:
    """Serve the baseline: it does not parse the body and, like fewfix, responds after Kafka's acknowledgement."""
    settings, app = Settings.from_environment(), web.Application(client_max_size=4 << 20)
    producer, scans_topic = AIOKafkaProducer(bootstrap_servers=settings.brokers, acks="all"), settings.topics.scans

    async def forward_body(request: web.Request) -> web.Response:
        await producer.send_and_wait(scans_topic, await request.read())
        return web.Response()

    app.router.add_post("/api/frames", forward_body)
    await producer.start()
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.SockSite(runner, listener := socket.create_server(("127.0.0.1", 0))).start()
    print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    await asyncio.Event().wait()


async def measure_post_rate(url: str, bodies: list[bytes], seconds: float) -> float:
    body_cycle, start_time = cycle(bodies), time.perf_counter()

    async def post_until_deadline(session: ClientSession) -> int:
        post_count = 0
        while time.perf_counter() - start_time < seconds:
            async with session.post(f"{url}/api/frames", data=next(body_cycle), raise_for_status=True) as response:
                await response.read()
            post_count += 1
        return post_count

    async with ClientSession() as session:
        post_counts = await asyncio.gather(*(post_until_deadline(session) for _ in range(CONNECTION_COUNT)))
    return sum(post_counts) / (time.perf_counter() - start_time)


def compare_throughput(urls: list[str], frames: list[str], batch_size: int, seconds: float, run_count: int) -> float:
    """Print and return the ratio of the median rates of `urls` (fewfix, baseline) for `batch_size` frames per post."""
    bodies = [f"[{','.join(batch)}]".encode() for batch in batched(frames, batch_size, strict=False)]
    rounds = [[asyncio.run(measure_post_rate(url, bodies, seconds)) for url in urls] for _ in range(1 + run_count)]
    # Round 0 is a warm-up.
    fewfix_rate, baseline_rate = (batch_size * median(rates) for rates in zip(*rounds[1:], strict=True))
    ratio = fewfix_rate / baseline_rate
    print(
        f"  {batch_size:5,} a post   fewfix {fewfix_rate:8,.0f}/s   bare {baseline_rate:8,.0f}/s   ratio {ratio:.2f}",
        flush=True,
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1, 10, 100, 1000], help="frames per post")
    parser.add_argument("--seconds", type=float, default=3, help="duration of each run")
    parser.add_argument("--runs", type=int, default=3, help="number of measured runs")
    parser.add_argument("--forward", action="store_true", help="run only the baseline server")
    options = parser.parse_args()
    if options.forward:
        return asyncio.run(serve_baseline())
    from fewfix.cli.commands.serve import start_web_server
    from fewfix.streams.kafka.admin import prepare_topics

    from . import job

    building = job.simulate_survey(shot_count=1)[0]
    frames = [job.to_record(frame)[1] for frame in job.generate_frames(building, device_count=1000, seconds=2)]
    print(f"HTTP to Kafka: frames of {job.ANCHORS_PER_SCAN} anchors, each post from many devices,")
    print(f"{CONNECTION_COUNT} connections; median of {options.runs}; target ratio {TARGET_RATIO}")
    with job.run_kafka() as (settings, _):
        prepare_topics(settings)
        command, environment = [sys.executable, "-m", "benchmarks.http", "--forward"], settings.to_environment()
        with (
            start_web_server(settings, settings.brokers, "--port=0") as (_, url),
            run_child_process(command, env=os.environ | environment, stdout=PIPE) as baseline_process,
        ):
            urls = [url, baseline_process.stdout.readline().decode().strip()]
            ratios = [compare_throughput(urls, frames, size, options.seconds, options.runs) for size in options.sizes]
    sys.exit(min(ratios) < TARGET_RATIO)


if __name__ == "__main__":
    main()
