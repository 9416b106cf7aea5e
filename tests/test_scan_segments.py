"""Scans whose states do not fit the workspace keep some steps, and compute the others again."""

import os
from pathlib import Path

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, packed, results_by_name

HEAT = """scan t < n {
  before u[i] = start[i]
  u[t,i] = u[t-1,i] + ifelse(i > 0 && i < last(i), rate * sin(u[t-1,i-1] - 2*u[t-1,i] + u[t-1,i+1]), 0)
}
loss = sum[i](u[end,i]^2) + mean[t](u[t,3])"""


def test_the_gradient_of_a_long_simulation_keeps_the_limit(compiled, rng):
    start, rate = (torch.tensor(value, requires_grad=True) for value in (rng.normal(size=70), np.array(0.01)))
    u, total = start, 0
    for _ in range(2003):
        u = u + torch.nn.functional.pad(rate * torch.sin(u.diff(2)), (1, 1))
        total = total + u[3] / 2003
    inputs = {"start": start.detach().numpy(), "rate": 0.01, "n": 2003}
    gradient = compiled.formula(HEAT).grad("start", "rate").options(workspace_limit=2**20)
    for got, want in zip(
        gradient(**inputs), torch.autograd.grad((u**2).sum() + total, (start, rate)), strict=True
    ):
        assert_close(got, want, 1e-10, want.abs().max().item())
    assert gradient.workspace_size(**inputs) <= 2**20
    assert "recomputed to save memory: u" in gradient.explain(**inputs)


def test_the_default_limit_holds_too():
    size = ricci.formula(HEAT).grad("start", "rate").workspace_size(start=np.ones(3000), rate=0.1, n=10**5)
    assert size < 2**26


def memory_gib():
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().replace("max", "inf") if limit.exists() else "inf"
    return min(float(allowed), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) / 2**30


@pytest.mark.skipif(memory_gib() < 20, reason="this machine has under 20 GiB")
def test_a_recurrent_network_may_take_a_third_of_the_memory():
    text = "scan t < n { h[t,u] = tanh(sum[v](R[u,v] * h[t-1,v]) + 1) }; loss = sum[u](h[end,u])"
    gradient, weights = ricci.formula(text).grad("R"), np.ones((128, 128))
    assert gradient.workspace_size(R=weights, n=2_500_000) > 4.5 * 2**30
    assert gradient.workspace_size(R=weights, n=int(memory_gib() * 2**20)) < 2**30


NETWORK = """use lstm
h = blstm(x, W, R, b)
z[s,t,k] = sum[u](V[k,u] * h[s,t,u])
loss = mean[s,t](logsumexp[k](z[s,t,k]) - z[s,t,y[s,t]]) + sum[s,u](ifelse(size(x[s], 0) > 0, h[s,end,u], 0))"""
FILTER = """scan t reverse {
  before y[s,t,k] = t / 100
  y[s,t,k] = tanh(x[s,t,k % 3] + V[0,k] * y[s,t+1,k] + V[1,k] * y[s,t+3,end-k])
}
e[s,t] = sum[k](y[s,t,k]^2)
loss = sum[s](ifelse(size(x[s], 0) > 0, logsumexp[t](e[s,t]), 0))"""


def sequences(rng):
    x = ricci.Ragged(rng.normal(size=(431, 3)), [0, 201, 201, 208, 431])
    shapes = {"W": (2, 4, 9, 3), "R": (2, 4, 9, 9), "b": (2, 4, 9), "V": (4, 18)}
    inputs = {name: rng.normal(0, 0.3, shape) for name, shape in shapes.items()}
    return inputs | {"x": x, "y": x.with_values(rng.integers(0, 4, 431))}


def assert_as_interpreted(formula, options, inputs, limit):
    inputs = {name: inputs[name] for name in formula.inputs}
    segmented = formula.options(workspace_limit=limit, **options)
    assert "segments" in segmented.explain(**inputs)
    expected = results_by_name(formula.options(backend="reference"), inputs)
    for name, got in results_by_name(segmented, inputs).items():
        assert_close(packed(got), packed(expected[name]), 1e-11, 1)


def test_ragged_rows_in_both_directions(compiled, rng):
    gradient = ricci.formula(NETWORK).grad("x", "R", "V")
    assert_as_interpreted(gradient, compiled.options, sequences(rng), 2**18)


def test_a_second_derivative_with_longer_reach(compiled, rng):
    inputs = sequences(rng)
    curvature = ricci.formula(FILTER).grad("V").jvp("V")
    assert_as_interpreted(curvature, compiled.options, inputs | {"dot_V": inputs["V"]}, 2**16)


def test_a_missing_step_is_still_out_of_bounds(compiled):
    gradient = compiled.formula(HEAT.replace("u[end,i]", "u[at[0],i]")).options(workspace_limit=2**17)
    with pytest.raises(ricci.Error, match="out of bounds"):
        gradient(start=np.ones(70), rate=0.1, n=503, at=np.array([503]))


def test_segments_compile_for_a_gpu():
    gradient = ricci.formula(HEAT).grad("rate").options(cuda_architecture=90)
    try:
        assert "segments" in gradient.explain(start=np.ones(3000, "float32"), rate=0.1, n=10**5)
    except ricci.DeviceError as error:
        if "need NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")
