"""Triton kernels for the E step. Their results are (K, n_rows), with the rows last."""

import triton
import triton.language as tl

SIZES = ["n_rows", "n_components"]


@triton.jit
def deviations(
    X: tl.tensor,
    mean: tl.tensor,
    rows: tl.tensor,
    is_row: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Load X minus a mean, where rows and columns broadcast; columns beyond D are 0."""
    values = tl.load(X + rows * D + columns, is_row & (columns < D), 0.0)
    return values - tl.load(mean + columns, columns < D, 0.0)


@triton.jit(do_not_specialize=SIZES)
def distances_by_products(
    X: tl.tensor,
    means: tl.tensor,
    factors: tl.tensor,
    out: tl.tensor,
    n_rows: tl.int32,
    n_components: tl.int32,
    D: tl.constexpr,
    IS_TIED: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Write |(x - mean) @ factor|^2 for some rows and components, on tensor cores."""
    dtype: tl.constexpr = X.dtype.element_ty
    n_groups = tl.cdiv(n_components, GROUP)
    first = tl.program_id(0) % n_groups * GROUP
    rows = tl.program_id(0) // n_groups * ROWS + tl.arange(0, ROWS)
    is_row, across = rows < n_rows, tl.arange(0, COLUMNS)
    for k in range(first, tl.minimum(first + GROUP, n_components)):
        factor = factors + tl.cast(0 if IS_TIED else k, tl.int64) * (D * D)
        distance = tl.zeros((ROWS,), dtype)
        for left in range(0, D, COLUMNS):
            j, whitened = left + across, tl.zeros((ROWS, COLUMNS), dtype)
            for top in range(0, left + 1, COLUMNS):  # the factor is 0 further down
                i = top + across
                is_cell = (i < D)[:, None] & (j < D)[None, :]
                part = tl.load(factor + i[:, None] * D + j[None, :], is_cell, 0.0)
                centred = deviations(
                    X, means + k * D, rows[:, None], is_row[:, None], i[None, :], D
                )
                whitened = tl.dot(centred, part, whitened, PRECISION, out_dtype=dtype)
            distance += tl.sum(whitened * whitened, 1)
        tl.store(out + k * n_rows + rows, distance, is_row)


@triton.jit(do_not_specialize=SIZES)
def distances_by_columns(
    transposed: tl.tensor,
    means: tl.tensor,
    factors: tl.tensor,
    out: tl.tensor,
    n_rows: tl.int32,
    n_components: tl.int32,
    D: tl.constexpr,
    IS_TIED: tl.constexpr,
    IS_DIAGONAL: tl.constexpr,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Do the same from X transposed, for few columns or diagonal factors.

    Expanding a diagonal's squares would suit tensor cores, but cancels when clusters lie
    far apart. With GROUP <= n_components, the last group overlaps the one before it, so
    that no parameter needs a mask.
    """
    n_groups = tl.cdiv(n_components, GROUP)
    first = tl.program_id(0) % n_groups * GROUP
    # One base for each array, and constant offsets from it, spare most address arithmetic.
    base, member = tl.minimum(first, n_components - GROUP), tl.arange(0, GROUP)[:, None]
    begin, across = tl.program_id(0) // n_groups * ROWS, tl.arange(0, ROWS)[None, :]
    is_row = begin + across < n_rows
    transposed, means = transposed + begin, means + base * D
    distance = tl.zeros((GROUP, ROWS), means.dtype.element_ty)
    if IS_DIAGONAL:
        factors += base * D
        for j in range(D):
            values = tl.load(transposed + j * n_rows + across, is_row, 0.0)
            whitened = (values - tl.load(means + j + member * D)) * tl.load(
                factors + j + member * D
            )
            distance += whitened * whitened
    else:
        factor = factors if IS_TIED else factors + base * (D * D) + member * (D * D)
        for j in tl.static_range(D):
            whitened = tl.zeros_like(distance)
            for i in tl.static_range(j + 1):
                values = tl.load(transposed + i * n_rows + across, is_row, 0.0)
                whitened += (values - tl.load(means + i + member * D)) * tl.load(
                    factor + (i * D + j)
                )
            distance += whitened * whitened
    k = base + member
    tl.store(out + k * n_rows + begin + across, distance, (k >= first) & is_row)


@triton.jit
def _log_joint(
    table: tl.tensor,
    log_peaks: tl.tensor,
    k: tl.tensor,
    rows: tl.tensor,
    n_rows: tl.int32,
    n_components: tl.int32,
    lowest: tl.tensor,
) -> tl.tensor:
    distance = tl.load(table + k * n_rows + rows, (k < n_components) & (rows < n_rows), 0.0)
    joint = tl.load(log_peaks + k, k < n_components, 0.0) - 0.5 * distance
    return tl.where(k < n_components, tl.where(joint > lowest, joint, lowest), float("-inf"))


@triton.jit
def _share(below_top: tl.tensor, HARD: tl.constexpr) -> tl.tensor:
    return (below_top == 0).to(below_top.dtype) if HARD else tl.exp(below_top)


@triton.jit(do_not_specialize=SIZES)
def normalise(
    table: tl.tensor,
    log_peaks: tl.tensor,
    weights: tl.tensor,
    log_density: tl.tensor,
    n_rows: tl.int32,
    n_components: tl.int32,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    HARD: tl.constexpr,
    LOWEST: tl.constexpr,
    NEGLIGIBLE: tl.constexpr,
) -> None:
    """Turn squared distances into responsibilities times `weights` (or None), in place."""
    dtype: tl.constexpr = table.dtype.element_ty
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[None, :]
    group = tl.arange(0, GROUP)[:, None]
    lowest = tl.full((1, ROWS), LOWEST, dtype)
    tops = tl.full((GROUP, ROWS), LOWEST, dtype)
    for first in range(0, n_components, GROUP):
        joint = _log_joint(table, log_peaks, first + group, rows, n_rows, n_components, lowest)
        tops = tl.maximum(tops, joint)
    top = tl.max(tops, 0)[None, :]
    masses = tl.zeros((GROUP, ROWS), dtype)
    for first in range(0, n_components, GROUP):
        joint = _log_joint(table, log_peaks, first + group, rows, n_rows, n_components, lowest)
        masses += _share(joint - top, HARD)
    mass = tl.sum(masses, 0)[None, :]
    tl.store(log_density + rows, top + tl.log(mass), rows < n_rows)
    for first in range(0, n_components, GROUP):
        k = first + group
        joint = _log_joint(table, log_peaks, k, rows, n_rows, n_components, lowest)
        share = _share(joint - top, HARD) / mass
        share = tl.where(share < NEGLIGIBLE, 0.0, share)
        if weights is not None:
            share *= tl.load(weights + rows, rows < n_rows, 0.0).to(dtype)
        tl.store(table + k * n_rows + rows, share, (k < n_components) & (rows < n_rows))
