"""A formula with a batch index gives what a call for each sample does. RICCI_TEST_SEEDS=1000 tries more."""

import os
import pickle

import numpy as np
import pytest
import ricci
import test_random
import test_random_sequences
from random_formulas import RandomFormula
from random_sequences import RandomSequences
from support import DISTANCES, assert_close, packed, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "6")))
COMPILED_SEEDS = SEEDS[: len(SEEDS) // 3]


def stacked(samples):
    if isinstance(samples[0], ricci.Ragged):
        return samples[0].with_values(np.stack([sample.packed for sample in samples], 1))
    return np.stack(samples)


def shuffled(rng, value):
    """Another sample like this one. Its tables stay in bounds."""
    if isinstance(value, ricci.Ragged):
        return value.with_values(shuffled(rng, value.packed))
    return rng.permutation(np.ravel(value)).reshape(np.shape(value)) if np.ndim(value) else value * rng.random()


def check_batch(formula, inputs, varied, options=None):
    """`varied` has the samples of some inputs."""
    count = len(next(iter(varied.values())))
    alone = [results_by_name(formula, inputs | {n: v[i] for n, v in varied.items()}) for i in range(count)]
    batched = formula.batch(*varied).options(**options or {})
    assert (batched.inputs, batched.outputs) == (formula.inputs, formula.outputs)
    for name, got in results_by_name(batched, inputs | {n: stacked(v) for n, v in varied.items()}).items():
        want = packed(stacked([results[name] for results in alone]))
        assert_close(packed(got), want, 1e-11, 1 + np.abs(want[np.isfinite(want)]).max(initial=0))
    return batched


def some_samples(case, formula, inputs):
    names = case.random.sample(formula.inputs, case.random.randint(1, len(formula.inputs)))
    return {name: [shuffled(case.numbers, inputs[name]) for _ in range(2)] for name in names}


def dense_forms(seed):
    case = RandomFormula(seed)
    formula = test_random.reference_of(case)
    return case, [formula, *test_random.derivatives_of(case, formula)], test_random.with_seeds(case, formula)


def ragged_forms(seed):
    case = RandomSequences(seed)
    if seed % 3 == 0:
        case.values = case.alone(int(np.argmax(case.lengths)))
    formula = test_random_sequences.reference_of(case)
    names = test_random_sequences.variables_of(formula)
    return (
        case,
        [formula, formula.vjp(*names), formula.jvp(*names)],
        test_random_sequences.with_seeds(case, formula),
    )


@pytest.mark.parametrize("forms", [dense_forms, ragged_forms])
@pytest.mark.parametrize("seed", SEEDS)
def test_batches_of_formulas_and_derivatives(forms, seed):
    case, formulas, inputs = forms(seed)
    for formula in formulas:
        check_batch(formula, inputs, some_samples(case, formula, inputs))


@pytest.mark.parametrize("forms", [dense_forms, ragged_forms])
@pytest.mark.parametrize("seed", COMPILED_SEEDS)
def test_compiled_batches(compiled, forms, seed):
    case, formulas, inputs = forms(seed)
    formula = formulas[seed % 2 % len(formulas)]
    check_batch(
        formula, inputs, some_samples(case, formula, inputs), {"backend": "compiled", **compiled.options}
    )


@pytest.mark.parametrize("forms", [dense_forms, ragged_forms])
@pytest.mark.parametrize("seed", SEEDS)
def test_the_derivative_of_a_batch_is_the_batch_of_the_derivative(forms, seed):
    case, (formula, *derivatives), inputs = forms(seed)
    names = [name.removeprefix("grad_") for name in derivatives[0].outputs] if derivatives else []
    for derive in [ricci.Formula.vjp, ricci.Formula.jvp][: len(derivatives)]:
        first = derive(formula, *names)
        varied = [*names, *first.inputs[len(formula.inputs) :]]
        given = inputs | {n: stacked([inputs[n], shuffled(case.numbers, inputs[n])]) for n in varied}
        test_random_sequences.assert_same_results(
            derive(formula.batch(*names), *names), first.batch(*varied), given, 1e-11
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_text_parses_back(seed):
    case, (formula, *_), inputs = dense_forms(seed)
    varied = some_samples(case, formula, inputs)
    batched = formula.batch(*varied)
    again = ricci.formula(str(batched), base=case.base).options(backend="reference")
    test_random.assert_same_results(again, batched, inputs | {n: stacked(v) for n, v in varied.items()}, 1e-13)


def test_what_the_samples_share_is_computed_once():
    f = ricci.formula("outputs n, y; n = sum[k](w[k]^2); y[i] = x[i] / n").batch("x")
    assert "shared_n = sum[k](w[k]^2)" in str(f)
    n, y = pickle.loads(pickle.dumps(f)).options(backend="reference")(w=[1.0, 2], x=[[5.0], [10]])
    assert (n.tolist(), y.tolist()) == ([5, 5], [[1], [2]])


def test_sizes_and_two_batches():
    f = ricci.formula("y = size(x, 0) + 10 * size(z, 1)").options(backend="reference")
    assert f.batch("x").batch("x", "z")(np.ones((2, 3, 4)), np.ones((2, 5, 6))).tolist() == [[64] * 3] * 2
    assert f.batch("x")(np.ones((0, 3)), np.ones((1, 1))).shape == (0,)


def test_lengths_that_differ_between_samples(backend):
    x, lengths = np.arange(1.0, 9).reshape(2, 4), np.array([[1, 4], [3, 2]])
    cut = backend.formula("y[s,t] = x[s,t] where t < n[s]")
    assert cut.batch("n")(x=x, n=lengths).tolist() == [[[1], [5, 6, 7, 8]], [[1, 2, 3], [5, 6]]]
    last = backend.formula("scan t < n[s] { h[s,t] = 2 * h[s,t-1] + x[s,t] }; y[s] = h[s,end]")
    reference = last.options(backend="reference")
    options = {"backend": "compiled"} | backend.options
    check_batch(reference, {"x": x}, {"n": list(lengths)}, options)
    check_batch(reference.vjp("x"), {"x": x, "grad_y": np.ones(2)}, {"n": list(lengths)}, options)
    lagged = ricci.formula("y = sum[i](x[i+lag] * x[i])").options(backend="reference")
    check_batch(lagged, {"x": x[0]}, {"lag": [0, 2, 5]}, options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: f.batch(), "name the inputs"),
        (lambda f: f.batch("d"), "no input 'd'"),
        (lambda f: f.batch("a", "a"), "named twice"),
        (lambda f: f.batch("a", "b")(np.ones((2, 1, 1)), np.ones((3, 1, 1))), "'batch' disagree"),
        (lambda f: f.batch("a")(np.ones((2, 1, 1)), np.ones((1, 2))), "axis 2 of 'a' has 1"),
        (lambda f: [f := f.batch("a") for _ in range(15)], "more than 16 axes"),
    ],
)
def test_bad_batches(call, message):
    with pytest.raises(ricci.Error, match=message):
        call(ricci.formula(DISTANCES))
