"""Recurrences, against PyTorch and plain loops."""

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, packed
from torch.nn.utils.rnn import pack_sequence, unpack_sequence

BLSTM = "use lstm\nh = blstm(x, W, R, b)"
BIGRU = "use gru\nh = bigru(x, W, R, b, c)"


def weights_of(network, units):
    def both(name):
        parts = (getattr(network, f"{name}_l0{end}") for end in ("", "_reverse"))
        return torch.stack([part.unflatten(0, (-1, units)) for part in parts])

    return {"W": both("weight_ih"), "R": both("weight_hh"), "b": both("bias_ih"), "c": both("bias_hh")}


def check_network(backend, rng, kind, features, units, lengths, dtype):
    torch.manual_seed(0)
    network = kind(features, units, bidirectional=True).double()
    weights = {name: value.detach().numpy() for name, value in weights_of(network, units).items()}
    if kind is torch.nn.LSTM:
        weights["b"] = weights["b"] + weights.pop("c")
    weights = {name: value.astype(dtype) for name, value in weights.items()}
    x = ricci.Ragged(rng.normal(size=(sum(lengths), features)).astype(dtype), np.cumsum([0, *lengths]))
    frames = torch.tensor(x.values, dtype=torch.float64, requires_grad=True)
    rows = [row for row in frames.split(lengths) if len(row)]
    want = torch.cat(unpack_sequence(network(pack_sequence(rows, enforce_sorted=False))[0]))
    seed = rng.normal(size=want.shape).astype(dtype)
    want.backward(torch.tensor(seed, dtype=torch.float64))
    for parameter in network.parameters():
        parameter.data = parameter.grad
    expected = weights_of(network, units) | {"x": frames.grad}

    tolerance = 1e-5 if dtype == "float32" else 1e-12
    formula = backend.formula(BLSTM if kind is torch.nn.LSTM else BIGRU)
    assert_close(formula(x=x, **weights).values, want.detach(), tolerance, 1)
    names = ["x", *weights]
    for name, got in zip(names, formula.vjp(*names)(x=x, **weights, grad_h=x.with_values(seed)), strict=True):
        assert_close(packed(got), expected[name].detach(), tolerance, expected[name].abs().max().item())


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU], ids=["lstm", "gru"])
@pytest.mark.parametrize(("features", "units", "dtype"), [(3, 2, "float64"), (26, 21, "float32")])
def test_both_directions_equal_pytorch(backend, rng, kind, features, units, dtype):
    check_network(backend, rng, kind, features, units, [5, 0, 1, 17, 0, 2], dtype)


@pytest.mark.parametrize(
    ("units", "sequences", "dtype"),
    [(93, 1, "float32"), (93, 70, "float32"), (93, 9, "float64"), (256, 19, "float32"), (401, 11, "float32")],
)
def test_weights_of_any_size(compiled, rng, units, sequences, dtype):
    check_network(compiled, rng, torch.nn.LSTM, 26, units, list(rng.integers(8, 40, sequences)), dtype)


def lstm_inputs(rng, lengths, features=5, units=24):
    shapes = {"W": (2, 4, units, features), "R": (2, 4, units, units), "b": (2, 4, units)}
    values = rng.normal(size=(sum(lengths), features)).astype("float32")
    weights = {name: rng.normal(0, 0.2, shape).astype("float32") for name, shape in shapes.items()}
    return ricci.Ragged(values, np.cumsum([0, *lengths])), weights


def test_a_sequence_does_not_depend_on_its_batch_mates(compiled, rng):
    x, weights = lstm_inputs(rng, [9, 40, 0, 3, 25, 1, 14, 7, 30], 26)
    x.values[9:49] = np.nan
    formula = compiled.formula(BLSTM)
    together = formula(x=x, **weights)
    for rows in ([0], [4], [8, 0, 5]):
        apart = formula(x=x.take(rows), **weights)
        for place, row in enumerate(rows):
            assert_close(apart[place], together[row], 1e-6, 1)


def test_only_empty_sequences(backend, rng):
    x, weights = lstm_inputs(rng, [0, 0])
    loss = backend.formula(BLSTM + "\nloss = sum[s,t,u](h[s,t,u])")
    assert loss(x=x, **weights) == 0
    assert not loss.grad("R")(x=x, **weights).any()


def test_the_library_counts_from_one_too(rng):
    x, weights = lstm_inputs(rng, [3, 2])
    zero, one = (
        ricci.formula(BLSTM, base=base).options(backend="reference")(x=x, **weights) for base in (0, 1)
    )
    assert np.array_equal(zero.values, one.values)


