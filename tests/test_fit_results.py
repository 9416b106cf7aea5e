"""What a fit takes for residuals, and what its result keeps."""

import copy
import json
import pickle
import subprocess
import time
import warnings

import numpy as np
import pytest
import ricci
import scipy.optimize
import torch
from support import PROGRAM, assert_close

DECAY = "r[i] = a * exp(-k * t[i]) - y[i]"
CURVES = "r[s,i] = a[s] * exp(-k * t[s,i]) - y[s,i]"
STATES = """scan t < 30 { level[t] = ifelse(t == 0, start, level[t-1] * keep); seen[t] = level[t-1] }
r[t] = seen[t] - y[t]"""
START = {"a": 1.0, "k": 1.0}
T = np.linspace(0, 4, 50)
Y = 3 * np.exp(-1.5 * T) + np.random.default_rng(0).normal(0, 0.01, 50)
FITTED, COVARIANCE = scipy.optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), T, Y)
ERRORS = np.diag(COVARIANCE) ** 0.5


def interpreted(text, **options):
    return ricci.formula(text, **options).options(backend="reference")


def functions_of(t):
    def columns(p):
        return np.exp(-p["k"] * t)[:, None] * np.c_[np.ones(50), -p["a"] * t]

    return ricci.Residuals(
        lambda p: p["a"] * np.exp(-p["k"] * t) - Y,
        lambda p, v: columns(p) @ v.flat,
        lambda p, u: u @ columns(p),
    )


def test_a_hidden_state_is_refused_until_the_outputs_are_named():
    start, data = ricci.Params(start=4, keep=0.8), {"y": np.r_[0, 5 * 0.9 ** np.arange(29)]}
    with pytest.raises(ricci.ArgumentError, match=r"'level' is a state that 'seen' reads.*outputs r"):
        ricci.fit(interpreted(STATES), start, data)
    assert interpreted(STATES).jacobian(start, **data).shape == (60, 2)
    for named in interpreted(STATES, outputs="r"), interpreted(STATES + "; outputs r"):
        assert_close(ricci.fit(named, start, data).params.flat, [5, 0.9])
    both = ricci.fit(interpreted(STATES, outputs=["level", "r"]), start, data)
    assert both.dof == 58


@pytest.mark.parametrize(
    "scan",
    [
        "scan t { x[t] = x[t-1] + v[t-1] + 0 * y[t]; v[t] = v[t-1] - a * x[t-1] + b }",
        "scan t reverse { v[t] = a * v[t+1] + y[t]; x[t] = b; x[t] += v[t+1] }",
    ],
)
def test_other_hidden_states(scan):
    with pytest.raises(ricci.ArgumentError, match="'v' is a state that 'x' reads"):
        ricci.fit(interpreted(scan + "; r[t] = x[t] - y[t]"), {"a": 0.1, "b": 1}, {"y": Y})


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("y[i] = a * exp(-k * t[i])", "t,y"),
        ("y[i] = a * exp(-k * t[i])", "T (s),Y (mV)"),
        ("y[i] = a * exp(-k * t[i]); r[i] = y[i] / 0.01", "t,y"),
    ],
)
def test_a_defined_name_that_is_a_column_is_refused(run, text, header):
    np.savetxt("d.csv", np.c_[T, Y], delimiter=",", header=header, comments="")
    done = run("fit", text, "--data", "d.csv", "--start", "a=1,k=1", status=1)
    assert "defines 'y', which is also a column of 'd.csv'" in done.stderr and not done.stdout


def test_columns_from_a_pipe():
    def fit(text, table):
        words = [PROGRAM, "fit", text, "--data", "/dev/stdin", "--start", "a=1", "--json"]
        return subprocess.run(words, input=table, capture_output=True, text=True)

    assert "defines 'y'" in fit("y[i] = a * x[i]", "x,y\n1,2\n2,NA\n").stderr
    # A column that an input takes is not the output's.
    assert json.loads(fit("r[i] = a * x[i] - R[i]", "x,R\n1,2\n2,4\n").stdout)["params"]["a"] == pytest.approx(
        2
    )


def test_data_for_an_output_is_refused():
    with pytest.raises(ricci.ArgumentError, match=r"defines 'y'.*write the difference"):
        ricci.fit("y[i] = a * exp(-k * t[i])", START, {"t": T, "y": Y})


