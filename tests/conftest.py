import os
import warnings
from contextlib import ExitStack
from itertools import count

import hypothesis
import pytest

from chaos.postgres import INITDB, run_postgres
from fewfix.schemas.settings import Settings
from fewfix.streams.local_broker.jars import KafkaUnavailableError
from fewfix.streams.local_broker.server import run_local_kafka, start_mock_broker
from tests.support.pipeline import Pipeline

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("FEWFIX_")]:
    del os.environ[name]

# The brokers are short-lived, so the optimizing JIT compiler would cost more CPU time than it saves.
os.environ["JDK_JAVA_OPTIONS"] = "-XX:TieredStopAtLevel=1"

# Without background training, only tests change a model. Each further partition adds 10 logs to the broker.
_TEST_SETTINGS = {"log_level": "warning", "train_after_seconds": 0, "partitions": 2}
_NO_FSYNC_PROPERTIES = f"log.flush.interval.ms={2**40}\nlog.flush.scheduler.interval.ms={2**40}\n"
_prefixes = (f"test{number}." for number in count())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run the users of the shared `pipeline` consecutively and in one process, since it polls even when idle."""
    items.sort(key=lambda item: not _uses_shared_pipeline(item))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("pipeline" if _uses_shared_pipeline(item) else item.module.__name__))


def pytest_runtest_teardown(item, nextitem):
    if _uses_shared_pipeline(item) and not (nextitem and _uses_shared_pipeline(nextitem)):
        item.funcargs.get("pipeline", ExitStack()).close()


def _uses_shared_pipeline(item):
    return "pipeline" in item.fixturenames


@pytest.fixture(scope="session")
def kafka_or_none(tmp_path_factory):
    with ExitStack() as stack:
        try:
            brokers = stack.enter_context(
                run_local_kafka(tmp_path_factory.mktemp("kafka"), properties=_NO_FSYNC_PROPERTIES)
            )
        except KafkaUnavailableError:
            if os.environ.get("REQUIRE_KAFKA"):
                raise
            brokers = None
        yield brokers


@pytest.fixture(scope="session")
def kafka(kafka_or_none):
    """The address of a real Apache Kafka."""
    return kafka_or_none or pytest.skip("requires Java, to run Kafka")


@pytest.fixture(scope="session")
def postgres():
    """A real PostgreSQL server. Each test creates its own database."""
    if INITDB is None:
        (pytest.fail if os.environ.get("REQUIRE_KAFKA") else pytest.skip)("requires PostgreSQL's initdb")
    with run_postgres("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def pipeline(kafka_or_none):
    """One worker that tests share. Each test uses its own site."""
    settings = Settings(topic_prefix=next(_prefixes), checkpoint_seconds=1, **_TEST_SETTINGS)
    with ExitStack() as stack:
        if kafka_or_none is None:
            warnings.warn("Kafka cannot run here: using librdkafka's mock cluster", stacklevel=1)
        brokers = kafka_or_none or stack.enter_context(start_mock_broker(settings.topics))
        shared_pipeline = stack.enter_context(Pipeline(settings.copy_with(brokers=brokers)))
        shared_pipeline.start_worker()
        yield shared_pipeline


@pytest.fixture
def new_pipeline(kafka):
    """A factory of pipelines with their own topics and no worker."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            Pipeline(Settings(brokers=kafka, topic_prefix=next(_prefixes), **_TEST_SETTINGS | settings))
        )


@pytest.fixture
def site(request):
    return request.node.name