def test_new_lengths_compile_nothing(rng):
    formula = ricci.formula(BLSTM + "\nloss = mean[s,t,u](h[s,t,u]^2)").grad("W", "R", "b")
    sources = set()
    for longest in (2, 9, 16, 60, 128, 700):
        x, weights = lstm_inputs(rng, [longest, *rng.integers(0, longest, 7)], 26)
        sources.add(formula.explain(x=x, **weights).split("source:")[1])
    assert len(sources) == 1


def test_batches_that_share_kernels_keep_their_own_lengths(compiled, rng):
    formula = ricci.formula(BLSTM + "\nloss = mean[s,t,u](h[s,t,u]^2 * w[s,t])").grad("W", "R", "b", "w")
    fast, reference = formula.options(**compiled.options), formula.options(backend="reference")
    for lengths in ([3, 9], [1, 0], [700, 411], [0, 20]):
        x, weights = lstm_inputs(rng, lengths, 17, 17)
        w = ricci.Ragged(rng.random(sum(lengths), "float32"), x.offsets)
        for got, want in zip(fast(x=x, w=w, **weights), reference(x=x, w=w, **weights), strict=True):
            assert_close(packed(got), packed(want), 1e-5, np.abs(packed(want)).max())
    with pytest.raises(ricci.Error, match="disagree where s = 0"):
        fast(x=x, w=ricci.Ragged(w.values, [0, 5, 20]), **weights)


def test_side_streams_follow_the_callers_stream_and_graph(gpu, rng):
    x, weights = lstm_inputs(rng, [300, 70], 26)
    formula = ricci.formula(BLSTM + "\nloss = sum[s,t,u](h[s,t,u]^2)").grad("W", "R", "b")
    want = formula(x=x, **weights).grad_R
    x, ready = x.to(gpu), {name: torch.tensor(value, device=gpu) for name, value in weights.items()}
    assert "side stream" in formula.explain(x=x, **ready)
    late, graph = torch.zeros_like(ready["R"]), torch.cuda.CUDAGraph()
    formula(x=x, **ready)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        got = formula(x=x, **ready | {"R": late.copy_(ready["R"])}).grad_R.cpu()
    assert_close(got, want, 1e-5, np.abs(want).max())
    with torch.cuda.graph(graph):
        captured = formula(x=x, **ready).grad_R.clone()
    graph.replay()
    assert_close(captured.cpu(), want, 1e-5, np.abs(want).max())


def test_the_two_directions_share_a_kernel_and_inputs_are_lifted(rng):
    x, weights = lstm_inputs(rng, [50, 70], 26)
    plan = ricci.formula(BLSTM).explain(x=x, **weights).split("source:")[0]
    assert "1 product, weights packed, beside a persistent reverse scan" in plan
    assert plan.count("pair tile") == 2


def test_a_start_of_its_own_and_only_the_end(backend, rng):
    lengths = [4, 1, 6]
    x = ricci.Ragged(rng.normal(size=(11, 9)), np.cumsum([0, *lengths]))
    start, mixing = (torch.tensor(rng.normal(size=shape), requires_grad=True) for shape in ((3, 9), (9, 9)))
    ends = []
    for state, row in zip(start, torch.tensor(x.values).split(lengths), strict=True):
        for frame in row:
            state = torch.tanh(frame + mixing @ state)
        ends.append(state)
    formula = backend.formula("""
        scan t { h[s,t,u] = tanh(x[s,t,u] + sum[v](R[u,v] * ifelse(t == first(t), h0[s,v], h[s,t-1,v]))) }
        y[s,u] = h[s,end,u]""")
    inputs = {"x": x, "R": mixing.detach().numpy(), "h0": start.detach().numpy()}
    assert_close(formula(**inputs), torch.stack(ends).detach(), 1e-12, 1)
    expected = torch.autograd.grad(torch.stack(ends).sum(), (start, mixing))
    for got, want in zip(formula.vjp("h0", "R")(**inputs, grad_y=np.ones((3, 9))), expected, strict=True):
        assert_close(got, want, 1e-11, 1)
    with pytest.raises(ricci.Error, match="out of bounds"):
        formula(**inputs | {"x": ricci.Ragged(x.values, [0, 4, 4, 11])})


HEAT = """scan t < n {
  v[t,i] = ifelse(t == 0, start[i], u[t-1,i])
  u[t,i] = ifelse(i > 0 && i < last(i), v[t,i] + rate * (v[t,i-1] - 2*v[t,i] + v[t,i+1]), v[t,i])
}
y[i] = u[end,i]"""


@pytest.mark.parametrize(("size", "schedule"), [(50, "persistent"), (600_000, "for each of")])
def test_a_state_that_is_read_at_its_end_is_not_kept(compiled, rng, size, schedule):
    formula, start = compiled.formula(HEAT), rng.normal(size=size)
    u = start.copy()
    for _ in range(7):
        u[1:-1] += 0.2 * np.diff(u, 2)
    assert_close(formula(start=start, rate=0.2, n=7), u, 1e-12, 1)
    assert schedule in formula.explain(start=start, rate=0.2, n=7)
    assert formula.workspace_size(start=start, rate=0.2, n=10**6) < 6 * start.nbytes + 2**21


