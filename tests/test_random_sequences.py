"""Properties of any ragged formula or scan. RICCI_TEST_SEEDS=1000 tries more of them."""

import os

import numpy as np
import pytest
import ricci
from random_sequences import RandomSequences
from support import assert_close, packed, results_by_name

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "16")))


def reference_of(case):
    return ricci.formula(case.text).options(backend="reference")


def variables_of(formula):
    return [name for name in formula.inputs if name != "s0"]


def like(value, values):
    return value.with_values(values) if isinstance(value, ricci.Ragged) else values


def with_seeds(case, formula):
    models = {f"grad_{name}": value for name, value in results_by_name(formula, case.values).items()}
    models |= {f"dot_{name}": case.values[name] for name in variables_of(formula)}
    return case.values | {
        name: like(model, case.numbers.normal(size=packed(model).shape).astype(case.dtype))
        for name, model in models.items()
    }


def assert_same_results(formula, reference, inputs, tolerance):
    expected = results_by_name(reference, inputs)
    for name, got in results_by_name(formula, inputs).items():
        want = packed(expected[name])
        assert_close(packed(got), want, tolerance, 1 + np.abs(want).max(initial=0))


@pytest.mark.parametrize("seed", SEEDS)
def test_each_row_is_what_it_is_alone_and_dense(seed):
    case = RandomSequences(seed)
    formula = reference_of(case)
    together = results_by_name(formula, case.values)
    for row in range(len(case.lengths)):
        for name, alone in results_by_name(formula, case.alone(row)).items():
            assert_close(packed(together[name][row]).ravel(), alone[0].ravel(), 1e-13, 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_agrees_with_the_interpreter(compiled, seed):
    case = RandomSequences(seed, "float32" if seed % 2 else "float64")
    reference = reference_of(case)
    inputs, names = with_seeds(case, reference), variables_of(reference)
    # In float32 a near tie can go either way, and a derivative jumps there.
    formula = reference if seed % 2 else reference.jvp(*names) if seed % 8 == 0 else reference.vjp(*names)
    fast = formula.options(backend="compiled", **compiled.options)
    assert_same_results(fast, formula, inputs, 2e-5 if seed % 2 else 1e-11)
    if seed % 3 == 0:
        dense = case.alone(int(np.argmax(case.lengths)))
        assert_same_results(reference.options(backend="compiled", **compiled.options), reference, dense, 2e-5)


@pytest.mark.parametrize("seed", SEEDS)
def test_text_parses_back(seed):
    case = RandomSequences(seed)
    case.values = case.alone(int(np.argmax(case.lengths)))
    reference = reference_of(case)
    inputs, names = with_seeds(case, reference), variables_of(reference)
    for formula in [reference, reference.vjp(*names), reference.jvp(*names)]:
        again = ricci.formula(str(formula)).options(backend="reference")
        assert (again.inputs, again.outputs) == (formula.inputs, formula.outputs)
        assert_same_results(again, formula, inputs, 1e-13)


@pytest.mark.parametrize("seed", SEEDS)
def test_both_modes_agree_with_finite_differences(seed):
    case = RandomSequences(seed)
    formula = reference_of(case)
    inputs, names = with_seeds(case, formula), variables_of(formula)

    def inner(results, prefix, seed_prefix, keys):
        return sum(np.sum(packed(results[prefix + k]) * packed(inputs[seed_prefix + k])) for k in keys)

    def moved(step):
        point = {n: like(inputs[n], packed(inputs[n]) + step * packed(inputs[f"dot_{n}"])) for n in names}
        return inner(results_by_name(formula, inputs | point), "", "grad_", formula.outputs)

    reverse = inner(results_by_name(formula.vjp(*names), inputs), "grad_", "dot_", names)
    forward = inner(results_by_name(formula.jvp(*names), inputs), "dot_", "grad_", formula.outputs)
    assert reverse == pytest.approx(forward, rel=1e-9, abs=1e-9)
    assert forward == pytest.approx((moved(1e-8) - moved(-1e-8)) / 2e-8, rel=1e-4, abs=1e-4)
