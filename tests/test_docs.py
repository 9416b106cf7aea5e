"""The manual: its code runs and its links lead somewhere. test_julia.py runs its Julia."""

import os
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import ricci
from manual import LANGUAGES, PAGES, ROOT, blocks, furnish, marked, pages_with, program, succeed
from scipy import spatial, special
from support import PROGRAM

NOTES = {
    "sh": r"|needs a GPU|needs RICCI_DATA|run by (\.ci/run|scripts/check-packages|tests/c/check_install)",
    "julia": r"|needs the package \w+|run by tests/test_julia\.py",
}
# A benchmark goes on after a failure, and prints one of these.
FAILURES = r"did not run|NOT REACHED| 0\.01x"


@pytest.mark.parametrize("page", PAGES)
def test_blocks_are_marked_and_parse(page):
    assert 2 * len(blocks(page)) == len(re.findall(r"^ *```", (ROOT / page).read_text(), re.MULTILINE))
    for block in blocks(page):
        assert block.language in LANGUAGES, block.code
        assert re.fullmatch(NOTES.get(block.language, ""), block.note)
        if block.language == "python":
            compile(block.code, page, "exec")
        if block.language == "sh":
            succeed("bash", "-n", input=block.code)
        if block.language == "ricci":
            assert ricci.formula(block.code).outputs


def run_in(folder, shell, python="", **variables):
    furnish(folder)
    path = f"{Path(PROGRAM).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    # A page may clear the cache, which other tests are using.
    own_cache = {"RICCI_CACHE": str(folder / "cache")} if "cache clear" in shell else {}
    place = {"cwd": folder, "env": os.environ | {"PATH": path} | own_cache | variables}
    (folder / "page.py").write_text(python)
    succeed(sys.executable, "page.py", **place)
    # Under `set -e`, a command that fails before `&&` would go unnoticed.
    output = succeed("bash", "-e", "-o", "pipefail", "-c", shell.replace(" && ", "; "), **place)
    assert not re.search(FAILURES, output), output


@pytest.mark.parametrize("page", [p for p in PAGES if program(p, "python") or program(p, "sh")])
def test_python_and_shell_run(page, tmp_path):
    run_in(tmp_path, program(page, "sh"), program(page, "python"))


@pytest.mark.parametrize("shell", marked("needs RICCI_DATA"), ids=lambda code: code.split()[1])
def test_shell_on_public_data(shell, data_folder, tmp_path):
    run_in(tmp_path, shell, RICCI_DATA=str(data_folder.resolve()))


@pytest.mark.parametrize("shell", marked("needs a GPU"), ids=lambda code: code.split()[1])
def test_shell_on_a_gpu(shell, gpu, tmp_path):
    run_in(tmp_path, shell)


@pytest.mark.skipif(not (ROOT / ".ci").exists(), reason="the sdist has no .ci")
def test_ci_calls_the_commands_of_the_readme():
    called = re.findall(r"^(?:\w+=\S+ )*(scripts/.*)", (ROOT / ".ci/run").read_text(), re.MULTILINE)
    shown = [line.partition("#")[0].strip() for line in "".join(marked("run by .ci/run")).splitlines()]
    assert called == ["scripts/lint", *shown]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The flags that link to a build of the C library. RICCI_LINK_FLAGS may give those of one that exists."""
    if flags := os.environ.get("RICCI_LINK_FLAGS"):
        return [*shlex.split(flags), "-lricci", "-lm"]
    build = tmp_path_factory.mktemp("library")
    succeed("cmake", "-S", ROOT, "-B", build, "-DCMAKE_BUILD_TYPE=None")
    succeed("cmake", "--build", build, "--target", "ricci", "--parallel", "2")
    return [f"-L{build}", f"-Wl,-rpath,{build}", "-lricci", "-lm"]


@pytest.mark.xdist_group("c")
@pytest.mark.parametrize("page", pages_with("c"))
def test_c_compiles_and_runs(page, tmp_path, request):
    compiler = ["cc", "-std=c11", "-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}/include", "-xc", "-"]
    for block in blocks(page, "c"):
        if "int main(" in block.code:
            succeed(*compiler, *request.getfixturevalue("library"), input=block.code, cwd=tmp_path)
            succeed("./a.out", cwd=tmp_path)
        else:
            included = [f"-include{path}" for path in ROOT.glob("include/ricci/*.h")]
            succeed(*compiler, "-fsyntax-only", *included, input=f"void example(void) {{\n{block.code}}}")


def anchors(path):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`.*?`", "", (ROOT / page).read_text(), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in (ROOT / "README.md").read_text()] == []


def comparisons(title):
    """The rows of a section of the page for newcomers, as their code and Ricci's formula."""
    section = (ROOT / "docs/coming-from.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `([^`]*)` \| `(\w+(?:\[[\w,]*\])? = [^`]*)` \|$", section, re.MULTILINE)
    assert rows
    return rows


@pytest.mark.parametrize(("theirs", "ours"), comparisons("NumPy and einsum") + comparisons("SciPy"))
def test_formulas_mean_what_they_stand_beside(theirs, ours, rng):
    shapes = {"a": (4, 3), "b": (6, 3), "M": (3, 3), "w": 6, "v": 3}
    arrays = {name: rng.random(shape) for name, shape in shapes.items()} | {"at": rng.integers(0, 4, 6)}
    formula = ricci.formula(ours).options(backend="reference")
    want = eval(theirs, {"np": np, "spatial": spatial, "special": special} | arrays)
    np.testing.assert_allclose(formula(*map(arrays.get, formula.inputs)), want, atol=1e-12, strict=True)


@pytest.mark.parametrize(("title", "base"), [("KeOps", 0), ("Tullio", 1), ("TensorCast", 1)])
def test_the_other_formulas_parse(title, base):
    assert all(ricci.formula(ours, base=base).outputs for _, ours in comparisons(title))
