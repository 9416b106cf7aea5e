"""An output file is either as it was or complete, whatever happens while it is written."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ricci
from support import PROGRAM, with_mount

COUNT = ["eval", "y[i] = i / 7 where i < n"]
ENDINGS = ["npy", "npz", "csv", "json"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_full_disk_is_an_error_and_keeps_the_old_file(run, ending):
    small = f"mkdir disk; mount -t tmpfs -o size=16k none disk; echo earlier > disk/y.{ending}"
    script = '"$@"; echo $?; ls -A disk; cat disk/*'
    done = with_mount(small, "sh", "-c", script, "sh", PROGRAM, *COUNT, "n=10000", "-o", f"disk/y.{ending}")
    assert done.stdout == f"1\ny.{ending}\nearlier\n" and "No space left" in done.stderr


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_device_that_is_full(run, ending):
    Path(f"y.{ending}").symlink_to("/dev/full")
    assert "No space left" in run(*COUNT, "n=3", "-o", f"y.{ending}", status=1).stderr


def test_standard_output_that_is_full():
    with open("/dev/full", "w") as full:
        done = subprocess.run([PROGRAM, *COUNT, "n=3"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "No space left" in done.stderr


def is_writing(process, folder):
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            if os.readlink(link).startswith(f"{folder}/") and link.stat().st_size:
                return True
    return False


@pytest.mark.parametrize(
    "command",
    [
        [PROGRAM, *COUNT, "n=20000000", "-o", "disk/y.npz"],
        [sys.executable, "-c", "import ricci, numpy; ricci.Params(y=numpy.ones(2 * 10**7)).save('disk/y.npz')"],
    ],
    ids=["a result", "parameters"],
)
def test_a_kill_during_a_save(run, tmp_path, command):
    disk = tmp_path / "disk"
    disk.mkdir()
    np.savez(disk / "y.npz", y=[7])
    with subprocess.Popen(command) as process:
        while process.poll() is None and not is_writing(process, disk):
            pass
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with np.load(disk / "y.npz") as saved:
        assert saved["y"].tolist() == [7]
    try:
        os.close(os.open(disk, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no unnamed files, so a draft stays behind")
    assert os.listdir(disk) == ["y.npz"]


def test_a_link_a_mode_and_a_long_name_are_kept(run):
    target = Path("y" * 251 + ".csv")
    target.write_text("earlier")
    target.chmod(0o640)
    Path("link.csv").symlink_to(target)
    run(*COUNT, "n=1", "-o", "link.csv")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("0\n", 0o640)
    assert Path("link.csv").is_symlink()


def test_the_folder_decides_whether_a_file_may_be_replaced(run):
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root may write any file, and setpriv is not installed")
    target = Path("disk/y.csv")
    target.parent.mkdir()
    target.write_text("earlier")
    target.chmod(0o444)
    as_a_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*as_a_user, PROGRAM, *COUNT, "n=1", "-o", target]
    target.parent.chmod(0o555)
    done = subprocess.run(command, capture_output=True, text=True)
    assert "Permission denied" in done.stderr and target.read_text() == "earlier"
    target.parent.chmod(0o755)
    subprocess.run(command, check=True)
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("0\n", 0o444)


def test_an_archive_that_is_cut_anywhere_is_refused(tmp_path):
    path, optimizer = tmp_path / "state.npz", ricci.Adam(ricci.Params(A=np.ones(3), b=1).freeze("b"))
    optimizer.save(path)
    whole = path.read_bytes()
    for size in (*range(0, len(whole), 41), *range(len(whole) - 60, len(whole))):
        path.write_bytes(whole[:size])
        for load in (ricci.Params.load, optimizer.load):
            with pytest.raises(ricci.FileError, match="cut short"):
                load(path)


def test_the_time_of_a_checkpoint_is_linear_in_its_blocks(tmp_path):
    def seconds(count):
        names = [f"block{k}" for k in range(count)]
        params = ricci.Params(dict.fromkeys(names, 1.0))
        start = time.process_time()
        optimizer = ricci.Adam(params.freeze(*names))
        optimizer.save(tmp_path / "state.npz")
        optimizer.load(tmp_path / "state.npz")
        return time.process_time() - start

    assert seconds(10_000) < 100 * min(seconds(400) for _ in range(3))


def test_more_blocks_than_a_plain_archive_counts(tmp_path):
    params = ricci.Params({f"b{k}": float(k) for k in range(66_000)}).freeze("b0", "b1", "b7", "b65999")
    params.save(tmp_path / "many.npz")
    loaded = ricci.Params.load(tmp_path / "many.npz")
    assert np.array_equal(loaded.flat, np.arange(66_000)) and loaded.frozen == {"b0", "b1", "b7", "b65999"}
    with np.load(tmp_path / "many.npz") as file:
        assert (len(file.files), file["b65999"]) == (66_000, 65_999)
