"""The serialization of frame batches, and their distinct devices."""

from compression import zstd

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewfix.models.core.frame_batch import FrameBatch, UniqueDevices


def create_frames(frame_count, anchor_count, seed=0):
    generator = np.random.default_rng(seed)
    levels = generator.uniform(-100, -30, (frame_count, anchor_count))
    levels[generator.random(levels.shape) < 0.3] = np.nan
    return FrameBatch.from_dense(np.sort(generator.integers(-(2**63), 2**63 - 1, anchor_count)), levels)


@given(st.integers(1, 20), st.sampled_from([1, 20, 255, 256, 257, 400]), st.sampled_from([2000, 1 << 20]))
def test_serialization_is_lossless(frame_count, anchor_count, max_bytes):
    frames = create_frames(frame_count, anchor_count)
    batches = [FrameBatch.from_msgpack(value) for value in frames.to_msgpack(max_bytes)]
    decoded_frames = FrameBatch.from_batches(batches)
    assert decoded_frames.readings.tobytes() == frames.readings.tobytes()
    assert (decoded_frames.start.tolist(), decoded_frames.site) == (frames.start.tolist(), frames.site)


def test_highly_compressible_batch_is_split_below_the_decompression_limit():
    frames = FrameBatch.from_dense(np.arange(1000), np.full((1000, 1000), -50.0))
    assert sum(len(FrameBatch.from_msgpack(value)) for value in frames.to_msgpack(900_000)) == 1000


def test_compression_bomb_is_refused():
    body = msgpack.packb({"readings": bytes(32 << 20)})
    with pytest.raises(ValueError, match="not a frame batch"):
        FrameBatch.from_msgpack(msgpack.packb({"format": 2, "zstd": zstd.compress(body)}))


@given(st.lists(st.tuples(st.sampled_from(["north", "north", "south"]), st.sampled_from("abc"))))
def test_unique_devices_index_the_key_of_each_row(keys):
    devices = UniqueDevices.from_columns([site for site, _ in keys], [device for _, device in keys])
    assert devices.keys == tuple(dict.fromkeys(keys))
    assert [devices.keys[index] for index in devices.indices] == keys
