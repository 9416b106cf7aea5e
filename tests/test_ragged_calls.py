"""Formulas called on ragged arguments, in each form that those come in."""

import gc
import pickle
import weakref

import numpy as np
import pyarrow
import pytest
import ricci
import torch
from support import assert_close

ROWS = [
    np.array(row, float).reshape(-1, 2) for row in ([[1, 2], [3, 5]], [], [[7, 4]], [[0, 1], [2, 2], [6, 9]])
]
W = np.array([2.0, -1])
PROJECT = "y[s,t] = sum[f](x[s,t,f] * w[f])"
LOSS = "loss = sum[s](sum[t](tanh(sum[f](x[s,t,f] * w[f]) + b))^2)"


def on(device, array, **options):
    return torch.tensor(array, device=device, **options)


@pytest.mark.parametrize(
    "form",
    [
        list,
        ricci.ragged,
        lambda rows: [row.tolist() for row in rows],
        lambda rows: np.array(rows, object),
        lambda rows: ricci.ragged(rows).to_arrow(),
        lambda rows: pyarrow.array(
            [row.tolist() for row in rows], pyarrow.list_(pyarrow.list_(pyarrow.float64(), 2))
        ),
        lambda rows: ricci.Ragged(np.asfortranarray(np.concatenate(rows)), [0, 2, 2, 3, 6]),
    ],
)
def test_ragged_results(backend, form):
    y = backend(PROJECT, x=form(ROWS), w=W)
    assert (type(y), type(y.values)) == (ricci.Ragged, np.ndarray)
    assert y.tolist() == [(row @ W).tolist() for row in ROWS]


def test_lists_of_one_length_stay_dense():
    assert ricci.formula(PROJECT)([ROWS[0], ROWS[0]], W).shape == (2, 2)


def test_lists_go_to_the_device_of_the_other_arguments(compiled):
    y = ricci.formula(PROJECT)(ROWS, on(compiled.name, W))
    assert (y.values.device.type, y.tolist()) == (compiled.name, [(row @ W).tolist() for row in ROWS])


def test_jagged_tensors_give_jagged_results_and_gradients(compiled):
    parts = [on(compiled.name, row) for row in ROWS]
    x = torch.nested.nested_tensor(parts, layout=torch.jagged, requires_grad=True)
    y = ricci.formula("y[s,t,f] = x[s,t,f] * (t + 1)")(x)
    (y + x).values().sum().backward()
    assert [row.tolist() for row in x.grad.unbind()] == [[[t + 2] * 2 for t in range(len(row))] for row in ROWS]


def test_results_go_into_given_rows(compiled):
    project, x = compiled.formula(PROJECT), ricci.ragged(ROWS)
    for out in (x.with_values(np.zeros(6)), ricci.Ragged(np.zeros(6), x.offsets)):
        assert project(x, W, out=out) is out
        assert out.tolist() == [(row @ W).tolist() for row in ROWS]
    for out in (ricci.Ragged(np.zeros(6), [0, 1, 2, 3, 6]), np.zeros(6)):
        with pytest.raises(ricci.ArgumentError, match="a Ragged with the lengths of the result"):
            project(x, W, out=out)


def test_lengths_that_come_from_values_are_read_in_each_call(compiled):
    cut, lengths = compiled.formula("y[s,t] = x[s,t] where t < n[s]"), np.array([1, 2])
    assert cut(x=np.eye(2), n=lengths).tolist() == [[1], [0, 1]]
    lengths[:] = 2, 1
    assert cut(x=np.eye(2), n=lengths).tolist() == [[1, 0], [0]]


def test_a_dense_call_may_give_ragged_results():
    triangle = ricci.formula("y[i,j] = x[i,j] where j < i")
    assert triangle(np.ones((3, 3))).tolist() == triangle(np.ones((3, 3))).tolist() == [[], [1], [1, 1]]


def test_explain_and_errors():
    project = ricci.formula(PROJECT)
    assert "kernel" in project.explain(ROWS, W)
    with pytest.raises(ricci.ArgumentError, match=r"'x': row 1 has the shape 1 x 3"):
        project([np.ones((2, 2)), np.ones((1, 3))], W)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_flat_gradient_for_each_batch(compiled, order):
    x, loss = ricci.ragged(ROWS, device=compiled.name), ricci.formula(f"{PROJECT}; {LOSS}")
    p = ricci.Params(w=W / 9, b=0.1, order=order, device=compiled.name)
    for numbers in ([0, 3], [3, 0], [2, 1, 0], [1]):
        (y, value), gradient = loss.value_and_grad(p, x=x.take(numbers), of="loss")
        flat = torch.tensor(p.flat.tolist(), dtype=torch.float64, requires_grad=True)
        want = sum((torch.tensor(ROWS[i]) @ flat[:2] + flat[2]).tanh().sum() ** 2 for i in numbers)
        assert y.lengths.tolist() == [len(ROWS[i]) for i in numbers]
        assert_close(value.item(), want.item())
        assert_close(gradient.flat.tolist(), torch.autograd.grad(want, flat)[0])


