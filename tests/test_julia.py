"""The Julia package, added from a git URL outside the checkout: its own tests, its examples and the manual.

There is no registry and no network. RICCI_JULIA_PROJECT may name an environment with ChainRulesCore, Zygote,
Flux, RecipesBase or CUDA, for the tests of the extensions.
"""

import os
import re
import shutil
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import ricci
from manual import ROOT, blocks, furnish, marked, pages_with, program, succeed

pytestmark = [
    pytest.mark.skipif(not shutil.which("julia"), reason="there is no julia on PATH"),
    pytest.mark.xdist_group("julia"),
]


@dataclass
class Julia:
    program: str
    folder: Path

    def __post_init__(self):
        # With no registry at all, Pkg would download one.
        registry = self.folder / "depot/registries/Empty"
        registry.mkdir(parents=True)
        uuid = "00000000-0000-0000-0000-000000000001"
        (registry / "Registry.toml").write_text(f'name = "Empty"\nuuid = "{uuid}"\n[packages]\n')

    def environment(self, **changes):
        stack = ["@", *filter(None, [os.environ.get("RICCI_JULIA_PROJECT")]), "@stdlib"]
        depots = [str(self.folder / "depot"), os.environ.get("JULIA_DEPOT_PATH", "")]
        ours = {
            "JULIA_DEPOT_PATH": ":".join(depots),
            "JULIA_LOAD_PATH": ":".join(stack),
            "JULIA_PROJECT": str(self.folder / "project"),
            "JULIA_PKG_OFFLINE": "true",
            "JULIA_PKG_SERVER": "",
            "HOME": str(self.folder),
        }
        return {name: value for name, value in os.environ.items() if name != "RICCI_LIBRARY"} | ours | changes

    def __call__(self, *words, cwd=None, **changes):
        command = [self.program, "--startup-file=no", *words]
        return succeed(*command, cwd=cwd or self.folder, env=self.environment(**changes))

    def has(self, name):
        return self("-e", "print(Base.find_package(ARGS[1]) !== nothing)", name) == "true"

    @property
    def package(self):
        (found,) = self.folder.glob("depot/packages/Ricci/*")
        return found

    @property
    def library(self):
        return Path((self.package / "deps/library.txt").read_text())


def publish(repository):
    """A repository whose newest commit is the working tree. The one before, tagged `old`, does not build."""
    for name in ("bindings/julia", "cli", "cmake", "formulas", "include", "src"):
        shutil.copytree(ROOT / name, repository / name)
    shutil.copy(ROOT / ".gitignore", repository)
    (repository / "CMakeLists.txt").write_text('message(FATAL_ERROR "the old revision")')
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ("init -q", "add -A", "commit -q --no-gpg-sign -m old", "tag --no-sign old"):
        succeed(*git, *words.split())
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    succeed(*git, "commit", "-qam", "new", "--no-gpg-sign")


@pytest.fixture(scope="module")
def julia(tmp_path_factory):
    # A launcher such as juliaup would not find its Julia under another HOME.
    path = succeed("julia", "--startup-file=no", "-e", 'VERSION >= v"1.10" && print(Base.julia_cmd().exec[1])')
    if not path:
        pytest.skip("the julia on PATH is older than 1.10")
    julia = Julia(path, tmp_path_factory.mktemp("julia"))
    publish(julia.folder / "repository")
    (add,) = marked("run by tests/test_julia.py")
    add = add.replace("URL OR PATH OF THIS REPOSITORY", (julia.folder / "repository").as_uri())
    julia("-e", add, RICCI_FROM_SOURCE="1", CMAKE_BUILD_TYPE="None")
    return julia


def test_the_build_takes_the_revision_that_was_added(julia, tmp_path):
    add = 'import Pkg; Pkg.add(url=ARGS[1], rev="old", subdir="bindings/julia")'
    with pytest.raises(AssertionError, match="the old revision"):
        Julia(julia.program, tmp_path)("-e", add, (julia.folder / "repository").as_uri(), RICCI_FROM_SOURCE="1")


