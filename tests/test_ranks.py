"""Fits and training on shards, against one process with all of the data.

Most tests take threads for ranks. Under mpirun or torchrun, this file is the program of each rank.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ricci
from support import assert_close

CURVES = "r[i] = a[g[i]] * exp(-k * x[i]) + c - y[i]"
START = {"a": np.ones(6), "k": 1.0, "c": 0.0}


def all_data():
    rng = np.random.default_rng(3)
    x, g = rng.uniform(0, 4, 90), np.sort(rng.integers(0, 6, 90))
    return {"g": g, "x": x, "y": (2 + g) * np.exp(-1.5 * x) + 0.5 + rng.normal(0, 0.05, 90)}


def shard(cuts, rank):
    return {name: values[cuts[rank] : cuts[rank + 1]] for name, values in all_data().items()}


def in_threads(count, job):
    """What each rank returned or raised. A rank that is left waiting gets an error that no test expects."""
    barrier, offered = threading.Barrier(count, timeout=60), [None] * count

    def run(rank):
        def add_up(values):
            offered[rank] = values.copy()
            barrier.wait()
            total = sum(offered)
            barrier.wait()
            values[:] = total

        try:
            return job(ricci.Ranks((rank, count, add_up)))
        except Exception as error:
            return error

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


def fit_shard(ranks, cuts, formula=CURVES, **options):
    result = ricci.fit(formula, START, shard(cuts, ranks.rank if ranks else 0), comm=ranks, **options)
    assert result.converged
    return np.concatenate([result.params.flat, result.stderr.flat, [result.cost, result.dof]])


def train_on_shard(ranks, cuts, device="cpu"):
    loss, p = ricci.formula(f"{CURVES}; loss = sum[i](r[i]^2) / 90"), ricci.Params(START, device=device)
    data = ricci.to_device(shard(cuts, ranks.rank if ranks else 0), device)
    optimizer = ricci.Adam(p, 0.05, clip_norm=1, comm=ranks)
    for _ in range(20):
        optimizer.step(loss.value_and_grad(p, **data)[1])
    return np.array(p.flat.tolist())


@pytest.mark.parametrize("cuts", [(0, 3, 70, 90), (0, 0, 90, 90)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "cholesky", "loss": "huber", "loss_scale": 0.05},
        {"solver": "sparse_cg", "bounds": {"a": (0, 6.5)}},
        {"solver": "matrix_free"},
    ],
)
def test_a_fit_of_shards(compiled, cuts, options):
    formula = compiled.formula(CURVES)
    want = fit_shard(None, (0, 90), formula, **options | {"solver": "qr"})
    found = in_threads(3, lambda ranks: fit_shard(ranks, cuts, formula, **options))
    assert_close(found[0], want, 1e-5 if options else 1e-9)
    assert all(np.array_equal(other, found[0]) for other in found)
    assert_close(fit_shard(None, (0, 90), formula, **options), want, 1e-5)


def test_ranks_choose_one_solver_for_a_sparse_problem(compiled, rng):
    y, formula = rng.random(3000) + 1, compiled.formula("r[i] = w[at[i]]^2 - y[i]")
    parts = [np.arange(2995), np.arange(2995, 3000), np.arange(0)]

    def job(ranks):
        at = parts[ranks.rank]
        return ricci.fit(formula, {"w": np.ones(3000)}, {"at": at, "y": y[at]}, comm=ranks)

    for result, part in zip(in_threads(3, job), parts, strict=True):
        assert (result.solver, result.residuals.shape) == ("sparse_cg", part.shape)
        assert_close(result.params.flat, y**0.5)


@pytest.mark.parametrize("cuts", [(0, 3, 70, 90), (0, 0, 90, 90)])
def test_training_on_shards(compiled, cuts):
    want = train_on_shard(None, (0, 90), compiled.name)
    for found in in_threads(3, lambda ranks: train_on_shard(ranks, cuts, compiled.name)):
        assert_close(found, want)


def test_one_rank_stops_all():
    def job(ranks):
        callback = (lambda progress: progress.iteration >= 2) if ranks.rank else None
        return ricci.fit(CURVES, START, shard((0, 40, 90), ranks.rank), callback=callback, comm=ranks)

    first, second = in_threads(2, job)
    assert "callback" in first.reason
    assert (first.reason, first.cost) == (second.reason, second.cost)


def raise_in_callback(_):
    raise KeyError("no such plot")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": all_data() | {"y": np.r_[np.zeros(89), np.nan]}}, "rank 1: the residual r[89] is nan"),
        ({"data": all_data() | {"g": np.full(90, 6)}}, "rank 1: "),
        ({"data": all_data() | {"x": np.zeros(5)}}, "rank 1: "),
        ({"data": {}}, "rank 1: no value was given"),
        ({"callback": raise_in_callback}, "rank 1: KeyError: 'no such plot'"),
        ({"solver": "best"}, "rank 1: solver must be"),
        ({"params": START | {"k": 2.0}}, "the ranks differ in their parameters"),
        ({"bounds": {"k": (0, 9)}}, "the ranks differ in the options"),
    ],
)
def test_a_failing_fit_ends_all(changes, words):
    def job(ranks):
        arguments = {"params": START, "data": all_data()} | (changes if ranks.rank == 1 else {})
        with pytest.raises(ricci.RankError) as caught:
            ricci.fit(CURVES, **arguments, comm=ranks)
        fit_shard(ranks, (0, 30, 60, 90))
        return str(caught.value)

    messages = in_threads(3, job)
    assert messages == [messages[0]] * 3
    assert messages[0].startswith(words)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda optimizer: 1 / 0, "rank 1: ZeroDivisionError"),
        (lambda optimizer: optimizer.step(np.zeros(2)), "rank 1: the layout needs 8"),
        (lambda optimizer: optimizer.step(ricci.Params(other=1)), "rank 1: the gradient differs"),
        (lambda optimizer: setattr(optimizer, "lr", 2), "the ranks differ in the learning rate"),
        (lambda optimizer: optimizer.params.flat.fill(3), "the ranks differ in their parameters"),
        (lambda optimizer: optimizer.step(np.zeros(8)), "the ranks differ in"),
    ],
)
def test_failing_training_ends_all(mistake, words):
    def job(ranks):
        with ranks:
            optimizer = ricci.SGD(ricci.Params(START), 1, comm=ranks)
            if ranks.rank == 1:
                mistake(optimizer)
            optimizer.step(np.ones(8))

    for error in in_threads(2, job):
        assert type(error) is ricci.RankError
        assert str(error).startswith(words)


def test_ranks_that_cannot_work():
    with pytest.raises(ricci.ArgumentError, match="comm must be"):
        ricci.Ranks("world")
    with pytest.raises(ricci.RankError, match="sum over the ranks failed: division by zero"):
        fit_shard(ricci.Ranks((0, 1, lambda _: 1 / 0)), (0, 90))
    assert all("no residuals" in str(error) for error in in_threads(2, lambda r: fit_shard(r, (0, 0, 0))))
    for solver in ("schur", "sparse_cholesky"):
        errors = in_threads(2, lambda r, solver=solver: fit_shard(r, (0, 9, 90), solver=solver))
        assert all(f"'{solver}' does not work across ranks" in str(error) for error in errors)


def run_one_rank(comm):
    ranks = ricci.Ranks(comm)
    for cuts in (0, 13, 90), (0, 90, 90):
        assert_close(fit_shard(ranks, cuts), fit_shard(None, (0, 90)))
        assert_close(train_on_shard(ranks, cuts), train_on_shard(None, (0, 90)))
    data = all_data() | ({"y": np.full(90, np.inf)} if ranks.rank else {})
    with pytest.raises(ricci.RankError, match=r"rank 1: the residual r\[0\] is -inf"):
        ricci.fit(CURVES, START, data, comm=comm)
    os.write(1, f"rank {ranks.rank} of {ranks.count} agrees\n".encode())


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_two_processes(launcher):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    if launcher == "torchrun":
        words = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
        words += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    elif shutil.which("mpirun", path=path) and importlib.util.find_spec("mpi4py"):
        words = ["mpirun", "-n", "2", sys.executable]
    else:
        pytest.skip("there is no mpirun, or no mpi4py")
    settings = {
        "PATH": path,
        "GLOO_SOCKET_IFNAME": "lo",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    done = subprocess.run(
        [*words, __file__, launcher], capture_output=True, text=True, env=os.environ | settings, timeout=600
    )
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.splitlines()) == ["rank 0 of 2 agrees", "rank 1 of 2 agrees"]


if __name__ == "__main__":
    if sys.argv[1] == "mpirun":
        run_one_rank(importlib.import_module("mpi4py.MPI").COMM_WORLD)
    else:
        distributed = importlib.import_module("torch.distributed")
        distributed.init_process_group("gloo")
        run_one_rank(distributed)
        distributed.destroy_process_group()
