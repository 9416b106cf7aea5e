"""Formulas in PyTorch's graphs and forward mode, on the arrays of JAX and CuPy, and as SciPy's operators."""

import os
import pickle
import threading

import numpy as np
import pytest
import ricci
import torch
from scipy.sparse.linalg import lsqr
from support import DISTANCES, assert_close, pair_distances
from torch.autograd import forward_ad

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
distances = ricci.formula(DISTANCES)
nearest = ricci.formula(f"{DISTANCES}; y[i] = s * min[j < n](d[i,j]); at[i] = argmin[j < n](d[i,j])")


def by_ricci(a, b, s):
    found = nearest(a=2 * a, b=b, s=s, n=3)
    return found.y.sin().sum() + distances(a, b).mean(), found.at + 1


def by_torch(a, b, s):
    y, at = torch.cdist(2 * a, b[:3]).min(1)
    return (s * y).sin().sum() + torch.cdist(a, b).mean(), at + 1


def check_against_torch(function, device, sizes):
    for step, n in enumerate(sizes):
        a, b = (torch.rand(k, 3, dtype=torch.float64, device=device, requires_grad=True) for k in (n, 4))
        s = 0.5 if len(set(sizes)) == 1 else 0.5 + step
        (got, got_at), (want, want_at) = function(a, b, s), by_torch(a, b, s)
        assert got_at.tolist() == want_at.tolist()
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(torch.autograd.grad(got, (a, b)), torch.autograd.grad(want, (a, b)))


def test_one_compiled_graph_with_gradients_at_changing_sizes(compiled):
    torch.compiler.reset()
    # Inductor's own code for a CPU takes long to build, and adds nothing here.
    backend = "inductor" if compiled.name == "cuda" else "aot_eager"
    check_against_torch(torch.compile(by_ricci, fullgraph=True, backend=backend), compiled.name, [5, 5, 7, 2])


def test_compiled_into_cuda_graphs(gpu):
    torch.compiler.reset()
    skipped = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    check_against_torch(torch.compile(by_ricci, fullgraph=True, mode="reduce-overhead"), gpu, [5] * 4)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skipped


def test_other_calls_interrupt_the_graph():
    def function(a, out):
        distances(a, a, out=out)
        return distances(a, [[0.0, 0.0]]) + out

    a = torch.tensor([[3.0, 4.0]])
    assert torch.compile(function, backend="eager")(a, torch.ones(1, 1)).tolist() == [[5]]


def test_a_ragged_call_inside_a_compiled_function():
    total, x = ricci.formula("y[s] = sum[t](x[s,t]) * w[s]"), ricci.ragged([torch.ones(2), torch.ones(3)])
    assert torch.compile(lambda w: total(x, 2 * w) + 1, backend="eager")(torch.ones(2)).tolist() == [5, 7]


def test_an_exported_program():
    class Model(torch.nn.Module):
        def forward(self, a):
            return distances(a, a + 1)

    program = torch.export.export(Model(), (torch.ones(1, 4),))
    assert "ricci.call" in str(program.graph)
    assert program.module()(torch.zeros(1, 4)).tolist() == [[2]]


def test_the_operator_meets_the_rules_of_pytorch():
    from ricci._torch_operator import operator

    tensors = [torch.rand(n, 3, requires_grad=True) for n in (2, 4)]
    torch.library.opcheck(operator, (distances.options(threads=np.int64(1))._recipe, tensors, [], "tt"))


def library_on(name, device):
    """Its module, and a function that makes its arrays on the device."""
    module = pytest.importorskip(name)
    if name == "cupy":
        return module, module.asarray
    if device == "cuda" and module.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")
    return module, lambda array: module.device_put(array, module.devices(device)[0])


def on_host(array):
    return array.get() if hasattr(array, "get") else np.asarray(array)


