"""float16 and bfloat16 as inputs and results. RICCI_TEST_SEEDS=1000 tries more random formulas."""

import os
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import ricci
import torch
from random_formulas import RandomFormula
from random_sequences import RandomSequences
from support import assert_close, packed, results_by_name

TYPES = ["float16", "bfloat16"]
SEEDS = range(int(os.environ.get("RICCI_TEST_SEEDS", "3")))
EVERY_PATTERN = np.arange(2**16, dtype="uint16")
CONVERSIONS = "read[i] = x[i]; gathered[j] = x[at[j]]; reversed[i] = x[end - i]; first = x[1]"


def half_a_step(dtype):
    """The most that rounding to the type changes a normal number, as a share of it."""
    return float(ml_dtypes.finfo(dtype).eps) / 2


def assert_same_numbers(got, want):
    """Down to the sign of zero."""
    assert got.dtype == want.dtype
    got, want = got.astype("float32"), want.astype("float32")
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def around_every_tie(dtype, wide):
    """Each midpoint between two numbers of the type with its neighbours in `wide`, and what they round to."""
    count = int(np.array(np.inf, dtype).view("uint16"))
    low, high = EVERY_PATTERN[:count], EVERY_PATTERN[1 : count + 1]
    below, above = low.view(dtype).astype(float), high.view(dtype).astype(float)
    above[-1] = 2 * below[-1] - below[-2]
    ties = ((below + above) / 2).astype(wide)
    values = [below, np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), [np.finfo(wide).max, np.inf]]
    values = np.concatenate(values).astype(wide)
    rounded = np.concatenate([low, low, low + low % 2, high, high[-1:], high[-1:]]).view(dtype)
    nan = np.array([-1], f"i{values.itemsize}").view(wide)
    return np.concatenate([values, -values, nan]), np.concatenate(
        [rounded, -rounded, np.array([np.nan], dtype)]
    )


def check_conversions(backend, dtype, wide):
    """One formula both reads and rounds, so that it is compiled once."""
    values, rounded = around_every_tie(dtype, wide)
    x, at = EVERY_PATTERN.view(dtype)[1:], np.arange(0, 2**16 - 1, 7)
    formula = backend.formula(f"{CONVERSIONS}; rounded[k] = values[k]; last_one = values[end - 3]")
    with np.errstate(invalid="ignore"):
        got = formula.options(dtype=dtype)(x, at, values)
        wanted = x, x[at], x[::-1], x[1], rounded, rounded[-4]
        for result, want in zip(got, wanted, strict=True):
            assert_same_numbers(np.atleast_1d(result), np.atleast_1d(want))


@pytest.mark.parametrize("wide", ["float32", "float64"])
@pytest.mark.parametrize("dtype", TYPES)
def test_every_value_is_read_and_every_tie_is_rounded_once(backend, dtype, wide):
    check_conversions(backend, dtype, wide)


@pytest.mark.parametrize("cpu_target", [("gcc", 128), ("clang", 256)], indirect=True, ids=str)
def test_conversions_with_other_instructions(cpu_target):
    check_conversions(ricci, "float16", "float32")


@pytest.mark.parametrize("dtype", TYPES)
def test_inputs_are_read_in_place_and_results_stay_float32(backend, dtype):
    x, total = np.ones(2**18, dtype), backend.formula("y = sum[i](x[i])")
    total(x)
    tracemalloc.start()
    y = total(x)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (y, y.dtype, most < x.nbytes / 4) == (2**18, "float32", True)


