"""The kernel cache and the C compiler, under faults and from many processes."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import PLAIN_PROGRAM, PROGRAM, with_mount

TEXT = "y = sum[i < 100](exp(x * i / 100))"
WORDS = ["eval", TEXT, "x=0.5"]


def is_right(printed):
    return float(printed) == pytest.approx(np.exp(np.arange(100) / 200).sum(), 1e-13)


class Compiler:
    """It counts its starts, and runs `then` in place of cc if that file exists."""

    def __init__(self, folder):
        self.log, self.then, self.path = folder / "log", folder / "then", folder / "counting-cc"
        self.log.touch()
        self.path.write_text(
            f'#!/bin/sh\necho >> "{self.log}"\n[ ! -e "{self.then}" ] || . "{self.then}"\nexec cc "$@"\n'
        )
        self.path.chmod(0o700)

    @property
    def starts(self):
        return len(self.log.read_text())


@pytest.fixture
def compiler(run, tmp_path, monkeypatch):
    compiler = Compiler(tmp_path)
    (tmp_path / "temporary").mkdir()
    for name, path in {"RICCI_CACHE": "cache", "RICCI_CC": compiler.path, "TMPDIR": "temporary"}.items():
        monkeypatch.setenv(name, str(tmp_path / path))
    return compiler


def evaluate(run, **environment):
    done = run(*WORDS, **environment)
    assert is_right(done.stdout) and not done.stderr


def test_sixteen_processes_fill_one_cold_cache(run, compiler):
    processes = [
        subprocess.Popen(
            [PROGRAM, "eval", f"{TEXT}; z = {n % 2}.5 * y", "x=0.5"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        for n in range(16)
    ]
    for n, process in enumerate(processes):
        assert is_right(float(process.communicate()[0]) / (n % 2 + 0.5)) and process.returncode == 0
    assert [path.suffix for path in Path("cache").iterdir()] == [".kernels"] * 2
    assert not os.listdir("temporary")
    before = compiler.starts
    run("eval", f"{TEXT}; z = 1.5 * y", "x=0.5")
    assert compiler.starts == before


SEVERAL_KERNELS = [
    "eval",
    "a[j] = sum[i < 100](sin(x * i * j)) where j < 30\n"
    "b[k] = sum[j](cos(a[j] * k)) where k < 40\n"
    "c = mean[k](exp(b[k]))",
    "x=0.5",
]


def check_several_kernels(done):
    a = np.sin(np.outer(range(100), range(30)) / 2).sum(0)
    assert float(done.stdout) == pytest.approx(np.exp(np.cos(np.outer(a, range(40))).sum(0)).mean(), 1e-10)


def test_compilers_run_at_once_and_fill_one_entry_for_any_number_of_them(run, compiler):
    # Each waits for the other, and fails if that does not come.
    meet = f'until [ $(wc -l < "{compiler.log}") = 2 ]; do sleep 0.02; done'
    compiler.then.write_text(f"timeout 30 sh -c '{meet}' || exit 1")
    for jobs in ("2", "1", "5"):
        done = run(*SEVERAL_KERNELS, RICCI_COMPILE_JOBS=jobs)
        check_several_kernels(done)
        assert (done.stderr, compiler.starts, len(os.listdir("cache"))) == ("", 2, 1)
    assert not os.listdir("temporary")


def test_one_thread_starts_one_compiler(run, compiler):
    check_several_kernels(run(*SEVERAL_KERNELS, RICCI_COMPILE_JOBS="", RICCI_THREADS="1"))
    assert compiler.starts == 1


def test_one_of_two_compilers_fails(run, compiler):
    compiler.then.write_text("mkdir first 2> /dev/null || { echo 'no licence'; exit 1; }")
    done = run(*SEVERAL_KERNELS, RICCI_COMPILE_JOBS="2")
    check_several_kernels(done)
    assert "no licence" in done.stderr and not os.listdir("cache") and not os.listdir("temporary")


DAMAGES = {
    "empty": lambda whole: b"",
    "half": lambda whole: whole[: len(whole) // 2],
    "one byte short": lambda whole: whole[:-1],
    "one bit": lambda whole: whole[:5000] + bytes([whole[5000] ^ 1]) + whole[5001:],
    "zeros": lambda whole: bytes(len(whole)),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_warm_cache_starts_no_compiler_and_a_damaged_one_is_refilled(run, compiler, damage):
    evaluate(run)
    evaluate(run)
    assert compiler.starts == 1
    [entry] = Path("cache").iterdir()
    entry.write_bytes(DAMAGES[damage](entry.read_bytes()))
    evaluate(run)
    evaluate(run)
    assert compiler.starts == 2
    assert "0 entries" in run("cache", "clear").stdout


def test_an_entry_under_the_name_of_another_is_not_taken(run, compiler):
    evaluate(run)
    [entry] = Path("cache").iterdir()
    run("eval", "y = 2 * x", "x=0.5")
    [other] = set(Path("cache").iterdir()) - {entry}
    other.replace(entry)
    evaluate(run)


def test_a_read_only_cache_serves_what_it_has(run, compiler):
    evaluate(run)
    read_only = "mount --bind cache cache; mount -o remount,bind,ro cache"
    assert is_right(with_mount(read_only, PROGRAM, *WORDS).stdout) and compiler.starts == 1
    done = with_mount(read_only, PROGRAM, "eval", "y = 2 * x", "x=4")
    assert (done.stdout, done.stderr, len(os.listdir("cache"))) == ("8\n", "", 1)


def test_a_full_cache_keeps_no_part_of_an_entry(run, compiler):
    small = "mkdir cache; mount -t tmpfs -o size=4k,mode=700 none cache"
    done = with_mount(small, "sh", "-c", '"$@" && ls -A cache', "sh", PROGRAM, *WORDS)
    assert is_right(done.stdout) and not done.stderr


def test_a_cache_that_others_can_write_is_not_used(run, compiler):
    evaluate(run)
    Path("cache").chmod(0o777)
    evaluate(run)
    assert compiler.starts == 2 and "other users" in run("cache", status=1).stderr


@pytest.mark.parametrize(("processor", "bits"), [("qemu64", 128), ("Haswell", 256)])
def test_a_cache_from_another_processor(run, compiler, processor, bits):
    if not shutil.which("qemu-x86_64"):
        pytest.skip("qemu-x86_64 is not installed")
    evaluate(run)
    emulated = ["qemu-x86_64", "-cpu", processor, PLAIN_PROGRAM]
    assert f"{bits}-bit" in subprocess.run([*emulated, "devices"], capture_output=True, text=True).stdout
    done = subprocess.run([*emulated, *WORDS], capture_output=True, text=True)
    assert is_right(done.stdout) and "interpreter" not in done.stderr


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("echo 'no licence'; exit 1", "no licence"),
        ("kill -9 $$", "failed"),
        ("exit 0", "No such file"),
        ('while [ "$1" != -o ]; do shift; done; echo nonsense > "$2"; exit 0', "cannot load"),
    ],
)
def test_a_compiler_that_fails_leaves_the_interpreter_and_spoils_nothing(run, compiler, fault, words):
    compiler.then.write_text(fault)
    done = run(*WORDS)
    assert is_right(done.stdout) and "reference interpreter" in done.stderr and words in done.stderr
    compiler.then.unlink()
    evaluate(run)


@pytest.mark.parametrize(
    "lack", [{"RICCI_CC": "/nonexistent"}, {"RICCI_CC": "", "PATH": ""}, {"TMPDIR": "/nonexistent"}]
)
def test_without_a_compiler_or_room_for_it_the_interpreter_runs(run, compiler, lack):
    done = run(*WORDS, **lack)
    assert is_right(done.stdout) and "reference interpreter" in done.stderr


def test_a_kill_during_a_compile(run, compiler):
    compiler.then.write_text("kill -9 $PPID; exit")
    run(*WORDS, status=-signal.SIGKILL)
    compiler.then.unlink()
    evaluate(run)
    assert len(os.listdir("cache")) == 1