def check_library(rng, place):
    a, b = rng.random((30, 5), "float32"), rng.random((5, 20), "float32")
    left, right = place(a), place(b).T
    d = distances(left, right)
    assert (type(d), d.device) == (type(left), left.device)
    assert_close(on_host(d), pair_distances(a, b.T), 1e-5)
    gather = ricci.formula("y[i] = s * x[at[i], 0]; total = sum[i](x[i, 1])")
    y, total = gather(2, left.astype("float16"), place(np.array([3, 1], "int8")))
    assert_close(on_host(y), 2 * a.astype("float16")[[3, 1], 0], 0)
    assert (type(total), total.shape) == (type(left), ())
    with pytest.raises(ricci.BoundsError):
        gather(2, left, place(np.array([30], "int32")))
    x = ricci.ragged([left[:2].T, left[2:9].T], axis=1)
    batch = pickle.loads(pickle.dumps(x.take([1, 0, 1])))
    assert type(x.values) is type(x.offsets) is type(batch.values) is type(left)
    assert (
        batch.tolist()
        == x.to("cpu").take([1, 0, 1]).tolist()
        == [a[2:9].tolist(), a[:2].tolist(), a[2:9].tolist()]
    )
    centred = ricci.formula("y[s,t,f] = x[s,t,f] - mean[u](x[s,u,f])")(x)
    assert type(centred.values) is type(left)
    assert_close(on_host(centred[1]), a[2:9] - a[2:9].mean(0, "float64"), 1e-6, 1)


def test_jax_arrays(compiled, rng):
    _, place = library_on("jax", compiled.name)
    check_library(rng, place)
    with pytest.raises(ricci.ArgumentError, match="writable"):
        distances(*[place(np.ones((1, 1), "float32"))] * 2, out=place(np.ones((1, 1), "float32")))


def test_cupy_arrays(gpu, rng):
    cupy, place = library_on("cupy", gpu)
    check_library(rng, place)
    double, x, out = ricci.formula("y[i] = 2 * x[i]"), cupy.zeros(10**6), cupy.zeros(10**6)
    double(x, out=out)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(300):
            x += 1
        assert double(x, out=out) is out
        assert out.min() == double(x[::-1]).min() == 600
    assert distances(torch.zeros(1, 1, device=gpu), cupy.ones((1, 1))).tolist() == [[1]]


def test_a_linear_operator(compiled, rng):
    blur = ricci.formula("y[i,c] = sum[k](w[k] * x[i+k,c])")
    w, place = (
        rng.random(3),
        (lambda array: torch.tensor(array, device="cuda")) if compiled.name == "cuda" else np.array,
    )
    operator = blur.linear_operator("x", w=place(w), x=place(np.zeros((7, 2))))
    matrix = np.kron(sum(w[k] * np.eye(5, 7, k) for k in range(3)), np.eye(2))
    assert_close(operator @ np.eye(14), matrix)
    assert_close(operator.T @ np.eye(10), matrix.T)
    y = rng.random(10)
    assert_close(lsqr(operator, y, atol=1e-14, btol=1e-14)[0], np.linalg.pinv(matrix) @ y, 1e-8, 1)
    np.testing.assert_allclose(operator.H @ (y + 2j), matrix.T @ (y + 2j))


@pytest.mark.parametrize("term", ["x[i] + 1", "x[i]^2", "abs(x[i])", "log(x[i])"])
def test_only_a_linear_formula_is_an_operator(term):
    with pytest.raises(ricci.ArgumentError, match="not linear in 'x'"):
        ricci.formula(f"y[i] = {term}").linear_operator("x", np.zeros(5))


def test_other_threads_run_during_a_call():
    """The second thread can see a result half written only if the call has let go of the interpreter."""
    slow = ricci.formula("y[i] = sum[j](sin(x[i] * x[j]))").options(threads=1)
    x, out = np.linspace(1, 2, 8000), np.empty(8000)

    def is_seen_partly():
        out.fill(np.inf)
        call = threading.Thread(target=slow, args=(x,), kwargs={"out": out})
        call.start()
        seen = False
        while call.is_alive():
            first, last = out[:: len(out) - 1].tolist()
            seen |= first < last == np.inf
        return seen

    assert any(is_seen_partly() for _ in range(50))