@pytest.mark.parametrize("dtype", TYPES)
def test_nothing_is_carried_on_in_16_bits(backend, dtype):
    text = """bins[c] = 0 where c < 1; bins[at[t]] += x[t]
    scan t { state[t] = state[t-1] + x[t] }
    near[t] = x[t] + 1 / 8192; rest[t] = (near[t] - x[t]) * 8192
    place = argmax[t](state[t])"""
    formula = backend.formula(text, outputs=("bins", "state", "near", "rest", "place")).options(dtype=dtype)
    got = formula(x=np.ones(4096, dtype), at=np.zeros(4096, "int32"))
    wanted = [4096], np.arange(1, 4097), np.ones(4096), np.ones(4096)
    for result, want in zip(got, wanted, strict=False):
        assert_same_numbers(result, np.array(want).astype(dtype))
    assert (got.place, got.place.dtype) == (4095, "int64")


def with_type(value, dtype):
    """Arrays of reals keep their layout."""
    if isinstance(value, ricci.Ragged):
        return value.with_values(with_type(value.packed, dtype))
    if not isinstance(value, np.ndarray) or "float" not in value.dtype.name:
        return value
    return value.astype(dtype)


@pytest.mark.parametrize("kind", [RandomFormula, RandomSequences])
@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_code_agrees_with_float64(compiled, kind, seed):
    dtype = TYPES[seed % 2]
    case = kind(seed, dtype)
    exact = ricci.formula(case.text, base=getattr(case, "base", 0)).options(backend="reference")
    inputs = {
        name: with_type(value, case.numbers.choice([*TYPES, "float32"])) if seed % 4 > 1 else value
        for name, value in case.values.items()
    }
    names = [name for name in exact.inputs if "float" in str(getattr(inputs[name], "dtype", ""))]
    if seed % 3 == 2 and names and any(exact._has_derivative):
        for name, result in results_by_name(exact, inputs).items():
            cotangent = np.array(case.numbers.normal(size=packed(result).shape), dtype)
            inputs[f"grad_{name}"] = (
                result.with_values(cotangent) if type(result) is ricci.Ragged else cotangent
            )
        exact = exact.vjp(*names)
    expected = results_by_name(exact, {name: with_type(value, "float64") for name, value in inputs.items()})
    fast = exact.options(backend="compiled", dtype=dtype, **compiled.options)
    # Tensor cores round the operands of products too.
    rounds_operands = (
        "tensor cores" in fast.explain(*(inputs[name] for name in fast.inputs)).split("source:")[0]
    )
    for name, got in results_by_name(fast, inputs).items():
        got, want = packed(got), packed(expected[name])
        assert got.dtype == (dtype if want.dtype == "float64" else "int64")
        sizes = np.abs(np.nan_to_num(want, posinf=0, neginf=0))
        share = 4 * half_a_step(dtype) if rounds_operands else 2e-5
        allowed = half_a_step(dtype) * sizes + share * (1 + sizes.max(initial=0))
        assert_close(got.astype(float), want.astype(float), 1, allowed)


@pytest.mark.parametrize(("dtype", "rows", "terms"), [("float16", 301, 70), ("bfloat16", 512, 128)])
def test_products_and_their_gradients(compiled, rng, dtype, rows, terms):
    if compiled.name == "cpu" and rows % 4:
        pytest.skip("rows that are not aligned to four elements matter only to a GPU")
    sizes = (rows, terms), (terms, rows), (rows, rows)
    a, b, seed = (
        torch.tensor(rng.normal(size=size)).to(compiled.name, getattr(torch, dtype)) for size in sizes
    )
    product = ricci.formula("c[i,j] = sum[k](a[i,k] * b[k,j])").options(dtype=a.dtype)
    c = product(a.requires_grad_(), b.requires_grad_())
    results = c, *torch.autograd.grad(c, (a, b), seed)
    for got, (left, right) in zip(results, [(a, b), (seed, b.T), (a.T, seed)], strict=True):
        assert got.dtype == a.dtype
        left, right, got = (tensor.detach().cpu().double() for tensor in (left, right, got))
        want = left @ right
        assert_close(got, want, 1, half_a_step(dtype) * want.abs() + 2e-5 * (left.abs() @ right.abs()))


