"""Triton kernels for the M step's sums.

With many columns, most of a component's responsibilities are 0, so each segment's other
rows are listed first. The segments are split among `n_splits` programs for each part of
the result. A program sums its few rows in the input's precision and adds that to its private
float64 totals: there are no atomics, and every run gives the same sums.
"""

import triton
import triton.language as tl

from skhmmgmm._backends.torch.triton.mixture_density import SIZES, deviations


@triton.jit(do_not_specialize=["n_rows"])
def list_rows(
    shares: tl.tensor,
    lists: tl.tensor,
    lengths: tl.tensor,
    n_rows: tl.int32,
    SEGMENT: tl.constexpr,
) -> None:
    """List the rows of one segment in which one component has a share."""
    n_segments = tl.cdiv(n_rows, SEGMENT)
    k = tl.program_id(0) // n_segments
    rows = tl.program_id(0) % n_segments * SEGMENT + tl.arange(0, SEGMENT)
    is_kept = tl.load(shares + k * n_rows + rows, rows < n_rows, 0.0) > 0
    counted = tl.cumsum(is_kept.to(tl.int32), 0)
    tl.store(lists + tl.program_id(0) * SEGMENT + counted - 1, rows, is_kept)
    tl.store(lengths + tl.program_id(0), tl.max(counted, 0))


@triton.jit
def _add(totals: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(totals, tl.load(totals, mask) + values.to(tl.float64), mask)


@triton.jit(do_not_specialize=[*SIZES, "n_splits"])
def add_moments(
    X: tl.tensor,
    means: tl.tensor,
    shares: tl.tensor,
    lists: tl.tensor,
    lengths: tl.tensor,
    counts: tl.tensor,
    shifts: tl.tensor,
    scatters: tl.tensor,
    n_rows: tl.int32,
    n_components: tl.int32,
    n_splits: tl.int32,
    D: tl.constexpr,
    IS_DIAGONAL: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Add to one tile of one component's scatter, unless it is below the diagonal."""
    dtype: tl.constexpr = X.dtype.element_ty
    n_across: tl.constexpr = (D + COLUMNS - 1) // COLUMNS
    n_down: tl.constexpr = 1 if IS_DIAGONAL else n_across
    slot, left = tl.program_id(0) // (n_down * n_across), tl.program_id(0) % n_across
    top = left if IS_DIAGONAL else tl.program_id(0) // n_across % n_down
    if top > left:
        return
    k, n_segments = slot % n_components, tl.cdiv(n_rows, SEGMENT)
    i, j = top * COLUMNS + tl.arange(0, COLUMNS), left * COLUMNS + tl.arange(0, COLUMNS)
    count, shift = tl.zeros((ROWS, 1), dtype), tl.zeros((ROWS, COLUMNS), dtype)
    if COLUMNS < 16 and not IS_DIAGONAL:  # too narrow for tensor cores
        scatter = tl.zeros((ROWS, COLUMNS, COLUMNS), dtype)
    else:
        scatter = tl.zeros((ROWS if IS_DIAGONAL else COLUMNS, COLUMNS), dtype)

    for segment in range(k * n_segments + slot // n_components, (k + 1) * n_segments, n_splits):
        length = tl.load(lengths + segment)
        for first in range(0, length, ROWS):
            places = first + tl.arange(0, ROWS)[:, None]
            is_row = places < length
            rows = tl.load(lists + segment * SEGMENT + places, is_row, 0)
            share = tl.load(shares + k * n_rows + rows, is_row, 0.0)
            centred = deviations(X, means + k * D, rows, is_row, i[None, :], D)
            weighted = centred * share
            if n_down > 1:
                centred = deviations(X, means + k * D, rows, is_row, j[None, :], D)
            count += share
            shift += weighted
            if IS_DIAGONAL:
                scatter += weighted * centred
            elif COLUMNS < 16:
                scatter += weighted[:, :, None] * centred[:, None, :]
            else:
                scatter = tl.dot(
                    tl.trans(weighted), centred, scatter, PRECISION, out_dtype=dtype
                )

    lines = slot.to(tl.int64) * D + i
    if IS_DIAGONAL or COLUMNS < 16:
        scatter = tl.sum(scatter, 0)
    if IS_DIAGONAL:
        _add(scatters + lines, scatter, i < D)
    else:
        _add(
            scatters + lines[:, None] * D + j[None, :],
            scatter,
            (i < D)[:, None] & (j < D)[None, :],
        )
    if top == left:
        _add(shifts + lines, tl.sum(shift, 0), i < D)
    if left == 0:
        _add(counts + slot, tl.sum(count), None)