cubes = ricci.formula("y[i] = sum[k](x[i,k]^3)")
picks = ricci.formula("y[i] = s * x[i,at[i]] * w[i]; top[i] = argmax[k](x[i,k])")
POINT, DIRECTION = torch.linspace(-1, 2, 24, dtype=torch.float64).reshape(2, 3, 4)
LAYOUT = ricci.Params(x=POINT)


def plain_cubes(x):
    return (x**3).sum(1)


def plain_rows(x):
    return torch.stack([(x[0, :1] ** 3).sum(), (x[0, 1:] ** 3).sum()])


def plain_distances(x):
    return (x[:, None] - POINT - 5).norm(dim=2)


# Each with the same in PyTorch alone.
DENSE_CALLS = {
    "dense": (lambda x: cubes(x), plain_cubes),
    "mixed": (
        lambda x: torch.mul(*picks(2, x, torch.arange(3), np.ones(3))),
        lambda x: 2 * x.diagonal() * x.argmax(1),
    ),
    "params": (lambda x: cubes(LAYOUT.like(x.flatten())), plain_cubes),
    "new params": (lambda x: cubes(ricci.Params(x=x)), plain_cubes),
    "cdist": (lambda x: ricci.cdist(x, POINT + 5), plain_distances),
    "knn": (lambda x: ricci.knn(x, POINT + 5, 2)[0], lambda x: plain_distances(x).sort()[0][:, :2]),
}
RAGGED_CALLS = {
    "ragged": (lambda x: cubes(ricci.Ragged(x[0], [0, 1, 4])), plain_rows),
    "list": (lambda x: cubes([x[0, :1], x[0, 1:]]), plain_rows),
    "batch": (lambda x: cubes(ricci.Ragged(x[0], [0, 1, 4])[[1, 0]]), lambda x: plain_rows(x).flip(0)),
}


def tangent_of(function, point=POINT):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(point, DIRECTION))).tangent


@pytest.mark.parametrize("name", DENSE_CALLS | RAGGED_CALLS)
def test_the_forward_mode_keeps_its_tangent(name):
    ours, plain = (DENSE_CALLS | RAGGED_CALLS)[name]
    ours(POINT)  # so that the call has a plan, and may take the quick way
    torch.testing.assert_close(tangent_of(ours), tangent_of(plain))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "transform",
    [
        lambda f: torch.func.jvp(f, (POINT,), (DIRECTION,)),
        lambda f: torch.func.linearize(f, POINT)[1](DIRECTION),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f))(POINT),
        lambda f: torch.func.hessian(lambda x: f(x).sum())(POINT),
        lambda f: tangent_of(
            lambda x: torch.autograd.grad(f(x).sum(), x, create_graph=True)[0], POINT.clone().requires_grad_()
        ),
    ],
    ids=["jvp", "linearize", "jacfwd twice", "hessian", "over reverse"],
)
def test_transforms_on_the_forward_mode(transform):
    torch.testing.assert_close(transform(lambda x: cubes(x)), transform(plain_cubes))


def test_what_would_drop_a_tangent_is_refused():
    loss = ricci.formula("loss = sum[i,k](x[i,k]^2)")
    for call in (
        lambda x: cubes(x, out=torch.empty(3, dtype=torch.float64)),
        lambda x: loss.value_and_grad(LAYOUT.like(x.flatten())),
        lambda x: loss.jacobian(LAYOUT.like(x.flatten())),
    ):
        with pytest.raises(ricci.ArgumentError, match=r"tangent|forward mode"):
            tangent_of(call)


def trace(function):
    # In PyTorch 2.16 the function has only its private name.
    return torch.jit._trace.trace(function, POINT.clone(), check_trace=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", DENSE_CALLS)
def test_a_trace_is_right(name):
    ours, plain = DENSE_CALLS[name]
    ours(POINT)
    torch.testing.assert_close(trace(ours)(DIRECTION.flip(1)), plain(DIRECTION.flip(1)))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", RAGGED_CALLS)
def test_a_trace_of_ragged_rows_is_refused(name):
    with pytest.raises(ricci.ArgumentError, match=r"torch\.jit\.trace"):
        trace(RAGGED_CALLS[name][0])