@pytest.mark.parametrize("is_turned", [False, True])
def test_odd_products_with_operands_far_from_one(compiled, is_turned):
    torch.manual_seed(0)
    a, b = torch.randint(-3, 4, (150, 131)).double(), torch.randint(1, 3, (131, 70)).double()
    a[100], a[140, 130] = a[100] * 2.0**-130, torch.inf
    b[:, 3] *= 2.0**40
    left = a.T.contiguous().T if is_turned else a
    product = compiled.formula("c[i,j] = sum[k](a[i,k] * b[k,j])").options(dtype="bfloat16")
    c = product(left.to(compiled.name, torch.bfloat16), b.to(compiled.name, torch.bfloat16))
    assert torch.equal(c.cpu(), (a @ b).bfloat16())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_convolution_reads_short_rows(compiled, dtype):
    torch.manual_seed(0)
    x, w = torch.randint(-3, 4, (3, 9, 23, 13)).double(), torch.randint(-2, 3, (70, 9, 3, 3)).double()
    convolution = compiled.formula("y[n,o,i,j] = sum[c,u,v](x[n,c,i+u,j+v] * w[o,c,u,v])").options(dtype=dtype)
    y = convolution(x.to(compiled.name, dtype), w.to(compiled.name, dtype))
    assert torch.equal(y.cpu(), torch.conv2d(x, w).to(dtype))


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_gradients_have_their_inputs_types_and_come_from_unrounded_results(rng, dtype):
    x = torch.tensor(rng.normal(size=(5, 30))).bfloat16().requires_grad_()
    w = torch.tensor(rng.normal(size=30)).float().requires_grad_()
    formula = ricci.formula("y[i] = logsumexp[k](100 + x[i,k] * w[k])").options(
        dtype=dtype, backend="reference"
    )
    y = formula(x, w)
    assert y.dtype == getattr(torch, dtype or "float32")
    got = torch.autograd.grad(y.sum(), (x, w))
    wide = [tensor.detach().double().requires_grad_() for tensor in (x, w)]
    want = torch.autograd.grad((wide[0] * wide[1]).logsumexp(1).sum(), wide)
    assert [gradient.dtype for gradient in got] == [torch.bfloat16, torch.float32]
    assert_close(got[0].double(), want[0], 1.01 * half_a_step("bfloat16"))
    assert_close(got[1], want[1], 2e-5, 1)


def test_the_gradient_of_parameters_is_not_rounded():
    loss = ricci.formula("loss = sum[i](w[i] * x[i]) / 3").options(dtype="float16", backend="reference")
    value, gradient = loss.value_and_grad(ricci.Params(w=np.ones(2, "float16")), x=np.ones(2, "float16"))
    assert (value.dtype, value) == ("float16", np.float16(2 / 3))
    assert_same_numbers(gradient.flat, np.full(2, 1 / 3, "float32"))


def test_autocast_is_followed_only_on_request():
    plain = ricci.formula("y[i] = x[i] / 3").options(backend="reference")
    following, x = plain.options(dtype="autocast"), torch.ones(2, requires_grad=True)
    for dtype in (torch.bfloat16, torch.float16):
        assert following(x).dtype == following(x.detach()).dtype == torch.float32
        with torch.autocast("cpu", dtype):
            assert (plain(x).dtype, following(x.double()).dtype) == (torch.float32, torch.float64)
            y = following(x)
            assert y.dtype == following(x.detach()).dtype == dtype
        assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.full((2,), 1 / 3))


def test_ragged_values_keep_their_type_and_share_no_kernel_with_another(compiled):
    values = torch.arange(5, dtype=torch.bfloat16, device=compiled.name)
    x, third = ricci.Ragged(values, [0, 2, 5]), ricci.formula("y[s,t] = x[s,t] / 3")
    assert x.values.data_ptr() == values.data_ptr()
    assert (x.take([1]).dtype, x.take([1]).tolist()) == (torch.bfloat16, [[2, 3, 4]])
    for dtype in (torch.bfloat16, None):
        y = third.options(dtype=dtype)(x).values
        assert y.dtype == (dtype or torch.float32)
        assert_close(y.double().cpu(), np.arange(5) / 3, half_a_step("bfloat16") if dtype else 1e-6)
    assert ricci.ragged([[1 / 3], [2, 65520]], "float16").tolist() == [[1365 / 4096], [2, np.inf]]


