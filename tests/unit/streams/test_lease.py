"""Expiry and renewal of the lease that fences a worker's writes."""

import asyncio

import pytest

from fewfix.streams.faust_adapter.lease import Lease


@pytest.mark.parametrize("is_renewed", [True, False], ids=["renewed", "revoked"])
def test_lease_expires_before_the_session_and_blocks_until_the_group_responds(clock, is_renewed):
    async def confirm_after_expiry():
        lease = Lease()
        lease.record_assignment(clock.now)
        clock.now += 7.9
        assert await lease.confirm_validity()
        clock.now += 0.2
        confirmation = asyncio.create_task(lease.confirm_validity())
        await asyncio.sleep(0.05)
        assert not confirmation.done()
        if is_renewed:
            lease.record_heartbeat(clock.now, is_rebalancing=False)
        else:
            lease.is_lost = True
        return await confirmation

    assert asyncio.run(confirm_after_expiry()) == is_renewed


def test_heartbeats_do_not_extend_a_lease_past_the_rebalance_timeout(clock):
    lease = Lease()
    lease.record_assignment(clock.now)
    for second in range(1, 70):
        clock.now += 1
        lease.record_heartbeat(clock.now, is_rebalancing=True)
        assert lease.is_valid == (second < 58)
