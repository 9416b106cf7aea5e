"""Random everyday formulas, at sizes that reach each strategy, against float64 PyTorch."""

import os

import numpy as np
import pytest
from support import assert_close, results_by_name

torch = pytest.importorskip("torch")
from random_models import FAMILIES, Draw  # noqa: E402

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "60")) // 20)


def laid_out(draw, values):
    """The same numbers, sometimes column by column or with gaps between them."""
    layout = draw.choice(["rows", "rows", "rows", "columns", "gaps"])
    if layout == "gaps":
        return np.repeat(values, 2, axis=-1)[..., ::2]
    return np.asfortranarray(values) if layout == "columns" else values


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients(compiled, family, seed):
    draw, rng = Draw(f"{family} {seed}"), np.random.default_rng(seed)
    model, dtype = getattr(draw, family)(), "float64" if seed % 4 == 3 else "float32"
    inputs = {
        name: laid_out(draw, rng.normal(size=shape).astype(dtype)) for name, shape in model.shapes.items()
    }
    exact = {name: torch.tensor(value.astype(float), requires_grad=True) for name, value in inputs.items()}
    value = model.meaning(**exact)
    cotangent = rng.normal(size=value.shape).astype(dtype)
    wanted = [
        value.detach(),
        *torch.autograd.grad(value, list(exact.values()), torch.tensor(cotangent).double()),
    ]

    formula = compiled.formula(model.text)
    if family == "attention" and seed % 2:
        formula = formula.options(workspace_limit=(8 << 20) * cotangent.itemsize // 4)
    (output,) = formula.outputs
    inputs |= {name: value.numpy() for name, value in (model.fixed or {}).items()}
    inputs |= results_by_name(formula, inputs) | {f"grad_{output}": cotangent}
    derivative = (formula.backward if seed % 3 else formula.vjp)(*exact)
    found = [inputs[output], *results_by_name(derivative, inputs).values()]
    for got, want in zip(found, wanted, strict=True):
        assert_close(got, want, 3e-5 if dtype == "float32" else 1e-11, float(want.abs().max()))
