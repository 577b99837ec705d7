"""The round-trip time of `POST /api/locate` for one scan, relative to that of an empty request to the same server."""

import argparse
import json
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from urllib.parse import urlsplit

from fewfix.cli.commands.serve import start_web_server

from . import job

TARGET_RATIO = 3.0
WARMUP_COUNT = 200


def measure_request(connection: HTTPConnection, method: str, path: str, body: bytes | None) -> tuple[float, bytes]:
    start_time = time.perf_counter()
    connection.request(method, path, body)
    content = (response := connection.getresponse()).read()
    if response.status != 200:
        sys.exit(f"{method} {path} failed: {content.decode()}")
    return time.perf_counter() - start_time, content


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=3000, help="of each type")
    request_count, site = parser.parse_args().requests, job.SimulatedSite()
    durations: dict[str, list[float]] = {}
    with job.run_kafka() as (settings, _):
        site.deploy_model(settings)
        with (
            start_web_server(settings, settings.brokers, "--port=0") as (_, url),
            closing(HTTPConnection(urlsplit(url).netloc)) as connection,
        ):
            for _, scan in site.generate_records(1000, WARMUP_COUNT + request_count):
                requests = {
                    "GET /api/rights": ("GET", "/api/rights", None),
                    "POST /api/locate, no scan": ("POST", "/api/locate", b"[]"),
                    "POST /api/locate, one scan": ("POST", "/api/locate", scan.encode()),
                }
                for name, request in requests.items():
                    seconds, content = measure_request(connection, *request)
                    durations.setdefault(name, []).append(seconds)
                if json.loads(content)["items"][0]["status"] == "untrained":
                    sys.exit("the server has no model")
    print(f"Stateless locating: {len(site.model.places)} labels, one connection; median of {request_count:,}")
    *empty_seconds, scan_seconds = medians = [median(values[WARMUP_COUNT:]) for values in durations.values()]
    for name, seconds in zip(durations, medians, strict=True):
        print(f"  {name:<28}{seconds * 1e6:7.0f} µs")
    print(f"  Ratio to the faster empty request: {scan_seconds / min(empty_seconds):.2f} (target: {TARGET_RATIO})")
    sys.exit(scan_seconds / min(empty_seconds) > TARGET_RATIO)


if __name__ == "__main__":
    main()
