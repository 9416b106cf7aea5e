"""Jacobians that are read off formulas, against central differences of the interpreter."""

import itertools
import os
import runpy
from pathlib import Path

import numpy as np
import pytest
import ricci
import scipy.optimize
import torch
from random_formulas import RandomFormula
from support import Backend, assert_close

# For each, whether it shows where its entries are.
FORMULAS = {
    "r[i,j] = (A[i,j] - A[i,j]*B[i,j] - B[i,i]) / (x[i,j] + 1)": True,
    "r[n] = sum[h](v[h] * tanh(sum[k](A[h,k] * x[n,k]) + s))": True,
    "h[n,a] = sin(sum[k](A[a,k] * x[n,k])); r[n] = sum[b](tanh(sum[a](B[b,a] * h[n,a])) * v[b])": True,
    "r[i] = v[i+1]^2 - v[i]; q = s * v[end]; t[i,c] = A[i,c] * T[1,c,0] where c < 2": True,
    "r[i] = ifelse(i > 0, v[i-1] * s, v[0]) * v[i] + ifelse(s > 0 && at[i] > 0, v[at[i] - 1], 0)": True,
    "r[i,k] = A[at[i],k] * A[i,(k+1) % size(A,1)] * v[at[at[i]]]": True,
    "r[i] = sum[j < i](A[i,j] * v[i-j]) + mean[i <= j < i + 1](v[j]^2)": True,
    "r[i] = max[j](A[i,j] * v[j]) + logsumexp[j](B[j,i]) + prod[j](v[j]) + smallest[j](B[i,j], 1)": True,
    "m = mean[i,j](A[i,j]^2); r[a,b] = sum[c](T[a,b,c]^2) / m": True,
    "r[i] = sum[a,b,c](T[a,b,c] * x[i,a+b] * T[1,b,c])": True,
    "h[c] = s where c < 6; h[at[i]] += v[i]^2; r[c] = h[c]^2": False,
    "r[i] = v[floor(5 * sigmoid(v[i]))] * s": False,
    "r[i] = sum[j < at[i]](v[j]^2) + s": False,
}


def on_host(matrix):
    if isinstance(matrix, torch.Tensor):
        return matrix.to_dense().cpu().numpy()
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def flat_outputs(formula, params, data):
    results = formula(params, **data)
    return np.concatenate([np.ravel(r) for r in (results if isinstance(results, tuple) else [results])])


def differences(formula, params, data):
    formula = formula.options(backend="reference", device=None)
    steps = 1e-6 * np.eye(len(params.flat))
    sides = [[flat_outputs(formula, params.like(params.flat + d * s), data) for s in steps] for d in (1, -1)]
    return np.subtract(*sides).T / 2e-6


def problem(backend, text, rng, order="C"):
    formula = backend.formula(text)
    shapes = {"A": (6, 6), "s": (), "B": (6, 6), "v": 6, "T": (2, 3, 2)}
    data = {"x": rng.random((6, 6)), "at": np.array([3, 0, 0, 5, 2, 3])}
    params = ricci.Params({name: rng.normal(size=shape) for name, shape in shapes.items()}, order=order)
    return formula, params, {name: value for name, value in data.items() if name in formula.inputs}


@pytest.mark.parametrize("text", FORMULAS)
def test_jacobians(backend, text, rng):
    formula, params, data = problem(backend, text, rng, "F" if backend.name == "reference" else "C")
    want = differences(formula, params, data)
    assert_close(formula.jacobian(params, **data), want, 1e-7, 1)
    sparse = formula.jacobian(params, **data, sparse=True)
    assert sparse.has_canonical_format
    assert_close(sparse.toarray(), want, 1e-7, 1)


@pytest.mark.parametrize(("text", "is_shown"), FORMULAS.items())
def test_solvers_on_each_structure(text, is_shown, rng):
    formula, params, data = problem(Backend("reference"), text, rng)
    costs = []
    for solver in ("cholesky", "schur"):
        if solver == "schur" and not is_shown:
            with pytest.raises(ricci.ArgumentError, match="shows where its Jacobian has entries"):
                ricci.fit(formula, params, data, solver=solver)
        else:
            costs.append(ricci.fit(formula, params, data, solver=solver, max_iterations=6).cost)
    assert costs[0] == pytest.approx(costs[-1], rel=1e-5, abs=1e-12)
    free = ricci.fit(formula, params, data, solver="matrix_free", max_iterations=25)
    assert free.cost < 0.7 * free.first_cost


