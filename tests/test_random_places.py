"""Drawn formulas with computed subscripts against their twins in PyTorch. RICCI_TEST_SEEDS=1000 tries more."""

import os

import pytest
import torch
from drawn_formulas import Drawing
from support import assert_close

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 6)))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(compiled, seed):
    drawing = Drawing(seed)
    formula = compiled.formula(drawing.text)
    # Float32 could break a near tie in another way than the twin does.
    has_ties = any(f"{name}[" in drawing.text for name in ("max", "min", "smallest"))
    dtype = torch.float64 if has_ties else torch.float32
    exact = {name: x.double().requires_grad_() for name, x in drawing.reals.items()}
    own = {
        name: torch.empty_strided(x.shape, x.stride(), dtype=dtype, device=compiled.name)
        .copy_(x)
        .requires_grad_()
        for name, x in drawing.reals.items()
    }
    tables = {name: table.to(compiled.name) for name, table in drawing.data.items() if name in formula.inputs}
    want, got = drawing.twin(**exact), formula(**own, **tables)
    cotangent = torch.rand(want.shape, generator=drawing.generator).double() * want.isfinite()
    wanted = want, *torch.autograd.grad(want, [*exact.values()], cotangent)
    found = got, *torch.autograd.grad(got, [*own.values()], cotangent.to(got))
    # The twin's gradient is NaN wherever an empty range reaches it, even with a cotangent of 0.
    for a, b in zip(found, wanted, strict=True):
        a, b = a.detach().cpu(), b.detach()
        known = b.isfinite()
        assert_close(a[known], b[known], 2e-4, float(b.nan_to_num(0, 0, 0).abs().max()) + 1e-2)
    assert torch.equal(got.isfinite().cpu(), want.isfinite())
