"""Fault injection. Each method returns when its fault has ended, possibly before fewfix has recovered."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from random import Random

from confluent_kafka import ElectionType, KafkaException
from confluent_kafka.admin import AdminClient

from .brokers import Brokers, Node
from .cluster import CLI_MODULE, Cluster, Process
from .history import get_client_config
from .malformed_records import LARGE_GENERATORS, SMALL_GENERATORS
from .sources import Mosquitto
from .traffic import Gateway


class FaultInjector:
    def __init__(
        self, cluster: Cluster, broker: Brokers, seed: int, module: str = CLI_MODULE, mosquitto: Mosquitto | None = None
    ) -> None:
        """`module` is the Python module that runs as a worker."""
        self._cluster, self._broker, self._random, self._module = cluster, broker, Random(seed), module
        self._gateway, self._mosquitto = Gateway(cluster, seed), mosquitto
        self._admin = AdminClient(get_client_config(broker.address))
        self.kill_times: list[float] = []
        self.broker_return_times: list[float] = []
        """The times at which a restarted or resumed broker accepted connections again."""

    def add_worker(self) -> None:
        self._cluster.start_process("worker", module=self._module)

    def remove_worker(self) -> None:
        self._cluster.stop_worker(self._random.choice(self._cluster.workers), signal.SIGTERM)

    def remove_workers_during_rebalance(self) -> None:
        """Stop two workers while a third, paused one blocks the rebalance."""
        paused_worker, blocked_worker, first_worker = self._cluster.workers
        with _pause_process(paused_worker):
            self._cluster.stop_worker(first_worker, signal.SIGTERM)
            self._cluster.wait_until("a rebalance began", lambda: not blocked_worker.passes_probe("/readyz"))
            self._cluster.stop_worker(blocked_worker, signal.SIGTERM)

    def kill_worker(self) -> None:
        self._kill_and_replace(self._select_worker(is_trainer=False))

    def kill_trainer(self) -> None:
        self._kill_and_replace(self._select_worker(is_trainer=True))

    def pause_worker_briefly(self) -> None:
        self._pause_briefly(self._select_worker(is_trainer=False))

    def pause_trainer_briefly(self) -> None:
        self._pause_briefly(self._select_worker(is_trainer=True))

    def expire_worker_session(self) -> None:
        with self._pause_until_reassigned(self._select_worker(is_trainer=False)):
            self._cluster.wait_seconds(self._random.uniform(2, 5))

    def expire_trainer_session(self) -> None:
        with self._pause_until_reassigned(self._select_worker(is_trainer=True)):
            self._cluster.wait_seconds(self._random.uniform(2, 5))

    def restart_broker(self) -> None:
        with self._stop_one_node() as node:
            node.close()

    def kill_broker(self) -> None:
        with self._stop_one_node() as node:
            node.kill_process()

    def fill_broker_disk(self) -> None:
        with self._stop_one_node() as node:
            node.fill_disk()

    def pause_broker(self) -> None:
        """Pause one broker. After 9 s, its partitions get new leaders."""
        with _pause_process(self._random.choice(self._broker.nodes)):
            self._cluster.wait_seconds(self._random.uniform(2, 14))
        self._wait_for_replicas()

    def pause_all_brokers(self) -> None:
        with ExitStack() as stack:
            for node in self._broker.nodes:
                stack.enter_context(_pause_process(node))
            self._cluster.wait_seconds(self._random.uniform(12, 40))
        self._wait_for_replicas()

    def elect_preferred_leaders(self) -> None:
        """Move partition leadership back to a restarted node."""
        self._admin.elect_leaders(ElectionType.PREFERRED).result()

    def restart_mosquitto(self) -> None:
        assert self._mosquitto is not None
        self._mosquitto.close()
        self._cluster.wait_seconds(self._random.uniform(0, 2))
        self._mosquitto.start_server(self._cluster)

    def kill_brokers_during_failover(self) -> None:
        """Kill all brokers while one worker recovers its tables and the other cannot confirm its group membership."""
        with self._pause_until_reassigned(self._random.choice(self._cluster.workers)):
            self._broker.kill_nodes()
        self._start_broker()

    def send_poison_records(self) -> None:
        topics = self._cluster.topics
        for topic in (topics.scans, topics.shots, topics.forwarded, topics.filtered):
            for generate in (*SMALL_GENERATORS.values(), self._random.choice(list(LARGE_GENERATORS.values()))):
                self._gateway.send_poison(topic, generate(self._random))
        self._gateway.flush_records()

    def _select_worker(self, is_trainer: bool) -> Process:
        shots_partition_counts = {
            worker: worker.read_metric("fewfix_partitions", topic="shots") for worker in self._cluster.workers
        }
        return (max if is_trainer else min)(shots_partition_counts, key=shots_partition_counts.__getitem__)

    def _kill_and_replace(self, worker: Process) -> None:
        self.kill_times.append(time.time())
        self._cluster.stop_worker(worker, signal.SIGKILL)
        self.add_worker()

    def _pause_briefly(self, worker: Process) -> None:
        with _pause_process(worker):
            self._cluster.wait_seconds(self._random.uniform(1, 8.5))

    @contextmanager
    def _pause_until_reassigned(self, worker: Process) -> Iterator[None]:
        """Pause `worker`, and enter the block once its partitions are reassigned."""
        other_worker = next(candidate for candidate in self._cluster.workers if candidate is not worker)
        assignment_count = other_worker.read_metric("fewfix_assignments_total")
        with _pause_process(worker):
            self._cluster.wait_until(
                "the partitions moved", lambda: other_worker.read_metric("fewfix_assignments_total") > assignment_count
            )
            yield

    def _start_broker(self) -> None:
        self._broker.start_nodes()
        self._wait_for_replicas()

    @contextmanager
    def _stop_one_node(self) -> Iterator[Node]:
        """Yield a random node for the block to stop, then restart it."""
        yield (node := self._random.choice(self._broker.nodes))
        self._cluster.wait_seconds(self._random.uniform(0, 3))
        node.start_process()
        node.wait_until_listening()
        self._wait_for_replicas()

    def _wait_for_replicas(self) -> None:
        """The next fault must find every replica in sync, or Kafka itself could lose records."""

        def is_in_sync() -> bool:
            with suppress(KafkaException):
                topics = self._admin.list_topics(timeout=5).topics.values()
                return all(len(p.isrs) == len(p.replicas) for topic in topics for p in topic.partitions.values())
            return False

        self.broker_return_times.append(time.time())
        self._cluster.wait_until("all replicas were in sync", is_in_sync)


Fault = Callable[[FaultInjector], None]


@contextmanager
def _pause_process(process: Process | Node) -> Iterator[None]:
    process.child.send_signal(signal.SIGSTOP)
    yield
    process.child.send_signal(signal.SIGCONT)
