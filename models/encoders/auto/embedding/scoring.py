"""Inference with the embedding. The cells are embedded once per model version, and the readings once per frame.

products(point)  = Σ over the frame's anchors of  share · reading embedding ⊙ cell embedding
logit(point)     = exp(scale of the frame) · (first product + head(products, point's context, frame's context))
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ....core.jit import Records, njit_no_alloc
from ..radio_map import SparseReadings
from ..simd import (
    INT16_VECTOR_FIELD,
    VECTOR,
    VECTOR_WIDTH,
    allocate_aligned,
    broadcast_scalar,
    load_vector,
    reduce_sum,
    store_vector,
    vector_max,
    vector_min,
)
from .features import (
    CELL_BLOCK,
    FRAME_FEATURE_COUNT,
    POINT_FEATURE_COUNT,
    READING_BLOCK,
    AnchorFeatures,
    compute_cell_inputs,
    compute_reading_inputs,
)
from .network import (
    ACTIVATION_COUNT,
    CONTEXT_SIZE,
    EMBEDDING_SIZE,
    FRAME_CONTEXT_SIZE,
    MAX_EMBEDDING_VALUE,
    POINT_CONTEXT_SIZE,
    EmbeddingNetwork,
    apply_layers,
    load_network,
)

_FIXED_POINT_STEPS = 2000.0  # per unit of a cell's embedding
_FRAME_CONTEXT_START = EMBEDDING_SIZE + POINT_CONTEXT_SIZE
_INT16_VECTOR = np.dtype([("lanes", *INT16_VECTOR_FIELD)])


class EmbeddedMap(NamedTuple):
    network: EmbeddingNetwork
    anchors: AnchorFeatures
    cells: Records
    """[tiles, anchors, `EMBEDDING_SIZE`] vectors in fixed point"""
    point_contexts: Records
    """[tiles, `POINT_CONTEXT_SIZE`] vectors"""

    @classmethod
    def from_features(cls, anchors: AnchorFeatures, geometry: NDArray) -> Self:
        """Return a map whose tiles `embed_tile` has yet to fill. `geometry` is from `describe_geometry`."""
        point_contexts = allocate_aligned((len(geometry), POINT_CONTEXT_SIZE), VECTOR)
        point_contexts["lanes"][:, : geometry.shape[1]] = geometry
        cells = allocate_aligned((len(geometry), len(anchors.table), EMBEDDING_SIZE), _INT16_VECTOR)
        return cls(load_network(), anchors, cells, point_contexts)


def create_empty_embedding() -> EmbeddedMap:
    """Return the embedding of a site that has only rooms."""
    no_levels = np.zeros(0, np.float32)
    return EmbeddedMap.from_features(
        AnchorFeatures(no_levels.reshape(0, 0), no_levels, no_levels, 0.0), np.zeros((0, 0, 1))
    )


class TileScratch(NamedTuple):
    blocks: Records
    activations: Records

    @classmethod
    def from_anchor_count(cls, anchor_count: int) -> Self:
        return cls(np.empty(anchor_count, CELL_BLOCK), allocate_aligned((ACTIVATION_COUNT,), VECTOR))


class FrameScratch(NamedTuple):
    blocks: Records
    activations: Records
    embeddings: Records
    """[blocks, `EMBEDDING_SIZE`] vectors, with one reading in each lane"""
    head_inputs: Records

    @classmethod
    def from_reading_count(cls, reading_count: int) -> Self:
        block_count = reading_count // VECTOR_WIDTH + 1
        shapes = (ACTIVATION_COUNT,), (block_count, EMBEDDING_SIZE), (_FRAME_CONTEXT_START + FRAME_CONTEXT_SIZE,)
        return cls(np.empty(block_count, READING_BLOCK), *(allocate_aligned(shape, VECTOR) for shape in shapes))


@njit_no_alloc
def embed_tile(
    embedded_map: EmbeddedMap,
    tile: int,
    cells: Records,
    miss_weights: NDArray,
    readings: SparseReadings,
    nearest_rows: NDArray,
    scratch: TileScratch,
) -> None:
    """Store the embedding of one `tile`, whose radio map is `cells`. `compute_cell_inputs` describes the arguments."""
    context, outputs = embedded_map.point_contexts[tile], scratch.activations
    block_count = compute_cell_inputs(
        embedded_map.anchors, miss_weights, readings, nearest_rows, cells, context, scratch.blocks
    )
    for block in scratch.blocks[:block_count]:
        apply_layers(embedded_map.network.cell, block.inputs, outputs)
        for index in range(EMBEDDING_SIZE):
            value = load_vector(outputs[index].lanes) * load_vector(block.gate.lanes)
            value = vector_max(vector_min(value, MAX_EMBEDDING_VALUE), -MAX_EMBEDDING_VALUE)
            store_vector(embedded_map.cells[tile, block.column, index].lanes, value * _FIXED_POINT_STEPS)
        for index in range(CONTEXT_SIZE):
            term = load_vector(outputs[EMBEDDING_SIZE + index].lanes) * load_vector(block.share.lanes)
            field = context[POINT_FEATURE_COUNT + index].lanes
            store_vector(field, load_vector(field) + term)


@njit_no_alloc
def compute_logits(
    embedded_map: EmbeddedMap, mapped_readings: Records, candidates: Records, scratch: FrameScratch
) -> None:
    """Fill the `logit` of `candidates`, whose tiles must be of places with coordinates."""
    inputs, scale = scratch.head_inputs, _embed_frame(embedded_map, mapped_readings, scratch)
    for candidate in candidates:
        cells = embedded_map.cells[candidate.tile]
        for half in range(2):  # three sums at a time fit the registers
            i, j, k = np.uint64(3 * half), np.uint64(3 * half + 1), np.uint64(3 * half + 2)
            a = b = c = broadcast_scalar(0)
            for row in range(len(mapped_readings)):
                column, block, lane = mapped_readings[row].column, np.uint64(row >> 4), np.uint64(row & 15)
                a += scratch.embeddings[block, i].lanes[lane] * load_vector(cells[column, i].lanes)
                b += scratch.embeddings[block, j].lanes[lane] * load_vector(cells[column, j].lanes)
                c += scratch.embeddings[block, k].lanes[lane] * load_vector(cells[column, k].lanes)
            store_vector(inputs[i].lanes, a)
            store_vector(inputs[j].lanes, b)
            store_vector(inputs[k].lanes, c)
        for index, vector in enumerate(embedded_map.point_contexts[candidate.tile]):
            store_vector(inputs[EMBEDDING_SIZE + index].lanes, load_vector(vector.lanes))
        apply_layers(embedded_map.network.head, inputs, scratch.activations)
        store_vector(
            candidate.logit, scale * (load_vector(scratch.activations[0].lanes) + load_vector(inputs[0].lanes))
        )


@njit_no_alloc
def _embed_frame(embedded_map: EmbeddedMap, mapped_readings: Records, scratch: FrameScratch) -> float:
    """Fill the embeddings and the frame's context in `scratch`, and return the scale of the frame's logits."""
    context, outputs = scratch.head_inputs[_FRAME_CONTEXT_START:], scratch.activations
    context[FRAME_FEATURE_COUNT:].view(np.uint8).fill(0)
    for block in range(compute_reading_inputs(embedded_map.anchors, mapped_readings, context, scratch.blocks)):
        apply_layers(embedded_map.network.reading, scratch.blocks[block].inputs, outputs)
        share = load_vector(scratch.blocks[block].share.lanes)
        for index in range(EMBEDDING_SIZE):
            value = load_vector(outputs[index].lanes) * share / _FIXED_POINT_STEPS
            store_vector(scratch.embeddings[block, index].lanes, value)
        for index in range(CONTEXT_SIZE):
            field = context[FRAME_FEATURE_COUNT + index].lanes
            store_vector(
                field, load_vector(field) + reduce_sum(load_vector(outputs[EMBEDDING_SIZE + index].lanes) * share)
            )
    return np.exp(min(context[-1].lanes[0] + 2, 10))
