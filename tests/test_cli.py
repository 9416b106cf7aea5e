"""The command line, its files and the kernel cache. RICCI_CLI names another build of it."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import ricci
import torch
from support import DISTANCES, assert_close, pair_distances

COPY = "y[i,j] = x[i,j]"
TABLE = [[1.5, -2], [3000, 4]]


def numbers(done):
    return np.loadtxt(io.StringIO(done.stdout), delimiter=",", ndmin=2)


def test_digits(run, compiled, data_folder):
    path = data_folder / "digits" / "digits.csv"
    table = np.loadtxt(path, delimiter=",")
    pixels, labels = table[:, :64], table[:, 64]
    text = "d[i,j] = sqrt(sum[k < 64]((x[i,k] - x[j,k])^2))"
    run("eval", text, f"x={path}", "--dtype", "f32", "--device", compiled.name, "-o", "d.npy")
    run(
        "grad",
        f"{text}; total = sum[i,j](d[i,j])",
        "--wrt",
        "x",
        f"x={path}",
        "--dtype=f32",
        "--device",
        compiled.name,
        "-o",
        "g.npy",
    )
    x = torch.tensor(pixels, dtype=torch.float32, device=compiled.name, requires_grad=True)
    formula = ricci.formula(DISTANCES)
    assert "pair tile" in formula.explain(x, x)
    d = formula(x, x)
    d.sum().backward()
    wide = torch.tensor(pixels, requires_grad=True)
    want = torch.cdist(wide, wide, compute_mode="donot_use_mm_for_euclid_dist")
    want.sum().backward()
    want = want.detach().numpy()
    inverse = 1 / np.where(want == 0, np.inf, want)
    sizes = np.array([2 * weights @ abs(row - pixels) for row, weights in zip(pixels, inverse, strict=True)])
    for got, gradient in (
        (np.load("d.npy"), np.load("g.npy")[:, :64]),
        (d.detach().cpu().numpy(), x.grad.cpu()),
    ):
        assert_close(got, want, 1e-5)
        assert_close(gradient, wide.grad, 1e-5, sizes)
        np.fill_diagonal(got, np.inf)
        assert np.sum(labels[got.argmin(1)] == labels) == 1776


def test_eval_grad_and_explain(run, rng):
    a, b = rng.random((3, 2)), rng.random((4, 2))
    np.savetxt("a.csv", a, delimiter=",")
    np.save("b.npy", b)
    Path("loss.ricci").write_text(f"\ufeff{DISTANCES}\r\nloss = s * sum[i,j](d[i,j]^2)\r\n")
    assert_close(numbers(run("eval", "euclidean", "a=a.csv", "b=b.npy")), pair_distances(a, b), 1e-15)
    run("grad", "loss.ricci", "--wrt", "a,s", "a=a.csv", "b=b.npy", "s=2", "-o", "grad.npz")
    with np.load("grad.npz") as saved:
        assert_close(saved["grad_a"], 4 * (a[:, None] - b).sum(1))
        assert_close(saved["grad_s"], (pair_distances(a, b) ** 2).sum())
        assert_close(numbers(run("eval", COPY, "x=grad.npz:grad_a")), saved["grad_a"], 0)
    assert ricci.formula(run("grad", "loss.ricci", "--wrt", "b").stdout).outputs == ("grad_b",)
    assert "workspace: 0 bytes" in run("explain", DISTANCES, "a=a.csv", "b=b.npy").stdout
    assert run("eval", "u = 1 / 10 + x; v = 3", "x=0", "--dtype", "f32").stdout == "# u\n0.1\n\n# v\n3\n"


def test_listings(run):
    assert run("devices").stdout.startswith("cpu: ")
    assert [line.split()[0] for line in run("formulas").stdout.splitlines()] == list(ricci.library())
    assert run("--version").stdout == f"ricci {ricci.__version__}\n"


@pytest.mark.parametrize(
    "content",
    [
        b"1.5,-2\n3000,4",
        b"\xef\xbb\xbf1.5, -2\r\n\r\n3e3 ,4\r\n",
        b'Run 7\n# units: m\n"x, mm","y"\n"1.5","-2"\n3000,4\n',
        b"x;y\n1,5;-2\n3000;4\n",
        b"  1.5   \xe2\x88\x922\n3.0D+03 4  \n",
        "x\ty\r\n1.5\t-2\r\n3000\t4\r\n".encode("utf-16"),
    ],
)
def test_tables_as_people_save_them(run, content):
    Path("x.csv").write_bytes(content)
    assert numbers(run("eval", COPY, "x=x.csv")).tolist() == TABLE


@pytest.mark.parametrize("dtype", ["<f2", ">f2", ">f4", ">f8", "<i2", ">i4", "u2", "<u8", "?", "i1", "u1"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_npy_types(run, dtype, version):
    x = np.asfortranarray([[1.5, 0], [100, 4 if "u" in dtype else -4]]).astype(dtype)
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, x, (version, 0))
    assert numbers(run("eval", COPY, "x=x.npy")).tolist() == x.tolist()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_archives(run, monkeypatch, save, is_zip64):
    if is_zip64:
        # Every size, offset and count then stands in the records that are meant for vast archives.
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1)
        monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 1)
    save("x.npz", first=np.zeros(3), x=np.asfortranarray(TABLE))
    assert (b"PK\x06\x06" in Path("x.npz").read_bytes()) == is_zip64
    assert numbers(run("eval", COPY, "x=x.npz:x")).tolist() == TABLE


def test_a_formula_pasted_from_a_document(run):
    assert run("eval", "y\u00a0=\u2009\u2212x\u202f\u00d7 2 \u2013 1", "x=3").stdout == "-7\n"


def saved(save, *arrays):
    buffer = io.BytesIO()
    save(buffer, *arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"1,2\n3,\n", "line 2: column 2 is empty"),
        (b"1,2\n3\n", "line 2: there are 1 numbers, but the rows above have 2"),
        (b"1,2\n3,four\n", "holds 'four'"),
        (b"", "holds no numbers"),
        (b"\x89PNG\0\0", "neither text nor"),
        (saved(np.save, np.ones((3, 3)))[:-8], "cut short"),
        (saved(np.save, np.array([[None]])), "Python objects"),
        (saved(np.save, np.array([[1j]], np.clongdouble)), "'c32'"),
        (saved(np.savez, np.ones(2), np.ones(2)), "arr_0, arr_1"),
        (saved(np.savez, np.ones(2))[:-30], "cut short"),
        (saved(np.savez_compressed, np.ones(2)).replace(b"\x9b\xec", b"\x9f\xec"), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(run, content, words):
    Path("x").write_bytes(content)
    Path("y.npy").write_text("earlier")
    assert words in run("eval", COPY, "x=x", "-o", "y.npy", status=1).stderr
    assert Path("y.npy").read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "name a command"),
        (["evaluate"], 2, "no command 'evaluate'"),
        (["eval", "y = x", "--threads", "many"], 2, "whole number"),
        (["eval", "y = x", "--fast"], 2, "no option --fast"),
        (["grad", "y = x"], 2, "needs --wrt"),
        (["eval", "y = x"], 1, "no value was given for 'x'"),
        (["eval", "y = x", "z=1"], 1, "no input 'z'. Its inputs are: x"),
        (["eval", "y = rate", "rtae=1"], 1, "Did you mean 'rate'?"),
        (["eval", "y = sqr(x)", "x=1"], 1, "Did you mean 'sqrt'?"),
        (["eval", "y = x +", "x=1"], 1, "^"),
        (["eval", "missing.ricci"], 1, "No such file"),
        (["eval", "y = 1", "-o", "y.txt"], 1, "does not end with"),
        (["eval", "y = 1", "-o", "nowhere/y.npy"], 1, "cannot write"),
    ],
)
def test_exit_status(run, words, status, message):
    done = run(*words, status=status)
    assert message in done.stderr
    assert not done.stdout
