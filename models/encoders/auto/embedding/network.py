"""The three multilayer perceptrons of the embedding, evaluated on 16 rows at a time with one row in each SIMD lane."""

from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from ....core.jit import Records, njit_no_alloc
from ....core.protocols import Arrays
from ..simd import broadcast_scalar, load_vector, store_vector, vector_max
from .features import CELL_INPUT_COUNT, FRAME_FEATURE_COUNT, POINT_FEATURE_COUNT, READING_INPUT_COUNT

WEIGHTS_PATH = Path(__file__).with_name("embedding.safetensors")

EMBEDDING_SIZE = 6
"""The outputs of a cell and of a reading that are multiplied."""
CONTEXT_SIZE = 2
"""The further outputs, which are averaged over the anchors of a grid point, or of a frame."""
MAX_EMBEDDING_VALUE = 16.0
"""A cell's embedding is clipped to this magnitude, so that it can be stored in 16-bit fixed point."""
POINT_CONTEXT_SIZE = POINT_FEATURE_COUNT + CONTEXT_SIZE
FRAME_CONTEXT_SIZE = FRAME_FEATURE_COUNT + CONTEXT_SIZE

LAYER_WIDTHS = {  # the inputs, then each layer's outputs, whose count `apply_layers` requires to be a multiple of 4
    "cell": (CELL_INPUT_COUNT, 32, 24, EMBEDDING_SIZE + CONTEXT_SIZE),
    "reading": (READING_INPUT_COUNT, 32, 24, EMBEDDING_SIZE + CONTEXT_SIZE),
    "head": (EMBEDDING_SIZE + POINT_CONTEXT_SIZE + FRAME_CONTEXT_SIZE, 16, 8, 4),
}
ACTIVATION_COUNT = max(sum(widths[1:]) for widths in LAYER_WIDTHS.values())

type Layers = tuple[NDArray[np.float32], ...]
"""Each is [inputs + 1, outputs], with the bias in its last row."""


class EmbeddingNetwork(NamedTuple):
    cell: Layers
    reading: Layers
    head: Layers

    @classmethod
    def from_arrays(cls, weights: Arrays) -> Self:
        """`weights` has the layers as `cell.0`, `cell.1` and so on."""
        return cls(
            **{
                name: tuple(
                    np.array(weights[f"{name}.{index}"], np.float32).reshape(input_count + 1, output_count)
                    for index, (input_count, output_count) in enumerate(pairwise(widths))
                )
                for name, widths in LAYER_WIDTHS.items()
            }
        )


@cache
def load_network() -> EmbeddingNetwork:
    return EmbeddingNetwork.from_arrays(safetensors.numpy.load_file(WEIGHTS_PATH))


@njit_no_alloc
def apply_layers(layers: Layers, inputs: Records, activations: Records) -> None:
    """Apply `layers` to `inputs`, with a ReLU between them. Both arrays are of `VECTOR`.

    The outputs are the first of `activations` [`ACTIVATION_COUNT`], and the rest is scratch space.
    """
    first, second, third = layers
    first_outputs, second_outputs = activations[-first.shape[1] :], activations[third.shape[1] :]
    _apply_layer(first, inputs, first_outputs, 0.0)
    _apply_layer(second, first_outputs, second_outputs, 0.0)
    _apply_layer(third, second_outputs, activations, -np.inf)


@njit_no_alloc
def _apply_layer(weights: NDArray, inputs: Records, outputs: Records, minimum: float) -> None:
    """Compute four outputs at a time, whose sums stay in registers."""
    for block in range(weights.shape[1] // 4):
        j, k, m, n = np.uint64(4 * block), np.uint64(4 * block + 1), np.uint64(4 * block + 2), np.uint64(4 * block + 3)
        a, b = broadcast_scalar(weights[-1, j]), broadcast_scalar(weights[-1, k])
        c, d = broadcast_scalar(weights[-1, m]), broadcast_scalar(weights[-1, n])
        for i in range(len(weights) - 1):
            x = load_vector(inputs[i].lanes)
            a, b, c, d = a + weights[i, j] * x, b + weights[i, k] * x, c + weights[i, m] * x, d + weights[i, n] * x
        store_vector(outputs[j].lanes, vector_max(a, minimum))
        store_vector(outputs[k].lanes, vector_max(b, minimum))
        store_vector(outputs[m].lanes, vector_max(c, minimum))
        store_vector(outputs[n].lanes, vector_max(d, minimum))
