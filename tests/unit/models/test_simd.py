"""`Float32x16` arithmetic, compared with numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numba import njit

from fewfix.models.encoders.auto import simd

VECTOR_PAIR_STRATEGY = arrays(np.float32, (2, simd.VECTOR_WIDTH), elements=st.floats(-50, 0, width=32))


@njit
def apply_operations(rows):
    a, b = simd.load_vector(rows[0].v), simd.load_vector(rows[1].v)
    simd.store_vector(rows[0].v, simd.vector_exp(a))
    simd.store_vector(rows[1].v, simd.vector_sqrt(1 - simd.vector_min(a, b)) / (2 - b) + (a > b) * 3 + (a == b))
    return simd.reduce_sum(a), simd.reduce_min(a), simd.reduce_max(b)


@given(VECTOR_PAIR_STRATEGY)
def test_vector_operations_match_numpy(values):
    (a, b), results = values.astype(float), values.copy()
    reductions = apply_operations(results.view([("v", *simd.VECTOR_FIELD)]).ravel())
    np.testing.assert_allclose(reductions, [a.sum(), a.min(), b.max()], rtol=1e-5)
    expected_values = np.sqrt(1 - np.minimum(a, b)) / (2 - b) + (a > b) * 3 + (a == b)
    np.testing.assert_allclose(results, [np.exp(a), expected_values], rtol=1e-5)


@njit
def apply_log(rows):
    simd.store_vector(rows[0].v, simd.vector_log(simd.load_vector(rows[0].v)))


@given(arrays(np.float32, simd.VECTOR_WIDTH, elements=st.floats(2**-40, 2**60, width=32)))
def test_vector_log_matches_numpy(values):
    results = values.copy()
    apply_log(results.view([("v", *simd.VECTOR_FIELD)]))
    assert results == pytest.approx(np.log(values.astype(float)), rel=1e-6, abs=1e-6)
