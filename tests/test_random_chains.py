"""Random chains of everyday steps against PyTorch in float64, at sizes from which the laws of algebra apply."""

import os

import pytest
import ricci
import torch
from breadth.chains import draw_chain

SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", 10)))


@pytest.mark.parametrize("seed", SEEDS)
def test_values_and_gradients(compiled, seed):
    chain = draw_chain(seed, 90_000 if seed % 2 else 9000)
    torch.manual_seed(seed)
    inputs = {
        name: how() if callable(how) else torch.randn(how, dtype=torch.float64).requires_grad_()
        for name, how in chain.inputs.items()
    }
    reals = [x for x in inputs.values() if x.requires_grad]
    text = "\n".join(chain.lines)
    got = ricci.formula(text)(**{name: x.to(compiled.name) for name, x in inputs.items()}).cpu()
    want = chain.peer(**inputs)
    cotangent = torch.rand_like(want)
    ours, theirs = ([y, *torch.autograd.grad(y, reals, cotangent)] for y in (got, want))
    for a, b in zip(ours, theirs, strict=True):
        torch.testing.assert_close(a, b, rtol=0, atol=1e-9 * (1 + b.abs().max().item()), msg=lambda m: m + text)