@pytest.mark.parametrize("text", [LOSS, "y[s,t] = exp(b * sum[f](x[s,t,f] * w[f]) - mean[u](x[s,u,0]))"])
def test_first_and_second_derivatives_by_autograd(compiled, text):
    formula, rows = ricci.formula(text), ricci.ragged(ROWS)

    def call(values, w, b):
        result = formula(x=rows.with_values(values), w=w, b=b)
        return result.values if isinstance(result, ricci.Ragged) else result

    inputs = [on(compiled.name, array, requires_grad=True) for array in (rows.values / 9, W, np.array(0.3))]
    assert torch.autograd.gradcheck(call, inputs, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(call, inputs, nondet_tol=1e-12)


def test_gradients_reach_a_list_of_tensors():
    parts = [torch.ones(length, requires_grad=True) for length in (1, 3)]
    ricci.formula("y = sum[s](mean[t](x[s,t]))")(parts).backward()
    torch.testing.assert_close([part.grad for part in parts], [torch.ones(1), torch.ones(3) / 3])


def test_old_batches_are_let_go():
    project, x = ricci.formula(PROJECT), ricci.ragged(ROWS)
    project(x.take([0, 3]), W)
    [[first]] = [[weakref.ref(plan) for plan in plans] for plans in project._ragged_plans.values()]
    for _ in range(100):
        project(x.take([0, 3]), W)
    gc.collect()
    assert first() is None


def test_a_cuda_graph_keeps_its_rows(gpu):
    total, x = ricci.formula("y[s] = sum[t,f](x[s,t,f])"), ricci.ragged(ROWS, device=gpu)
    values = x.values
    total(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = total(x)
        with pytest.raises(ricci.DeviceError, match="captured"):
            x.take([0])
    del x
    for _ in range(100):
        total(ricci.ragged(ROWS[::-1], device=gpu))
    values += 1
    graph.replay()
    assert y.tolist() == [(row + 1).sum() for row in ROWS]


def test_parameters_follow_their_memory_after_a_gradient():
    loss, x = ricci.formula("loss = sum[s,t,f](x[s,t,f] * w[f]^2) / 2"), [[[1.0, 1]], []]
    p = ricci.Params(w=torch.ones(2, dtype=torch.float64))
    loss.value_and_grad(p, x=x)
    copies = [pickle.loads(pickle.dumps(p)), p.copy(), p]
    p.flat.data = torch.zeros(2, dtype=torch.float64)
    for number, params in enumerate(copies):
        params["w"] = number + 2.0
        assert loss.value_and_grad(params, x=x)[1].flat.tolist() == [number + 2] * 2


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_repeated_gradient_call_sees_every_change(convert):
    f = ricci.formula("loss = sum[s,t](a * x[s,t] + b * y[s,t])")
    x, y = (ricci.ragged([convert(np.full(n, fill)) for n in (1, 2)]) for fill in (1.0, 10.0))
    params = ricci.Params(a=convert(np.array(2.0)), b=convert(np.array(3.0)))
    out = params.copy()

    def gradient(params, *values, **named):
        return f.value_and_grad(params, *values, **named)[1].flat.tolist()

    for _ in range(2):
        assert gradient(params, x=x, y=y, out=out) == gradient(params, y=y, x=x) == [3, 30]
        assert gradient(params, y, y=x) == gradient(params, y, x) == [30, 3]
        assert gradient(params.freeze("a"), x=x, y=y, out=out) == [0, 30]
        assert gradient(params.unfreeze(), x=x.take([1]), y=y.take([1]), out=out) == [2, 20]
        assert gradient(ricci.Params(b=params["b"], a=params["a"]), x=x, y=y) == [30, 3]
        with pytest.raises(ricci.ArgumentError, match="no value was given for 'y'"):
            gradient(params, x=x, y=None)
        with pytest.raises(ricci.ArgumentError):
            gradient(params, x=x.take([0]), y=y.take([1]))


def test_tensors_that_need_preparing_are_not_taken_as_they_are():
    double, ones = ricci.formula("y[i] = 2 * x[i]"), torch.ones(3)
    for dtype in (torch.float32, torch.float16, torch.bfloat16, torch.uint8, torch.int16, torch.bool):
        assert double(ones.to(dtype)).tolist() == [2, 2, 2]
    for odd in (ones.to_sparse(), ones.to("meta")):
        with pytest.raises(ricci.ArgumentError, match="'x'"):
            double(odd)


def test_a_pickled_derivative_takes_ragged_inputs():
    slope = ricci.formula("y[s] = sum[t](x[s,t]^2) + x[s,end]").vjp("x")
    copy = pickle.loads(pickle.dumps(slope))
    assert copy(ricci.ragged([[1.0, 2], [3.0]]), np.array([1.0, 10])).tolist() == [[2, 5], [70]]