def small_random_case(seed):
    """Small, since the whole Jacobian is formed."""
    for attempt in itertools.count(1000 * seed):
        case = RandomFormula(attempt, may_be_empty=False)
        if max(case.sizes) <= 8 and all(ricci.formula(case.text, base=case.base)._has_derivative):
            return case


@pytest.mark.parametrize("seed", range(int(os.environ.get("RICCI_TEST_SEEDS", "30"))))
def test_random_formulas_against_forward_mode(seed):
    case = small_random_case(seed)
    whole = ricci.formula(case.text, base=case.base)
    names = [name for name in whole.inputs if name.startswith("x")]
    formula = whole.options(backend="compiled" if seed % 25 == 24 else "reference")
    values = {name: np.array(case.values[name], float if name in names else None) for name in whole.inputs}
    params = ricci.Params({name: values[name] for name in names})
    tangent = params.like(case.numbers.normal(size=len(params.flat)))
    data = {name: value for name, value in values.items() if name not in names}
    seeds = {f"dot_{name}": block for name, block in tangent.items()}
    want = flat_outputs(whole.options(backend="reference").jvp(*names), params, data | seeds)
    for sparse in (False, True):
        assert_close(formula.jacobian(params, **data, sparse=sparse) @ tangent.flat, want, 1e-9, 1 + abs(want))


def test_frozen_blocks_and_tensors(compiled, rng):
    formula, params, data = problem(compiled, next(iter(FORMULAS)), rng)
    want = differences(formula, params, data)
    want[:, params.slice("A")] = 0
    tensors = ricci.Params({name: torch.tensor(block) for name, block in params.items()}, device=compiled.name)
    x = torch.tensor(data["x"], device=compiled.name)
    for sparse in (False, True):
        found = formula.jacobian(tensors.freeze("A"), x=x, sparse=sparse)
        assert found.device == x.device
        assert_close(on_host(found), want, 1e-7, 1)


def test_counting_from_one_with_real_subscripts(compiled):
    formula, params = compiled.formula("r[i] = v[at[i]]^2 * v[1]", base=1), ricci.Params(v=[1, 2, 3])
    assert formula.jacobian(params, at=[3.0, 1.0]).tolist() == [[9, 0, 6], [3, 0, 0]]


def test_a_pattern_follows_its_data(compiled):
    formula, params = compiled.formula("r[i] = v[at[i]]^2"), ricci.Params(v=[1, 2, 3])
    at = np.array([0, 2])
    assert formula.jacobian(params, at=at, sparse=True).toarray().tolist() == [[2, 0, 0], [0, 0, 6]]
    at[:] = [1, 1]
    assert formula.jacobian(params, at=at, sparse=True).toarray().tolist() == [[0, 4, 0], [0, 4, 0]]
    at[1] = 3
    with pytest.raises(ricci.BoundsError):
        formula.jacobian(params, at=at)


@pytest.mark.parametrize("sparse", [False, True])
def test_scipy_drives_the_model(sparse):
    f = ricci.formula("r[i] = a * exp(-k[0] * x[i]) + k[1] - y[i]")
    x = np.linspace(0, 4, 30)
    data, p = {"x": x, "y": 3 * np.exp(-1.5 * x) + 0.5}, ricci.Params(a=1, k=[1, 0])
    found = scipy.optimize.least_squares(
        lambda v: f(p.like(v), **data), p.flat, lambda v: f.jacobian(p.like(v), **data, sparse=sparse)
    )
    assert_close(found.x, [3, 1.5, 0.5], 1e-6)


def test_a_camera_reads_twelve_unknowns():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "bundle_adjustment.py"))
    params, data = example["make_problem"](cameras=5, points=4)
    params["cameras"][0, :3] = 0
    found = example["residuals"].jacobian(params, **data, sparse=True)
    assert set(np.diff(found.indptr)) == {12}
    assert_close(found.toarray(), differences(example["residuals"], params, data), 1e-5, 1)