def test_the_package_s_own_tests(julia):
    script = julia.package / "test/runtests.jl"
    output = julia("--threads=2", "-O0", "-e", "redirect_stderr(stdout); include(popfirst!(ARGS))", script)
    assert int(re.search(r"^Ricci +\| +(\d+)", output, re.MULTILINE)[1]) > 200
    for skipped in re.findall(r"Skipped: .*", output):
        warnings.warn(f"Julia: {skipped}", stacklevel=1)


def test_the_example_of_distances(julia):
    errors = re.findall(r"error (\S+)", julia(julia.package / "examples/distances.jl"))
    assert [float(error) < 1e-5 for error in errors] == [True, True]


def test_the_example_of_flat_parameters(julia):
    output = julia(julia.package / "examples/flat_parameters.jl")
    assert float(re.search(r"gradient error (\S+)", output)[1]) < 1e-12
    assert float(re.search(r"converged: true, cost (\S+)", output)[1]) < 1e-20


def test_the_example_of_a_blstm(julia):
    assert float(re.search(r"accuracy (\S+)", julia(julia.package / "examples/blstm.jl"))[1]) > 0.9


@pytest.mark.parametrize("page", pages_with("julia"))
def test_the_manual(julia, page, tmp_path):
    furnish(tmp_path)
    (tmp_path / "all.jl").write_text("\n".join(block.code for block in blocks(page, "julia")))
    needed = {block.package for block in blocks(page, "julia") if block.package}
    installed = set(filter(julia.has, needed))
    for name in sorted(needed - installed):
        warnings.warn(f"Julia: Skipped: the blocks of {page} that need {name}.", stacklevel=1)
    (tmp_path / "page.jl").write_text(program(page, "julia", installed))
    code = (
        'Meta.parse("begin " * read("all.jl", String) * " end").head == :block || exit(1); include("page.jl")'
    )
    julia("-O0", "-e", code, cwd=tmp_path)


def test_parameters_go_between_python_and_julia(julia, tmp_path):
    matrix = np.arange(6.0).reshape(2, 3)
    ricci.Params(A=matrix, k=2).freeze("k").save(tmp_path / "p.npz")
    code = 'using Ricci; p = Ricci.load("p.npz"); print(p.flat); p.A[1, 3] = -1; Ricci.save("q.npz", p)'
    assert julia("-e", code, cwd=tmp_path) == "[0.0, 3.0, 1.0, 4.0, 2.0, 5.0, 2.0]"
    back = ricci.Params.load(tmp_path / "q.npz")
    assert back["A"].tolist() == [[0, 1, -1], [3, 4, 5]] and back.frozen == {"k"}


@pytest.mark.parametrize("params", sorted(ROOT.glob("tests/stored/*/params.npz")), ids=lambda p: p.parent.name)
def test_what_a_release_stored_opens(julia, params):
    julia("-O0", "--compile=min", ROOT / "tests/stored/read.jl", params.parent)


def test_formulas_outlive_precompilation(julia, tmp_path):
    (tmp_path / "Model.jl").write_text("""module Model
        using Ricci
        const slope = grad(ricci"y = x^3", :x)
        twice(x) = ricci"y = 2 * x"(x)
        twice(slope(1.0))
        end""")
    code = "push!(LOAD_PATH, pwd()); using Model; print(Model.twice(Model.slope(2.0)))"
    assert julia("-e", code, cwd=tmp_path) == "24.0"


def test_the_build_takes_an_installed_library_and_refuses_a_wrong_one(julia, tmp_path):
    built, build = julia.library, julia.package / "deps/build.jl"
    assert built.is_relative_to(julia.package)
    shutil.copytree(built.parents[1], tmp_path / "prefix")
    julia(build, PKG_CONFIG_PATH=str(tmp_path / "prefix/lib/pkgconfig"))
    assert julia.library.is_relative_to(tmp_path)

    succeed("cc", "-shared", "-xc", os.devnull, "-o", tmp_path / "other.so")
    wrong = julia.environment(RICCI_LIBRARY=str(tmp_path / "other.so"))
    done = subprocess.run([julia.program, build], env=wrong, capture_output=True, text=True)
    assert done.returncode and "it lacks ricci_" in done.stderr
    julia(build, RICCI_LIBRARY=str(built))
    assert julia.library == built
