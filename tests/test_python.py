"""The Python package: arrays in and out, options, errors and autograd."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ricci
import torch
from support import DISTANCES, assert_close, pair_distances

distances = ricci.formula(DISTANCES)
double = ricci.formula("y[i] = 2 * x[i]")


def test_calls_by_name_and_position(rng):
    a, b = rng.random((3, 2)), rng.random((4, 2))
    for d in (
        distances(a, b),
        distances(b=b, a=a),
        distances(a, b=b),
        pickle.loads(pickle.dumps(distances))(a, b),
    ):
        assert_close(d, pair_distances(a, b))
    both = ricci.formula("low = min[i](x[i]); high = max[i](x[i])")([3.0, 1])
    assert (both.low, both.high) == (1, 3)


def test_a_pickle_of_printed_text_opens():
    stored = (
        b"cricci._formula\n_restore\n(Vy = sum[i](i * x[i])\nI1\ncricci._plan\nOptions\n(tRtR."  # with base=1
    )
    assert pickle.loads(stored)([1.0, 10]) == 21


@pytest.mark.parametrize(
    "x",
    [
        (1, 2),
        np.array([1, 2], ">f8"),
        np.array([1, 2], "float16"),
        np.array([1, 2], "uint8"),
        np.array([(0, 1), (0, 2)], "u1,f8")["f1"],
        memoryview(np.array([1.0, 2])),
        np.frombuffer(np.array([1.0, 2]).tobytes()),
        torch.tensor([1, 2], dtype=torch.bfloat16),
        torch.tensor([-1j, -2j]).conj().imag,
    ],
    ids=lambda x: f"{type(x).__name__} of {getattr(x, 'dtype', 'numbers')}",
)
def test_other_kinds_of_array(x):
    assert double(x).tolist() == double(x).tolist() == [2, 4]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: double(), "no value was given for 'x'"),
        (lambda: double(X=[1]), "Did you mean 'x'"),
        (lambda: double([1], [2]), "2 values were given"),
        (lambda: double([1], x=[1]), "given twice"),
        (lambda: double([[1]]), r"'x' has 2 axes \(1 x 1\), but the formula gives it 1 subscript"),
        (lambda: double(np.ones(2, np.clongdouble)), "complex256"),
        (lambda: double([1, [1, 2]]), "not a rectangular array"),
        (lambda: double(np.ma.array([1.0])), "masked"),
        (lambda: double(None), "NoneType"),
        (lambda: double(torch.ones(2).to_sparse()), "dense tensor"),
        (lambda: double([1.0], out=np.zeros(2)), "the output 'y' is 1 float64, but"),
        (lambda: double([1.0], out=np.zeros(1, "int16")), "writable array"),
        (lambda: double.options(thread=2), "Did you mean 'threads'"),
        (lambda: double.options(device="gpu"), "device must be"),
        (lambda: double.vjp("z"), "'z' is not an input"),
        (lambda: double.grad("x"), "needs a scalar output"),
        (lambda: double.vjp("x")([1], [1.0]), "integers have no derivative"),
        (lambda: double.vjp("x")([1.0], [1.0, 2]), "extents disagree"),
        (lambda: ricci.formula("y[i] = i where i < n")(2.5), "not a whole number"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises(ricci.ArgumentError, match=words):
        call()


def test_a_result_too_large_for_memory_is_refused():
    for size in (10**7, 10**10):
        with pytest.raises(MemoryError, match="iB"):
            ricci.formula("y[i,j] = 1.0 where i < n, j < n")(size)


def test_results_go_into_given_memory(compiled, rng):
    a, b = rng.random((40, 20)), rng.random((30, 20))
    whole = np.full((60, 40), -1.0)
    out = whole[::2].T
    assert compiled.formula(DISTANCES)(a, b, out=out) is out
    assert_close(out, pair_distances(a, b))
    assert np.all(whole[1::2] == -1)


def test_an_output_that_overlaps_an_input_is_refused():
    x = np.arange(5.0)
    with pytest.raises(ricci.ArgumentError, match="overlaps 'x'"):
        double(x[:4], out=x[1:])
    assert x.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (16, 8), (-8, 16)])
def test_an_output_that_overlaps_itself_is_refused(strides):
    out = np.lib.stride_tricks.as_strided(np.zeros(20)[5:], (3, 3), strides)
    with pytest.raises(ricci.ArgumentError, match="overlap"):
        distances(np.ones((3, 2)), np.ones((3, 2)), out=out)


def test_an_output_whose_axes_interleave_is_taken(rng):
    out = np.lib.stride_tricks.as_strided(np.zeros(20), (3, 3), (24, 32))
    a, b = rng.normal(size=(2, 3, 2))
    distances(a, b, out=out)
    assert np.allclose(out, np.linalg.norm(a[:, None] - b, axis=2))


def test_shapes_follow_a_scalar():
    count = ricci.formula("y[i] = i where i < n")
    assert [count(n).tolist() for n in (2, 3, 2, np.int32(1))] == [[0, 1], [0, 1, 2], [0, 1], [0]]


def test_large_results_do_not_share_memory():
    first, second = double(np.ones(10**6)), double(np.zeros(10**6))
    del second
    double(np.full(10**6, 5.0))
    assert np.all(first == 2)


def test_threads_share_a_formula(rng):
    inputs = [rng.random((200 + n, 30)) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for a, d in zip(inputs, pool.map(lambda a: distances(a, a), inputs), strict=True):
            assert_close(d, pair_distances(a, a), 1e-13)


@pytest.mark.parametrize(
    "text",
    [
        DISTANCES,
        "y[i] = logsumexp[j](-sum[k]((a[i,k] - b[j,k])^2))",
        "y[i] = min[j](sum[k](a[i,k] * b[j,k])^2); z = sum[j](b[j,0] * b[end,1]^2); at[i] = argmax[k](a[i,k])",
    ],
)
def test_first_and_second_derivatives_by_autograd(compiled, text):
    torch.manual_seed(0)
    inputs = [torch.randn(n, 2, dtype=torch.float64, device=compiled.name, requires_grad=True) for n in (3, 4)]
    formula = ricci.formula(text)
    assert torch.autograd.gradcheck(formula, inputs, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(formula, inputs, nondet_tol=1e-12)


def test_gradients_take_the_type_and_device_of_their_input(compiled):
    x = torch.ones(3, device=compiled.name, requires_grad=True)
    s = torch.tensor(2.0, dtype=torch.float64, requires_grad=True)
    y = ricci.formula("y[i] = s * x[i]^2 + c")(s, x, 1)
    assert (y.dtype, y.device) == (torch.float32, x.device)
    y += 1
    y.sum().backward()
    assert (s.grad.item(), s.grad.dtype, x.grad.tolist()) == (3, torch.float64, [4, 4, 4])


def test_autograd_notices_a_write_through_out():
    w, x = torch.ones(2, requires_grad=True), torch.ones(2)
    loss = (w * x).sum()
    double(torch.ones(2), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_work_is_ordered_on_the_callers_stream(gpu):
    x = torch.zeros(10**6, device=gpu)
    double(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x += 1
        assert double(x).min().item() == 2


def test_a_call_inside_a_cuda_graph(gpu):
    gather = ricci.formula("y[i] = x[at[i]]")
    x, at = torch.arange(4.0, device=gpu), torch.tensor([3, 1], device=gpu)
    gather(x, at)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = gather(x, at)
    x += 10
    graph.replay()
    assert y.tolist() == [13, 11]


def test_inputs_on_two_devices_are_refused(gpu):
    with pytest.raises(ricci.ArgumentError, match="'a' is on cuda:0, but 'b' is on cpu"):
        distances(torch.ones(1, 1, device=gpu), torch.ones(1, 1))


def test_a_missing_gpu_is_explained():
    with pytest.raises(ricci.DeviceError, match=r"cuda:63|driver|CUDA could not start"):
        double.options(device="cuda:63")([1.0])


@pytest.mark.parametrize("dtype", ["float16", "uint8", ">f8"])
def test_the_data_of_a_fit_are_converted_as_those_of_a_call(dtype):
    result = ricci.fit(ricci.formula("r[i] = a - z[i]"), ricci.Params(a=1), data={"z": np.array([2, 4], dtype)})
    assert result.params["a"] == pytest.approx(3)
