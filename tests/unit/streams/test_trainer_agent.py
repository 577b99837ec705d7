"""The trainer agent, without a broker: releases, receipts, rebalances and background training."""

import asyncio
import errno
import time
from dataclasses import replace
from types import SimpleNamespace

from aiokafka import TopicPartition

from fewfix.models.inference.releases import Release
from fewfix.schemas.corrections import Delete, Rollback, Stop
from fewfix.schemas.frames import Shot
from fewfix.schemas.serialization.chunks import Chunk, split_into_chunks
from fewfix.schemas.settings import Settings
from fewfix.streams.agents.trainer_agent import TrainerAgent
from tests.support.csi_simulation import create_csi_frame, create_csi_shot, locate_csi_frames, simulate_channel
from tests.support.simulation import SimulatedSite, build_model
from tests.unit.streams.memory_topics import TOPICS, MemoryTopics

HALL_SHOT = Shot(label="hall", rssi={"a": -50})


def create_trainer(train_after_seconds=0):
    model_cache = SimpleNamespace(
        get_version=lambda *_: 0, list_superseded_keys=lambda *_: [], wait_for_version=lambda *_: asyncio.sleep(0.01)
    )
    return TrainerAgent(Settings(train_after_seconds=train_after_seconds, refine_every_seconds=0), model_cache)


def encode_messages(*messages):
    return [
        message.to_bytes() if isinstance(message, Chunk) else message.model_dump_json().encode() for message in messages
    ]


def run_batch(trainer, batch):
    async def process_and_send_receipts():
        await trainer.process_batch(batch)
        await asyncio.gather(*batch.deferred_tasks)

    asyncio.run(process_and_send_receipts())


def read_releases(topics):
    return [Release.from_bytes(Chunk.model_validate(value).data) for value in topics.decode_values(TOPICS.models)]


def test_replay_publishes_only_the_final_version_and_no_receipt():
    topics, trainer, committed_offsets = MemoryTopics(), create_trainer(), {TopicPartition(TOPICS.shots, 0): 2}
    for offset, label in enumerate(["hall", "lab"]):
        batch = topics.create_batch(encode_messages(Shot(label=label, rssi={label: -50})), offset)
        run_batch(trainer, replace(batch, committed_offsets=committed_offsets, is_caught_up=offset == 1))
    assert [release.version for release in read_releases(topics)] == [2]
    assert not topics[TOPICS.receipts]


def test_reassigned_trainer_publishes_the_encoder_after_a_rollback():
    topics, trainer, shots = MemoryTopics(), create_trainer(), SimulatedSite(rooms_per_side=5, anchor_count=15).shots
    knn_release = Release("default", 0, {}, build_model(shots, "knn").encoder).to_bytes()
    run_batch(trainer, topics.create_batch(encode_messages(*shots)))
    trainer.on_partitions_assigned()  # another trainer has published the upload meanwhile
    records = encode_messages(*split_into_chunks("encoder", "default", knn_release, 0), Rollback())
    run_batch(trainer, topics.create_batch(records, len(shots)))
    release = read_releases(topics)[-1]
    assert (release.version, release.encoder.name) == (len(shots) + 2, "auto")


def test_receipt_cancelled_by_a_rebalance_is_sent_after_reassignment():
    topics, trainer, records = MemoryTopics(), create_trainer(), encode_messages(HALL_SHOT)

    async def cancel_receipt():
        await trainer.process_batch(batch := topics.create_batch(records))
        [task] = batch.deferred_tasks
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel_receipt())
    assert not topics[TOPICS.receipts]
    trainer.on_partitions_assigned()
    run_batch(trainer, topics.create_batch(records))
    assert [receipt["shots"] for receipt in topics.decode_values(TOPICS.receipts)] == [1]


def test_training_is_retried_with_backoff_after_a_spawn_failure(monkeypatch):
    topics, trainer, attempt_times = MemoryTopics(), create_trainer(train_after_seconds=0.02), []

    async def fail_to_spawn(*_, **__):
        attempt_times.append(time.monotonic())
        raise OSError(errno.EAGAIN, "Resource temporarily unavailable")

    async def poll_until_third_attempt():
        await trainer.process_batch(
            topics.create_batch(encode_messages(*SimulatedSite(rooms_per_side=5, shot_count=1).shots))
        )
        async with asyncio.timeout(30):
            while len(attempt_times) < 3:
                await asyncio.sleep(0.01)
                await trainer.process_batch(topics.create_batch())

    monkeypatch.setattr(asyncio, "create_subprocess_exec", fail_to_spawn)
    asyncio.run(poll_until_third_attempt())
    assert attempt_times[2] - attempt_times[1] >= 0.08


def test_reject_and_receipt_are_redacted_with_a_device_key():
    topics = MemoryTopics()
    run_batch(create_trainer(), topics.create_batch(encode_messages(Stop(device="alice-phone")), include_payload=False))
    [reject], [receipt] = topics[TOPICS.rejects], topics[TOPICS.receipts]
    assert b"has not been recorded" in reject
    assert b"has not been recorded" in receipt
    assert b"alice" not in reject + receipt


def test_reject_code_does_not_depend_on_user_text():
    topics = MemoryTopics()
    records = [*encode_messages(Delete(label="nested too large")), b"{", b"[" * 5000]
    run_batch(create_trainer(), topics.create_batch(records))
    codes = [reject["code"] for reject in topics.decode_values(TOPICS.rejects)]
    assert codes == ["invalid", "undecodable", "too_large"]


def test_csi_shape_can_change_in_the_batch_that_deletes_the_old_shots():
    topics, trainer = MemoryTopics(), create_trainer()
    run_batch(trainer, topics.create_batch(encode_messages(create_csi_shot(1))))
    run_batch(trainer, topics.create_batch(encode_messages(Delete(label="p1"), create_csi_shot(2, link_count=3)), 1))
    first_release, second_release = read_releases(topics)
    model = second_release.apply_to_model(first_release.apply_to_model(None))
    [fix] = locate_csi_frames(model, [create_csi_frame(simulate_channel(2, link_count=3, seed=1))])
    assert (fix["status"], fix["label"]) == ("located", "p2")