def test_the_option_in_its_spellings():
    third = ricci.formula("y[i] = x[i] / 3").options(backend="reference")
    x, out = np.ones(1, "float32"), np.zeros(1, "float16")
    for dtype in ("float16", np.float16, torch.float16):
        assert pickle.loads(pickle.dumps(third.options(dtype=dtype)))(x, out=out) == np.float16(1 / 3)
    assert third.options(dtype="float64")(x).tolist() == [1 / 3]
    assert third.options(dtype="float32")(np.ones(1)).dtype == "float32"
    with pytest.raises(ricci.ArgumentError, match="dtype must be one of float16, bfloat16"):
        third.options(dtype="int32")
    with pytest.raises(ricci.ArgumentError, match="is 1 bfloat16, but the memory given for it is 1 float16"):
        third.options(dtype="bfloat16")(x, out=out)


def test_the_command_line(run):
    np.save("x.npy", np.array([1, 2], "float16"))
    words = "eval", "y[i] = x[i] / 3", "x=x.npy", "--backend", "reference", "--dtype"
    run(*words, "f16", "-o", "y.npy")
    assert_same_numbers(np.load("y.npy"), np.array([1 / 3, 2 / 3], "float16"))
    run(*words, "bf16", "-o", "y.npz")
    assert_same_numbers(np.load("y.npz")["y"], np.array([171 / 512, 171 / 256], "float32"))
    assert run(*words, "bfloat16").stdout.split() == ["0.33398438", "0.66796875"]
    assert "more than 16 bits" in run("fit", "r = a", "--start", "a=1", "--dtype", "f16", status=2).stderr


@pytest.mark.parametrize(("architecture", "dtype"), [(75, "bfloat16"), (90, "float16")])
def test_gpu_code_moves_four_at_a_time(architecture, dtype):
    product = ricci.formula("c[i,j] = sum[k](a[i,k] * b[j,k])")
    a = np.ones((512, 128), dtype)
    try:
        kernels = product.options(dtype=dtype, cuda_architecture=architecture).explain(a, a)
    except ricci.DeviceError as error:
        if "need NVRTC" not in str(error):
            raise
        pytest.skip("NVRTC is not installed")
    assert f"const {dtype} *p" in kernels and "store_four(a.p" in kernels
    assert "load_narrow_bits(a.p" in kernels


@pytest.mark.parametrize(("dtype", "features"), [("bfloat16", ""), ("float16", ""), ("bfloat16", "80")])
@pytest.mark.parametrize(("length", "width"), [(333, 40), (700, 16), (2100, 64), (4200, 64), (520, 144)])
def test_attention_and_its_gradients(gpu, monkeypatch, dtype, features, length, width):
    monkeypatch.setenv("RICCI_GPU_FEATURES", features)
    torch.manual_seed(0)
    *inputs, seed = (torch.randn(3, length, width, device=gpu).to(getattr(torch, dtype)) for _ in range(4))
    text = "o[h,i,d] = sum[j <= i](softmax[j](sum[e](q[h,i,e] * k[h,j,e]) / 8) * v[h,j,d])"
    formula = ricci.formula(f"inputs q, k, v; {text}").options(dtype=dtype)
    got = formula(*[x.requires_grad_() for x in inputs])
    wide = [x.detach().double().requires_grad_() for x in inputs]
    want = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, scale=1 / 8)
    gradients = zip(
        torch.autograd.grad(got, inputs, seed), torch.autograd.grad(want, wide, seed.double()), strict=True
    )
    for ours, theirs in (got, want), *gradients:
        assert (ours - theirs).norm() < 2 * half_a_step(dtype) * theirs.norm()