@pytest.mark.parametrize(
    ("text", "warns"),
    [
        ("nll = sum[i](log(k) + (y[i] - a)^2 / (2 * k^2))", True),
        ("r[i] = a - y[i]; loss = mean[i](r[i]^2)", True),
        ("loss = 0.0; loss += abs(a - y[i]) where i < 50", True),
        ("f = (1 - a)^2 + 100 * (k - a^2)^2 + y[0]", True),
        ("misfit = sum[i]((a + k + c - y[i])^2); penalty = a^2", True),
        ("r = a^2 - mean[i](y[i])", False),
        ("p = sum[i](a * y[i]) - k; q = a + k - 1", False),
        ("r[i] = a * k - y[i] where i < 1", False),
    ],
)
def test_a_loss_is_not_squared_in_silence(text, warns):
    formula = interpreted(text)
    for _ in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            ricci.fit(formula, START | {"c": 0}, {"y": Y}, max_iterations=1)
            formula.jacobian(ricci.Params(START | {"c": 0}), y=Y)
        found = [(w.category, w.filename, "squares its outputs" in str(w.message)) for w in caught]
        assert found == [(UserWarning, __file__, True)] * warns


def test_a_loss_from_functions_or_from_the_shell(run):
    loss = ricci.Residuals(
        lambda p: p.flat @ p.flat, lambda p, v: 2 * p.flat @ v.flat, lambda p, u: 2 * u * p.flat
    )
    with pytest.warns(UserWarning, match="only one"):
        ricci.fit(loss, START, max_iterations=1)
    assert "'f' is one number" in run("fit", "f = a + k", "--start", "a=1,k=1").stderr


@pytest.mark.parametrize("kind", ["array", "column", "list", "tensor", "broadcast", "ragged", "rows"])
def test_errors_do_not_follow_the_data(kind):
    buffer = {"column": np.c_[T, T][:, 0], "list": list(T), "tensor": torch.tensor(T)}.get(kind, T.copy())
    text, data, copies = DECAY, {"t": buffer, "y": Y}, 1
    if kind == "broadcast":
        data, copies = {"t": np.broadcast_to(buffer, (3, 50)), "y": torch.tensor(Y).expand(3, 50)}, 3
    if kind in ("ragged", "rows"):
        t = ricci.Ragged(buffer, [0, 20, 50]) if kind == "ragged" else [buffer[:20], buffer[20:]]
        data = {"t": t, "y": [Y[:20], Y[20:]]}
    if kind in ("broadcast", "ragged", "rows"):
        text = DECAY.replace("[i]", "[s,i]")
    result = ricci.fit(interpreted(text), START, data)
    buffer[:] = buffer[::-1] if kind == "list" else 10 * buffer
    share = 48 / (50 * copies - 2)
    for kept in result, copy.deepcopy(result), pickle.loads(pickle.dumps(result)):
        assert_close(kept.stderr.flat, ERRORS * share**0.5, 1e-4)
        assert_close(kept.covariance(), COVARIANCE * share, 1e-4)


def test_errors_do_not_follow_data_on_a_device(compiled):
    data = {name: torch.tensor(values, device=compiled.name) for name, values in (("t", T), ("y", Y))}
    result = ricci.fit(DECAY, ricci.Params(START, device=compiled.name), data)
    data["t"] *= 10
    assert_close(np.array(pickle.loads(pickle.dumps(result)).stderr.flat.tolist()), ERRORS, 1e-4)


def test_errors_of_functions_are_right_or_refused():
    t = T.copy()
    small, lazy, early = (ricci.fit(functions_of(t), START, solver=s) for s in ("auto", "cholesky", "cholesky"))
    assert_close(early.stderr.flat, ERRORS, 1e-4)
    t *= 10
    for kept in small, pickle.loads(pickle.dumps(small)), pickle.loads(pickle.dumps(early)):
        assert_close(kept.stderr.flat, ERRORS, 1e-4)
    assert_close(small.covariance("k"), COVARIANCE[1:, 1:], 1e-4)
    with pytest.raises(ricci.ArgumentError, match="changed since the fit"):
        lazy.covariance()
    with pytest.raises(ricci.ArgumentError, match="could not be pickled"):
        pickle.loads(pickle.dumps(lazy)).covariance()


