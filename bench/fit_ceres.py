"""Builds and drives Ceres. It needs Debian's libceres-dev, or RICCI_CERES to name a program built before."""

import ast
import os
import statistics
import subprocess
from functools import cache
from pathlib import Path
from typing import Any

import nist
import numpy as np

FOLDER = Path(__file__).parents[1] / "build" / "ceres"


class _Powers(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.visit(node.left), self.visit(node.right)
        if not isinstance(node.op, ast.Pow):
            return ast.BinOp(left, node.op, right)
        if isinstance(right, ast.Constant):
            return ast.BinOp(left, ast.Mult(), left if right.value == 2 else ast.BinOp(left, ast.Mult(), left))
        return ast.Call(ast.Name("pow"), [left, right], [])

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return ast.Constant(float(ast.literal_eval(node)))

    def visit_Name(self, node: ast.Name) -> ast.expr:
        is_unknown = node.id[0] == "b"
        return ast.Name(
            f"b[{int(node.id[1]) - 1}]" if is_unknown else {"pi": "M_PI", "x1": "x"}.get(node.id, node.id)
        )


def _curve(name: str) -> str:
    residual = ast.unparse(_Powers().visit(ast.parse(nist.residual(name).replace("^", "**"))))
    size = max(k for k in range(1, 10) if f"b{k}" in nist.MODELS[name])
    model = f"[](const auto *b, double y, double x, double x2) {{ return {residual}; }}"
    return f'if (name == "{name}") add_curve<{size}>(problem, unknowns, {model});\n'


@cache
def program() -> str:
    source, built = Path(__file__).with_suffix(".cc"), FOLDER / "fit_ceres"
    if "RICCI_CERES" not in os.environ and (
        not built.exists() or built.stat().st_mtime < source.stat().st_mtime
    ):
        FOLDER.mkdir(parents=True, exist_ok=True)
        (FOLDER / "nist_models.h").write_text("".join(map(_curve, nist.MODELS)))
        flags = ["-std=c++17", "-O3", "-DNDEBUG", "-I/usr/include/eigen3", f"-I{FOLDER}"]
        subprocess.run(["c++", *flags, source, "-o", built, "-lceres", "-lglog"], check=True)
    return os.environ.get("RICCI_CERES", str(built))


def solve(name: str, solver: str, threads: int, target: float, repeats: int, *arrays: Any) -> tuple[float, Any]:
    """The median seconds of ceres::Solve, which leave out building the problem, and the unknowns."""
    given = np.concatenate([part for array in arrays for part in ([np.size(array)], np.ravel(array))]).astype(
        float
    )
    words = [program(), name, solver, str(threads), repr(target), str(repeats)]
    numbers = np.frombuffer(
        subprocess.run(words, input=given.tobytes(), stdout=subprocess.PIPE, check=True).stdout
    )
    return statistics.median(numbers[:repeats]), numbers[repeats:]
