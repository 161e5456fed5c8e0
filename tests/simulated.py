"""A stand-in for a GPU. Its tensors say that they are on `meta`, and hold real numbers on the CPU.

So the code takes every branch that it takes on a GPU, and its answers can be compared. As on CUDA, an op that
mixes devices fails. Whatever would make the host wait for CUDA's stream is recorded.
"""

import time
import traceback
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

import coma_torch

DEVICE = torch.device("meta")
_WAITING = {"_local_scalar_dense", "nonzero", "equal", "_unique2", "bincount", "masked_select", "_linalg_check_errors"}
_INDEXING = {"index", "index_put", "index_put_"}


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    seconds_freeing = 0.0

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        remote = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=DEVICE, **layout)
        remote.held = held
        return remote

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        raise AssertionError("A tensor of the simulated device was used outside `simulation`.")

    def __del__(self):
        start = time.perf_counter()
        del self.held  # a GPU's allocator would keep the memory
        Remote.seconds_freeing += time.perf_counter() - start

    def __repr__(self):
        return f"Remote({tuple(self.shape)})"


class Waits(Counter):
    """Counts by where they happened. Beside them: the ops that would launch a kernel, and the simulator's seconds.

    Those are all the time inside torch, less that of the ops that the host itself runs.
    """

    launches = 0
    seconds = 0.0


def _record(waits):
    ours = [frame for frame in traceback.extract_stack() if frame.filename.startswith(coma_torch.__path__[0])]
    waits.update([" < ".join(f"{frame.name}:{frame.lineno}" for frame in ours[:-4:-1])] if ours else [])


class _Ops(TorchDispatchMode):
    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, op.__name__.split(".")[0]
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        reads, target = any(isinstance(t, Remote) for t in tensors), kwargs.get("device")
        if not reads and target != DEVICE:
            start = time.perf_counter()
            result = op(*args, **kwargs)
            self.waits.seconds -= time.perf_counter() - start
            return result
        mixed = reads and any(not isinstance(t, Remote) and t.ndim for t in tensors)
        if name in ("_to_copy", "copy_"):
            source, to_device = (args[0], (target or args[0].device) == DEVICE)
            source, to_device = (args[1], args[0].is_meta) if name == "copy_" else (source, to_device)
            blocking = not (kwargs.get("non_blocking") or args[2:] == (True,))
            waiting = source.is_meta != to_device and (blocking or not to_device) and source.numel() > 0
            waiting = waiting and not (name == "copy_" and to_device and not source.ndim)
        elif name in _INDEXING:
            indices = [index for index in args[1] if index is not None]
            assert args[0].is_meta and all(t.is_meta or not t.ndim for t in args[2:3]), f"{op} mixes devices"
            waiting = any(index.dtype == torch.bool or not index.is_meta for index in indices)
        else:
            assert not mixed, f"{op} mixes devices"
            waiting = name in _WAITING
        if waiting:
            _record(self.waits)
        plain_args, plain = tree_map_only(Remote, lambda t: t.held, (args, kwargs))
        result = op(*plain_args, **plain | ({"device": torch.device("cpu")} if target else {}))
        self.waits.launches += not op.is_view
        if target not in (None, DEVICE) or (name == "copy_" and not args[0].is_meta):
            return result
        if op._schema.is_mutable and isinstance(result, torch.Tensor):
            return kwargs.get("out", args[0])
        result = tree_map_only(torch.Tensor, Remote, result)
        return return_and_correct_aliasing(op, args, kwargs, result) if reads and op.is_view else result


class _Functions(TorchFunctionMode):
    """The calls that move data without going through an op."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, function, types, args=(), kwargs=None):
        start, freeing = time.perf_counter(), Remote.seconds_freeing
        result = self._call(function, args, kwargs or {})
        self.waits.seconds += time.perf_counter() - start
        Remote.seconds_freeing = freeing  # counted just now
        return result

    def _call(self, function, args, kwargs):
        name = getattr(function, "__name__", "")
        remote = bool(args) and isinstance(args[0], Remote)
        if name in ("tensor", "as_tensor") and not remote and torch.device(kwargs.get("device") or "cpu") == DEVICE:
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if remote and name == "new_tensor":
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if remote and (name == "tolist" or (name == "numpy" and kwargs.get("force"))):
            return function(args[0].detach().cpu())
        if remote and name in ("__getitem__", "__setitem__"):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(part, dtype=torch.long) if isinstance(part, list) else part for part in index)
            return function(args[0], index, *args[2:])
        return function(*args, **kwargs)


@contextmanager
def simulation():
    """Inside, `DEVICE` computes. Yields the count of waits by where they happened."""
    waits = Waits()

    class Generator(torch.Generator):
        def __new__(cls, device="cpu"):
            return super().__new__(cls, "cpu")

        def __init__(self, device="cpu"):
            pass

    # Views of a subclass cannot be made in inference mode.
    with mock.patch.multiple(torch, Generator=Generator, inference_mode=torch.no_grad), _Functions(waits), _Ops(waits):
        yield waits
