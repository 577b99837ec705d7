"""Fencing of zombie workers by a lease that is valid only while the group cannot have reassigned the partitions."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import Any, override

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import HeartbeatRequest, LeaveGroupRequest, SyncGroupRequest

SESSION_TIMEOUT_SECONDS = 10.0
"""Time without a heartbeat after which a worker's partitions are reassigned."""
REBALANCE_TIMEOUT_SECONDS = 60.0
"""Time that the group waits for a live worker to release its partitions."""

_MARGIN_SECONDS = 2.0  # for a request to reach the broker
_POLL_INTERVAL_SECONDS = 0.02


class Lease:
    """Renewed by the consumer thread, and readable from any thread. Times are monotonic send times of requests."""

    def __init__(self) -> None:
        self.is_lost = False
        """Whether the group has expelled this worker. The next assignment clears it."""
        self._last_heartbeat_time = self._last_stable_time = -REBALANCE_TIMEOUT_SECONDS

    def attach_consumer(self, consumer: AIOKafkaConsumer) -> None:
        """Renew the lease from the heartbeats of `consumer`, which must be started."""
        coordinator: Any = consumer._coordinator
        coordinator.lease, coordinator.__class__ = self, _LeaseCoordinator

    def record_assignment(self, send_time: float) -> None:
        self.record_heartbeat(send_time, is_rebalancing=False)
        self.is_lost = False

    def record_heartbeat(self, send_time: float, is_rebalancing: bool) -> None:
        self._last_heartbeat_time = send_time
        if not is_rebalancing:
            self._last_stable_time = send_time

    @property
    def is_valid(self) -> bool:
        expiry_time = min(
            self._last_heartbeat_time + SESSION_TIMEOUT_SECONDS, self._last_stable_time + REBALANCE_TIMEOUT_SECONDS
        )
        return not self.is_lost and monotonic() < expiry_time - _MARGIN_SECONDS

    async def confirm_validity(self) -> bool:
        """Return whether the lease is valid. If it has expired, wait until the group renews or revokes it."""
        while not self.is_valid:
            if self.is_lost:
                return False
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return True


class _LeaseCoordinator(GroupCoordinator):
    lease: Lease

    @override
    async def _send_req(self, request: Any) -> Any:
        send_time = monotonic()
        response: Any = await super()._send_req(request)
        error = errors.for_code(getattr(response, "error_code", 0))
        match request:
            case SyncGroupRequest() if error is errors.NoError:
                self.lease.record_assignment(send_time)
            case HeartbeatRequest() if error in (errors.NoError, errors.RebalanceInProgressError):
                self.lease.record_heartbeat(send_time, is_rebalancing=error is not errors.NoError)
            case OffsetFetchRequest() if error is not errors.NoError:  # aiokafka would treat it as "no offsets"
                self.coordinator_dead()
                raise error()
        return response

    @override
    def reset_generation(self) -> None:
        self.lease.is_lost = True
        super().reset_generation()

    async def leave_group(self) -> None:
        """Leave permanently. The request uses the fetch connection, since a join may block the coordinator's."""
        self._coordination_task.cancel()
        await self._stop_heartbeat_task()
        if self.member_id and self.coordinator_id is not None:
            with suppress(errors.KafkaError):  # the session then times out
                await self._client.send(self.coordinator_id, LeaveGroupRequest(self.group_id, self.member_id))