VITERBI = """scan t { best[s,t,j] = e[s,t,j] + ifelse(t == 0, 0, max[i](best[s,t-1,i] + A[i,j])) }
score = sum[s](max[j](best[s,end,j]))"""


@pytest.mark.parametrize("lengths", [[5, 1, 8], None], ids=["ragged", "dense"])
def test_the_gradient_of_viterbi_is_its_path(backend, rng, lengths):
    scores = torch.tensor(rng.normal(size=(14, 4)), requires_grad=True)
    moves = torch.tensor(rng.normal(size=(4, 4)), requires_grad=True)
    total = 0
    for row in scores.split(lengths or 7):
        best = row[0]
        for frame in row[1:]:
            best = frame + (best[:, None] + moves).max(0)[0]
        total = total + best.max()
    values = scores.detach().numpy()
    e = ricci.Ragged(values, np.cumsum([0, *lengths])) if lengths else values.reshape(2, 7, 4)
    got = backend.formula(VITERBI).grad("e", "A")(e=e, A=moves.detach().numpy())
    for found, want in zip(got, torch.autograd.grad(total, (scores, moves)), strict=True):
        assert_close(packed(found).reshape(want.shape), want, 1e-12, 1)


def test_integer_states_and_time_first(backend, rng):
    x = rng.normal(size=(6, 3))
    runs = backend("scan t { n[t,s] = ifelse(x[t,s] > 0, n[t-1,s] + 1, 0) }", x=x)
    want = np.zeros((7, 3), "int64")
    for t in range(6):
        want[t + 1] = (want[t] + 1) * (x[t] > 0)
    assert runs.dtype == "int64"
    assert np.array_equal(runs, want[1:])


def test_a_bound_in_the_head_and_a_shortened_range(backend, rng):
    x = rng.normal(size=(2, 5))
    sums = backend("scan t < len[s] reverse { c[s,t] = c[s,t+1] + x[s,t] }", x=x, len=np.array([2, 4]))
    assert_close(sums.values, np.r_[x[0, 1::-1].cumsum()[::-1], x[1, 3::-1].cumsum()[::-1]])
    rises = backend("scan t { d[s,t] = x[s,t+1] - x[s,t]; c[s,t] = c[s,t-1] + d[s,t] }", x=x)
    assert_close(rises, x[:, 1:] - x[:, :1], 1e-12, 1)


def test_each_direction_may_be_an_axis(backend, rng):
    x, mixing = rng.normal(size=(3, 2, 6, 10)), rng.normal(0, 0.3, (2, 10, 10))
    h = backend("scan t { h[s,d,t,u] = tanh(x[s,d,t,u] + sum[v](R[d,u,v] * h[s,d,t-1,v])) }", x=x, R=mixing)
    state = np.zeros((3, 2, 10))
    for t in range(6):
        state = np.tanh(x[:, :, t] + np.einsum("duv,sdv->sdu", mixing, state))
        assert_close(h[:, :, t], state, 1e-12, 1)


def test_an_iteration_on_each_element_of_ragged_rows(backend, rng):
    x = ricci.Ragged(rng.uniform(1, 9, 12), [0, 5, 5, 12])
    roots = backend.formula("""
        scan k < 9 { r[s,t,k] = ifelse(k == 0, x[s,t], (r[s,t,k-1] + x[s,t] / r[s,t,k-1]) / 2) }
        y[s,t] = r[s,t,end]""")
    assert_close(roots(x).values, np.sqrt(x.values))
    assert_close(roots.vjp("x")(x, x.with_values(np.ones(12))).values, 0.5 / np.sqrt(x.values))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_adding_into_a_state(backend, rng, dtype):
    formula = backend.formula("""
        scan t reverse { p[s,t,j] = x[s,t,j]; p[s,t,to[i]] += p[s,t+1,i] / 2 }""")
    to = np.array([2, 0, 2])
    for lengths in ([4, 0, 2], [1, 9, 3]):
        x = ricci.Ragged(rng.normal(size=(sum(lengths), 3)).astype(dtype), np.cumsum([0, *lengths]))
        want = [row.astype(float) for row in x]
        for row in want:
            for t in reversed(range(len(row) - 1)):
                np.add.at(row[t], to, row[t + 1] / 2)
        assert_close(formula(x, to).values, np.concatenate(want), 1e-6, 1)


def test_no_steps(backend):
    text = "scan t < n { u[t] = u[t-1] + a }; y = "
    assert backend(text + "sum[t](u[t])", n=0, a=2.0) == 0
    with pytest.raises(ricci.Error, match="out of bounds"):
        backend(text + "u[end]", n=0, a=2.0)


