"""Choosing the core that holds the data, and returning results as the input came."""

import re
from functools import partial
from typing import Any

import numpy as np
from array_api_compat import is_torch_array

from skhmmgmm._backends.cpu.hmm.data import NumpyHMMData
from skhmmgmm._backends.cpu.hmm.step import RowFilter as RowFilter
from skhmmgmm._backends.cpu.mixture.data import NumpyMixtureData
from skhmmgmm._backends.cpu.operations import NUMPY
from skhmmgmm._backends.dask.hmm import DaskHMMData
from skhmmgmm._backends.dask.mixture import DaskMixtureData
from skhmmgmm._backends.dask.partitions import Partitions as Partitions
from skhmmgmm._backends.dask.partitions import partitions_of as partitions_of
from skhmmgmm._backends.hmm import Sequences
from skhmmgmm._backends.mixture import HeldRows, MixtureData, Rows
from skhmmgmm._runtime.arrays import Array, has_float64, to_numpy
from skhmmgmm._runtime.extras import import_extra

# The operations for arrays that stay on the host, whichever core holds the data.
HOST = NUMPY


def torch_device(device: Any, X: Array) -> Any:
    """Return the torch device that a `device` parameter means; None for NumPy."""
    if device == "cpu":
        return None
    if device == "auto":
        return X.device if is_torch_array(X) and X.is_cuda else None
    if not (isinstance(device, str) and re.fullmatch(r"cuda(:\d+)?|torch:cpu", device)):
        raise ValueError(
            "device must be 'auto', 'cpu', 'cuda', 'cuda:<number>' or 'torch:cpu'; "
            f"got {device!r}."
        )
    torch = import_extra("torch", f"device={device!r}")
    chosen = torch.device(device.removeprefix("torch:"))
    if chosen.type == "cuda" and (chosen.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} CUDA devices. Use device='cpu', or check the "
            "driver and that torch is a CUDA build."
        )
    return chosen


def hold_rows(rows: Rows, device: str = "cpu") -> HeldRows:
    """Hand a mixture's rows to the core that `device` means."""
    chosen = torch_device(device, rows.X)
    if chosen is None:
        return NumpyMixtureData(to_numpy(rows.X), *rows[1:])
    from skhmmgmm._backends.torch.mixture.data import TorchMixtureData

    return TorchMixtureData(*rows, chosen)


def hold_all_rows(rows: Rows | Partitions, device: str) -> MixtureData:
    """Do as `hold_rows`, for rows in memory or in partitions."""
    if isinstance(rows, Partitions):
        return DaskMixtureData(rows, partial(hold_rows, device=device))
    return hold_rows(rows, device)


def hold_sequences(sequences: Sequences | Partitions, device: str, double: bool = False) -> Any:
    """Hand sequences to the core that `device` means; if `double`, to work in float64.

    Returns `HeldSequences`, or for kept partitions of sequences `HMMData`.
    """
    if isinstance(sequences, Partitions):
        return DaskHMMData(sequences, partial(hold_sequences, device=device, double=double))
    chosen = torch_device(device, sequences.X)
    if chosen is None:
        return NumpyHMMData(Sequences(to_numpy(sequences.X), *sequences[1:]))
    from skhmmgmm._backends.torch.hmm.data import TorchHMMData

    if double:
        X = sequences.X
        doubled = X.double() if is_torch_array(X) else X.astype(np.float64, copy=False)
        sequences = sequences._replace(X=doubled)
    return TorchHMMData(sequences, chosen)


def like_input(result: Array, X: Any) -> Array:
    """Return a numeric result as a tensor on X's device if X is one, else in NumPy."""
    if not is_torch_array(X):
        return to_numpy(result)
    if not is_torch_array(result) and result.dtype.kind not in "biuf":
        return result
    import torch

    result = result if is_torch_array(result) else torch.as_tensor(result, device="cpu")
    if result.is_floating_point() and (X.dtype == torch.float32 or not has_float64(X.device)):
        result = result.float()
    return result.to(X.device)
