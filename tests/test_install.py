"""Machines that lack a C compiler or the CUDA toolkit, or that ration their processors."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from manual import ROOT, succeed
from support import PROGRAM, assert_close, with_mount
from test_cache import WORDS, is_right
from test_targets import every_schedule, scans


def packages_with(name):
    found = find_spec(name)
    if not found:
        pytest.skip(f"{name} is not installed")
    return Path(next(iter(found.submodule_search_locations))).parent


@pytest.fixture
def own_cache(run, tmp_path, monkeypatch):
    monkeypatch.setenv("RICCI_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("RICCI_CC", raising=False)


def program_beside(packages):
    """A copy of the command line where pip would put it, in an environment that has these packages."""
    Path("lib/python3.11").mkdir(parents=True)
    Path("lib/python3.11/site-packages").symlink_to(packages)
    Path("bin").mkdir()
    return shutil.copy(PROGRAM, "bin")


def test_python_takes_the_compiler_of_the_extra_and_leaves_nothing_behind(own_cache, tmp_path):
    packages_with("ziglang")
    Path("home").mkdir()
    bare = os.environ | {"PATH": "", "HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "home")}
    code = f"import ricci; print(ricci.formula({WORDS[1]!r})(0.5))"
    assert is_right(succeed(sys.executable, "-W", "error", "-c", code, env=bare))
    assert len(os.listdir("cache")) == 1 and not os.listdir("home")


def test_the_command_line_takes_it_too(own_cache):
    command = [program_beside(packages_with("ziglang")), *WORDS]
    done = subprocess.run(command, env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert is_right(done.stdout) and not done.stderr


@pytest.mark.parametrize("job", [every_schedule, scans])
def test_kernels_by_zig(job, rng, monkeypatch):
    packages_with("ziglang")
    monkeypatch.setenv("RICCI_CC", "zig")
    loss, values = job(rng, "float32")
    want = loss.grad("b").options(backend="reference")(**values)
    assert_close(loss.grad("b")(**values), want, 1e-5, abs(want).max())


@pytest.mark.parametrize("compiler", ["/nonexistent", "false"])
def test_a_warm_cache_needs_no_compiler_that_works(run, own_cache, compiler):
    run(*WORDS)
    done = run(*WORDS, RICCI_CC=compiler)
    assert is_right(done.stdout) and not done.stderr
    assert "interpreter" in run("eval", "y = 2 * x", "x=1", RICCI_CC=compiler).stderr


EXPLAIN = ["explain", "y = 2 * x", "x=1", "--cuda-architecture"]


def binary_for(architecture):
    done = subprocess.run([PROGRAM, *EXPLAIN, architecture], capture_output=True, text=True)
    if "need NVRTC" in done.stderr:
        pytest.skip("NVRTC is not installed")
    assert done.returncode == 0, done.stderr
    (entry,) = Path("cache").iterdir()
    return entry.read_bytes()


def test_a_gpu_that_nvrtc_knows_gets_machine_code_and_a_warm_cache_needs_no_nvrtc(run, own_cache):
    assert b"\x7fELF" in binary_for("86")
    run(*EXPLAIN, 86, RICCI_NVRTC="/nonexistent")
    assert "need NVRTC" in run(*EXPLAIN, 89, RICCI_NVRTC="/nonexistent", status=1).stderr


def test_a_newer_gpu_gets_ptx(own_cache):
    ptx, target = re.search(rb"(\.version .*?\.target (sm_\d+)\n.*?)\0", binary_for("990"), re.S).groups()
    assert 90 <= int(target[3:]) < 990 and b".entry" in ptx


def test_nvrtc_is_found_in_its_wheel(own_cache):
    packages = packages_with("nvidia")
    if not list(packages.glob("nvidia/*/lib/libnvrtc.so.*")):
        pytest.skip("the wheel of NVRTC is not installed")
    code = """import ricci
ricci.formula("y = 2 * x").options(cuda_architecture=90).explain(1.0)
print(open("/proc/self/maps").read())"""
    no_toolkit = "mount --bind /dev/null /etc/ld.so.cache; unset LD_LIBRARY_PATH; export CUDA_HOME=/nonexistent"
    done = with_mount(no_toolkit, sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
    opened = set(re.findall(r"/\S*libnvrtc\S*", done.stdout))
    if any(path.startswith("/usr/lib") for path in opened):
        pytest.skip("the system's NVRTC cannot be hidden")
    assert opened and all(Path(path).is_relative_to(packages.resolve()) for path in opened)


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, np.inf),
        ({"cpu.max": "nonsense"}, np.inf),
        ({"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "20000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, np.inf),
    ],
)
def test_threads_keep_to_the_quota_of_a_container(files, quota, monkeypatch):
    monkeypatch.delenv("RICCI_THREADS", raising=False)
    steps = ["mount -t tmpfs none /sys/fs/cgroup", "mkdir /sys/fs/cgroup/cpu"]
    steps += [f"echo {text} > /sys/fs/cgroup/{name}" for name, text in files.items()]
    threads = re.search(r"cpu: (\d+) thread", with_mount("; ".join(steps), PROGRAM, "devices").stdout)[1]
    assert int(threads) == min(quota, len(os.sched_getaffinity(0)), 256)


def test_the_file_for_macos_compiles(tmp_path):
    zig = packages_with("ziglang") / "ziglang/zig"
    flags = ["-target", "aarch64-macos", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/src", "-c", "-o", "system.o"]
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(tmp_path), "ZIG_LOCAL_CACHE_DIR": str(tmp_path)}
    succeed(zig, "cc", *flags, ROOT / "src/base/system_macos.c", cwd=tmp_path, env=os.environ | caches)
    declared = re.findall(r"^\w.*?(\w+)\(.*\);$", (ROOT / "src/base/system.h").read_text(), re.MULTILINE)
    code = (tmp_path / "system.o").read_bytes()
    assert declared and [name for name in declared if f"_{name}\0".encode() not in code] == []


def test_the_vector_width_is_that_which_the_system_reports(run):
    flags = set(Path("/proc/cpuinfo").read_text().split())
    has_avx512 = flags >= {"avx512f", "avx512dq", "avx512vl", "avx512bw"}
    bits = 512 if has_avx512 else 256 if flags >= {"avx2", "fma"} else 128
    assert f"{bits}-bit" in run("devices", RICCI_VECTOR_BITS="").stdout
