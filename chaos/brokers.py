"""Kafka nodes on loopback that keep their data directory and ports across restarts."""

import signal
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from fewfix.streams.local_broker.server import (
    HOST,
    create_cluster_id,
    format_properties,
    run_kafka_node,
    wait_for_listener,
)

_EXIT_TIMEOUT_SECONDS = 30


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


class Node(ExitStack):
    """One Kafka process. `close` shuts it down gracefully."""

    def __init__(self, data_directory: Path, port: int, properties: str, cluster_id: str) -> None:
        super().__init__()
        self.port, self._data_directory, self._properties, self._cluster_id = (
            port,
            data_directory,
            properties,
            cluster_id,
        )

    def start_process(self) -> None:
        self._data_directory.mkdir(parents=True, exist_ok=True)
        self.child = self.enter_context(run_kafka_node(self._data_directory, self._properties, self._cluster_id))
        self.callback(self.child.send_signal, signal.SIGCONT)

    def wait_until_listening(self) -> None:
        wait_for_listener(self.child, self.port, self._data_directory)

    def kill_process(self) -> None:
        self.child.kill()
        self.close()

    def fill_disk(self) -> None:
        """Make every file write fail, as on a full disk, until the node exits. RLIMIT_FSIZE needs no root."""
        psutil.Process(self.child.pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(_EXIT_TIMEOUT_SECONDS)
        self.kill_process()


class Brokers:
    """A cluster in which each node is a broker and a controller, and holds a replica of the internal topics."""

    def __init__(self, data_directory: Path, node_count: int) -> None:
        ports, cluster_id = [(find_free_port(), find_free_port()) for _ in range(node_count)], create_cluster_id()
        common_properties = {
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{port}" for n, (_, port) in enumerate(ports, 1)),
            "offsets.topic.replication.factor": node_count,
            "transaction.state.log.replication.factor": node_count,
            "transaction.state.log.min.isr": node_count // 2 + 1,
            "min.insync.replicas": node_count // 2 + 1,
        }
        self.nodes = []
        for node_id, (port, controller_port) in enumerate(ports, 1):
            overrides = "".join(f"{key}={value}\n" for key, value in (common_properties | {"node.id": node_id}).items())
            self.nodes.append(
                Node(
                    data_directory / str(node_id),
                    port,
                    format_properties(port, controller_port) + overrides,
                    cluster_id,
                )
            )
        self.address = ",".join(f"{HOST}:{node.port}" for node in self.nodes)

    def start_nodes(self) -> None:
        for node in self.nodes:
            node.start_process()
        for node in self.nodes:  # none listens before a majority is running
            node.wait_until_listening()

    def kill_nodes(self) -> None:
        for node in self.nodes:
            node.kill_process()

    def close(self) -> None:
        """Kill the nodes of a multi-node cluster: without a quorum, a graceful shutdown would never complete."""
        if len(self.nodes) == 1:
            return self.nodes[0].close()
        for node in self.nodes:
            if hasattr(node, "child"):
                node.kill_process()
        return None
