"""Stores one of everything that Ricci can store, in the folder that is named. Run it with a release.

The folders beside it are named after the commits that wrote them, and are never written again.
"""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import ricci

FORMULAS = {
    "distances": "d[i,j] = sqrt(sum[k]((a[i,k] - b[j,k])^2)); loss = sum[i,j](d[i,j])",
    "scan": "scan t { h[t] = tanh(x[t] + w * h[t-1]) }\nloss = sum[t](h[t]^2)",
    "picks": "loss = smallest[i](x[i], 1) + max[i](x[i]) * x[at[0]]",
}


def params(**options: str) -> ricci.Params:
    return ricci.Params(A=np.arange(6.0).reshape(2, 3), b=[0.5, -1.5], k=2, **options)


def write_checkpoints() -> None:
    params().freeze("b").save("params.npz")
    params(order="F", dtype="float32").save("params_f32_columns.npz")
    for name, optimizer in {"adam": ricci.Adam(params(), 0.1), "sgd": ricci.SGD(params(), 0.1, 0.9)}.items():
        for step in (1, 2):
            optimizer.step(np.cos(step * np.arange(9.0)))
        optimizer.save(f"{name}.npz", epoch=7, order=[2, 0, 1])


def write_ragged() -> None:
    for text, rows, name in (
        ("y[s,t] = x[s,t]", "[[1, 2, 6], [], [4]]", "ragged.npz"),
        ("y[d,s,t] = x[d,s,t]; n[d] = size(x[d], 0)", "[[[1], [], [2, 3]], [], [[4]]]", "nested.npz"),
    ):
        subprocess.run(["ricci", "eval", text, "x=/dev/stdin", "-o", name], input=rows, text=True, check=True)


def write_formulas_and_pickles() -> None:
    for name, text in FORMULAS.items():
        loss = ricci.formula(text, "loss")
        Path(f"{name}.ricci").write_text(str(loss))
        Path(f"{name}_gradient.ricci").write_text(
            str(loss.grad(loss.inputs[0] if name == "distances" else "x"))
        )
    objects = {
        "formula": ricci.formula("y[i] = i * x[i]", base=1).options(threads=1, deterministic=True),
        "gradient": ricci.formula("loss = sum[s](mean[t](x[s,t])^2)").grad("x"),
        "params": params(order="F").freeze("b"),
        "ragged": ricci.ragged([[[1], [], [2, 3]], [], [[4]]], "float32"),
        "error": ricci.FileError("no such file"),
    }
    Path("objects.pickle").write_bytes(pickle.dumps(objects))


if __name__ == "__main__":
    in_julia = Path(__file__).resolve().with_suffix(".jl")
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_checkpoints()
    write_ragged()
    write_formulas_and_pickles()
    subprocess.run(["julia", "--startup-file=no", in_julia], check=True)
