"""The option dtype="autocast", which stands for another type in each call."""

import sys
from collections.abc import Sequence
from typing import Any

AUTOCAST_TYPES = (None, "float16", "bfloat16")


def autocast_type(values: Sequence[Any]) -> str | None:
    """That of `torch.autocast` on the device of the tensors. As in PyTorch, float64 stays as it is."""
    torch = sys.modules.get("torch")
    if torch is None:
        return None
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if not tensors or any(tensor.dtype == torch.float64 and tensor.ndim for tensor in tensors):
        return None
    device = "cuda" if any(tensor.is_cuda for tensor in tensors) else "cpu"
    if not torch.is_autocast_enabled(device):
        return None
    dtype = torch.get_autocast_dtype(device)
    return "float16" if dtype == torch.float16 else "bfloat16" if dtype == torch.bfloat16 else None