def test_a_result_with_several_outputs_pickles():
    formula, data = interpreted(DECAY + "; _prior = 0 * k"), {"t": T, "y": Y}
    result = ricci.fit(formula, START, data, bounds={"a": (FITTED[0], FITTED[0])}, absolute_sigma=True)
    kept = pickle.loads(pickle.dumps(result))
    assert (kept.cost, kept.reason, kept.residuals[1]) == (result.cost, result.reason, 0)
    assert_close(kept.residuals.r, FITTED[0] * np.exp(-FITTED[1] * T) - Y, 1e-6, 1)
    assert_close(kept.stderr.flat, [0, 1 / np.linalg.norm(FITTED[0] * T * np.exp(-FITTED[1] * T))], 1e-6)


def test_all_errors_of_eliminated_groups(compiled, rng):
    t, count = np.linspace(0, 2, 8), 60
    text = "r[s,i] = (a[s] * exp(-k * t[i]) + b[s] + c[s] * t[i] + d * t[i]^3) * w[s,i] - y[s,i]"
    w = rng.uniform(1, 2, (count, 8))
    w[0, 2:] = 0  # which leaves the first curve undetermined
    y = (rng.uniform(1, 2, (count, 1)) * np.exp(-3 * t) + t) * w + rng.normal(0, 0.001, w.shape)
    start = ricci.Params(a=np.ones(count), k=2.5, b=np.zeros(count), c=np.ones(count), d=0)
    low, high = np.full(count, -np.inf), np.full(count, np.inf)
    low[5] = high[5] = 0
    result = ricci.fit(
        compiled.formula(text), start, {"t": t, "w": w, "y": y}, bounds={"b": (low, high)}, solver="schur"
    )
    fall, own = np.exp(-result.params["k"] * t), np.eye(count)[:, None, :]
    parts = [own * fall[:, None], (-result.params["a"][:, None] * t * fall)[..., None], own + 0 * t[:, None]]
    parts += [own * t[:, None], np.tile(t**3, (count, 1))[..., None]]
    jacobian = (np.concatenate(parts, 2) * w[..., None]).reshape(8 * count, -1)
    jacobian[:, count + 6] = 0
    want = np.linalg.norm(np.linalg.pinv(jacobian, 1e-10), axis=1) * np.sqrt(2 * result.cost / result.dof)
    want[[0, count + 1, 2 * count + 1]] = np.nan
    np.testing.assert_allclose(result.stderr.flat, want, 1e-5, 1e-12)


@pytest.mark.parametrize("solver", ["auto", "sparse_cg"])
def test_the_error_of_a_shared_unknown_costs_about_one_fit(solver, rng):
    t = np.tile(np.linspace(0, 4, 10), (8000, 1))
    formula, data = ricci.formula(CURVES), {"t": t, "y": np.exp(-t) + rng.normal(0, 0.01, t.shape)}
    began = time.process_time()
    result = ricci.fit(formula, {"a": np.ones(len(t)), "k": 1}, data, solver=solver)
    fitted = time.process_time()
    error = result.stderr["k"]
    assert time.process_time() - fitted < 5 * (fitted - began)
    fall = np.exp(-result.params["k"] * t[0])
    slope = t[0] * fall - fall * (t[0] * fall @ fall) / (fall @ fall)
    want = np.sqrt(2 * result.cost / result.dof) / np.linalg.norm(slope) / np.linalg.norm(result.params["a"])
    assert error == pytest.approx(want, rel=1e-6)


def test_errors_that_are_computed_by_block_act_as_params(rng):
    t = np.tile(np.linspace(0, 4, 10), (120, 1))
    start, data = {"a": np.ones(120), "k": 1}, {"t": t, "y": np.exp(-t) + rng.normal(0, 0.01, t.shape)}
    want = ricci.fit(CURVES, start, data, solver="qr").stderr
    uses = [
        lambda e: e,
        ricci.Params,
        ricci.Params.copy,
        copy.deepcopy,
        lambda e: pickle.loads(pickle.dumps(e)),
    ]
    for use in uses:
        result = ricci.fit(CURVES, start, data, solver="sparse_cg")
        assert result.stderr["k"] == pytest.approx(want["k"])
        assert_close(use(result.stderr).flat, want.flat, 1e-6)
    assert type(result.stderr) is ricci.Params
