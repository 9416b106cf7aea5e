"""Each peer as its best users would write it. A peer takes PyTorch inputs and returns the call to time."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from rows import NEIGHBOURS, Case, Work

Inputs = dict[str, Any]
Call = Callable[[], list[Any]]  # the output, then any gradients
Peer = Callable[[Case, Inputs, Any], Call]  # the last argument is the cotangent, or None
# The largest pair matrix that a peer may store, in elements; above it the peer works in chunks of rows.
CHUNK_ELEMENTS = {"cuda": 2**30, "cpu": 2**24}


def broadcast(xp: Any, work: Work, a: Any, b: Any, *rest: Any) -> Any:
    return work.finish(xp, work.term(xp, a[:, None, :], b[None, :, :]).sum(-1), *rest)


def product_form(xp: Any, work: Work, a: Any, b: Any, *rest: Any) -> Any:
    """|a|^2 + |b|^2 - 2ab, which loses digits between close rows."""
    squares = (a * a).sum(1)[:, None] + (b * b).sum(1)[None, :] - 2 * (a @ b.T)
    return work.finish(xp, squares.clip(1e-30), *rest)


def arrays(inputs: Inputs) -> list[Any]:
    return [value for value in inputs.values() if isinstance(value, torch.Tensor)]


def with_autograd(function: Callable[..., Any], inputs: Inputs, cotangent: Any) -> Call:
    values, leaves = list(inputs.values()), arrays(inputs)
    if cotangent is None:
        return lambda: [function(*values)]

    def call() -> list[Any]:
        output = function(*values)
        return [output, *torch.autograd.grad(output, leaves, cotangent)]

    return call


def in_chunks(case: Case, function: Callable[..., Any], inputs: Inputs, cotangent: Any) -> Call:
    n, m, _ = case.sizes
    chunks = -(-n * m // CHUNK_ELEMENTS[case.device])
    if chunks == 1:
        return with_autograd(function, inputs, cotangent)
    rows = -(-n // chunks)

    def call() -> list[Any]:
        parts = []
        for start in range(0, n, rows):
            part = slice(start, start + rows)
            weights = None if cotangent is None else cotangent[part]
            parts.append(with_autograd(function, inputs | {"a": inputs["a"][part]}, weights)())
        columns = list(zip(*parts, strict=True))
        return [torch.cat(column) for column in columns[:2]] + [sum(column) for column in columns[2:]]

    return call


def torch_cdist(case: Case, inputs: Inputs, cotangent: Any, **options: Any) -> Call:
    return with_autograd(partial(torch.cdist, **options), inputs, cotangent)


def torch_eager(case: Case, inputs: Inputs, cotangent: Any, form: Any) -> Call:
    return in_chunks(case, partial(form, torch, case.row.work), inputs, cotangent)


def torch_compiled(case: Case, inputs: Inputs, cotangent: Any, form: Any) -> Call:
    torch.compiler.reset()
    function = torch.compile(partial(form, torch, case.row.work), dynamic=False)
    return in_chunks(case, function, inputs, cotangent)


def jax_jit(case: Case, inputs: Inputs, cotangent: Any, form: Any) -> Call:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_default_matmul_precision", "highest")
    device = jax.devices(case.device)[0]
    names = [name for name, value in inputs.items() if isinstance(value, torch.Tensor)]
    values = [jax.device_put(value.detach().cpu().numpy(), device) for value in arrays(inputs)]

    def function(*given: Any) -> Any:
        return form(jnp, case.row.work, *(inputs | dict(zip(names, given, strict=True))).values())

    def with_gradients(weights: Any, *given: Any) -> list[Any]:
        output, pull_back = jax.vjp(function, *given)
        return [output, *pull_back(weights)]

    if cotangent is not None:
        values.insert(0, jax.device_put(cotangent.cpu().numpy(), device))
    jitted = jax.jit(with_gradients if cotangent is not None else lambda *given: [function(*given)])
    # XLA's search for a tiling of the broadcast form did not end within a minute on a GPU.
    untuned = case.device == "cuda" and form is broadcast and case.sizes[2] > 3
    compiled = jitted.lower(*values).compile({"xla_gpu_autotune_level": 0} if untuned else None)
    needed = compiled.memory_analysis().temp_size_in_bytes
    if needed > {"cuda": 60e9, "cpu": 12e9}[case.device]:
        raise MemoryError(f"needs {needed / 2**30:.0f} GiB")
    return lambda: jax.block_until_ready(compiled(*values))


def numpy_product(case: Case, inputs: Inputs, cotangent: Any) -> Call:
    a, b = (value.detach().numpy() for value in arrays(inputs))

    def call() -> list[Any]:
        d = (-2 * a) @ b.T
        d += (a * a).sum(1)[:, None]
        d += (b * b).sum(1)
        np.sqrt(np.maximum(d, 1e-30, out=d), out=d)
        if cotangent is None:
            return [d]
        g = cotangent.numpy() / d
        return [d, a * g.sum(1)[:, None] - g @ b, b * g.sum(0)[:, None] - g.T @ a]

    return call


def keops(case: Case, inputs: Inputs, cotangent: Any) -> Call:
    from pykeops.torch import LazyTensor

    def function(a: Any, b: Any, s: float = 1, w: Any = None) -> Any:
        squares = LazyTensor(a[:, None, :]).sqdist(LazyTensor(b[None, :, :]))
        if w is None:
            return squares.argKmin(NEIGHBOURS, dim=1)
        exponents, weights = squares * (-1 / s), LazyTensor(w[None, :, None])
        if case.row.work.kind == "logsumexp":
            return (exponents + weights).logsumexp(dim=1)[:, 0]
        return (exponents.exp() * weights).sum(dim=1)[:, 0]

    return with_autograd(function, inputs, cotangent)


def faiss_flat(case: Case, inputs: Inputs, cotangent: Any) -> Call:
    import faiss

    a, b = (value.numpy() for value in arrays(inputs))
    return lambda: [faiss.knn(a, b, NEIGHBOURS)[1]]


def peers_of(case: Case) -> dict[str, Peer]:
    kind, on_cpu = case.row.work.kind, case.device == "cpu"
    if case.row.name == "L1":
        return {"torch.cdist": torch_cdist}
    if kind == "nearest":
        found: dict[str, Peer] = {"KeOps": keops, "torch topk": partial(torch_eager, form=product_form)}
        return found | ({"FAISS": faiss_flat} if on_cpu else {})
    found = {
        "torch.compile": partial(torch_compiled, form=broadcast),
        "JAX": partial(jax_jit, form=broadcast),
    }
    if kind == "euclidean" or (kind == "kernel sum" and case.sizes[2] > 3):
        found["torch.compile, product form"] = partial(torch_compiled, form=product_form)
        found["JAX, product form"] = partial(jax_jit, form=product_form)
    if kind == "euclidean":
        found["torch.cdist, product form"] = torch_cdist
        found |= {"NumPy, product form": numpy_product} if on_cpu else {}
    elif kind == "manhattan":
        found["torch.cdist"] = partial(torch_cdist, p=1)
    elif kind != "chi-square":
        found["KeOps"] = keops
    return found