def test_counting_from_one(backend):
    formula = backend.formula(
        "scan t <= 4 reverse { u[t] = ifelse(t == last(t), a, u[t+1]) * t }; y = u[1]", base=1
    )
    assert (formula(2.0), formula.grad("a")(2.0)) == (48, 24)


def test_a_small_workspace_lifts_nothing(compiled, rng):
    x = ricci.Ragged(rng.normal(size=(9000, 20)), [0, 4000, 9000])
    inputs = {"x": x, "W": rng.normal(0, 0.2, (40, 20)), "R": rng.normal(0, 0.1, (40, 40))}
    formula = compiled.formula("""
        scan t { h[s,t,u] = tanh(sum[f](W[u,f] * x[s,t,f]) + sum[v](R[u,v] * h[s,t-1,v])) }
        y[s,u] = h[s,end,u]""").options(workspace_limit=2**20)
    assert formula.workspace_size(**inputs) <= 2**20
    assert "2 products" in formula.explain(**inputs)
    for got, row in zip(formula(**inputs), x, strict=True):
        state = np.zeros(40)
        for frame in row:
            state = np.tanh(inputs["W"] @ frame + inputs["R"] @ state)
        assert_close(got, state, 1e-12, 1)


def test_spare_capacity_does_not_multiply_wide_rows(rng):
    x = ricci.Ragged(rng.normal(size=(7, 50_000)), [0, 3, 7])
    plain = ricci.formula(
        "e[s,t,u] = exp(sin(x[s,t,u])); y[s,t,u] = e[s,t,u] / sum[v](e[s,t,v]) + e[s,t,end-u]"
    )
    assert plain.workspace_size(x) <= 2**26 + 8 * x.values.nbytes
    scanned = ricci.formula("scan t { h[s,t,u] = tanh(h[s,t-1,u] + x[s,t,u]) }; loss = sum[s,t,u](h[s,t,u]^2)")
    assert scanned.grad("x").workspace_size(x) <= 2**28 + 2**26


def test_second_derivatives(backend):
    formula = backend.formula("scan t < 3 { u[t] = ifelse(t == 0, a, u[t-1])^2 }; loss = u[end]").grad("a")
    assert_close([formula.vjp("a")(2.0, 1.0), formula.jvp("a")(2.0, 1.0)], [56 * 2**6] * 2)


def test_a_zero_cotangent_passes_an_infinite_weight(compiled, rng):
    mixing = np.zeros((12, 12))
    mixing[3, 5] = np.inf
    formula = compiled.formula("scan t { h[t,u] = x[t,u] + sum[v](R[u,v] * h[t-1,v]) }; y = h[end,0]")
    want = np.zeros((4, 12))
    want[3, 0] = 1
    assert np.array_equal(formula.grad("x")(rng.normal(size=(4, 12)), mixing), want)


def test_a_printed_derivative_takes_ragged_inputs(rng):
    x, weights = lstm_inputs(rng, [3, 0, 5], 2, 3)
    gradient = ricci.formula(BLSTM + "\nloss = mean[s,t](h[s,t,1]^2)").grad("R").options(backend="reference")
    again = ricci.formula(str(gradient)).options(backend="reference")
    assert_close(again(x=x, **weights), gradient(x=x, **weights), 1e-6, 1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("scan t { h[t] = h[t-lag] + x[t] }", "only at t and at t-1, t-2 and so on"),
        ("scan t reverse { h[t] = h[t-1] + x[t] }", r"only at t and at t\+1"),
        ("scan t { h[t] = c[t] + x[t]; c[t] = h[t] }", "not defined above"),
        ("scan t { h[t] = h[t-1] + 1 }", "has no range"),
        ("scan t { h[t] = x[t]; total = h[0] }", "needs the index 't'"),
        ("scan t { h[t,u] = h[t-1,u] + x[t] }", "'u' has no range"),
        ("scan t { h[t] = x[t] ", "never closed"),
        ("scan t { }", "empty"),
        ("scan t { scan k { h[t,k] = x[t,k] } }", "only definitions"),
        ("scan t { h[t] = x[t] }; h[t] += 1", "same scan"),
        ("scan t < len[s] { h[s,t] = sum[r](h[r,t-1]) + x[s,t] }", "only in the row at hand"),
        ("base 0; y = x", "only a definition"),
    ],
)
def test_mistakes(text, words):
    with pytest.raises(ricci.Error, match=words):
        ricci.formula(text)


def test_statements_must_agree_on_the_steps():
    with pytest.raises(ricci.Error, match="extents of index 't' disagree"):
        ricci.formula("scan t { a[t] = x[t] + a[t-1]; b[t] = y[t] + a[t] }")(np.ones(3), np.ones(4))
