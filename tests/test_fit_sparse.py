"""The solver sparse_cholesky, against dense NumPy, SciPy and certified costs."""

import json
import signal
import time
from pathlib import Path

import fit_sparse_problems as problems
import numpy as np
import pytest
import ricci
import scipy.linalg
import scipy.optimize
import scipy.sparse
from support import assert_close

# Any graph is data to it, so one set of kernels serves all. Each residual reads whole rows of x, its blocks.
SPRINGS = ricci.formula("""near[n,a] = pull[n] * (sum[b](eye[a,b] * x[n,b]) - y[n,a])
                           link[e] = sum[a](w[e,a] * x[of[e],a] - v[e,a] * x[to[e],a])""")


def mesh(*shape):
    numbers = np.arange(np.prod(shape)).reshape(shape)
    return [
        np.concatenate([np.delete(numbers, end, axis).ravel() for axis in range(len(shape))]) for end in (-1, 0)
    ]


GRAPHS = {
    "chain": lambda rng: mesh(300),
    "surface": lambda rng: mesh(19, 21),
    "volume": lambda rng: mesh(7, 7, 8),
    "random": lambda rng: rng.integers(0, 400, (2, 1600)),
    "hub": lambda rng: np.c_[mesh(18, 18), [np.full(324, 100), np.arange(324)]],
    "islands": lambda rng: 20 * rng.integers(0, 20, 500) + rng.integers(0, 20, (2, 500)),
    "complete": lambda rng: np.triu_indices(70, 1),
}


def springs(rng, edges, size=3):
    of, to = np.array(edges)
    count = max(of.max(), to.max()) + 1
    w, v = rng.normal(size=(2, len(of), size))
    data = {"of": of, "to": to, "w": w, "v": v, "eye": np.eye(size), "pull": rng.uniform(0.1, 1, count)}
    return {"x": np.zeros((count, size))}, data | {"y": rng.normal(size=(count, size))}


def check_against_numpy(formula, start, data):
    links = np.zeros((len(data["of"]), *start["x"].shape))
    links[np.arange(len(links)), data["of"]] += data["w"]
    links[np.arange(len(links)), data["to"]] -= data["v"]
    links, pull = scipy.sparse.csr_array(links.reshape(len(links), -1)), data["pull"].repeat(links.shape[2])
    inverse = np.linalg.inv((links.T @ links).toarray() + np.diag(pull**2))
    want = inverse @ (pull**2 * data["y"].ravel())
    # One step, since further ones would make up for a wrong factor.
    result = ricci.fit(formula, start, data, solver="sparse_cholesky", max_iterations=1, absolute_sigma=True)
    assert_close(result.params.flat, want, 1e-8, 1)
    assert_close(result.stderr.flat, np.sqrt(np.diag(inverse)), 1e-8)


@pytest.mark.parametrize("graph", GRAPHS)
def test_steps_and_errors_on_graphs(graph, rng):
    check_against_numpy(SPRINGS, *springs(rng, GRAPHS[graph](rng)))


@pytest.mark.parametrize(("bits", "size", "count"), [(128, 1, 500), (256, 2, 300), (256, 70, 6)])
def test_other_vectors_and_blocks(bits, size, count, rng, monkeypatch):
    monkeypatch.setenv("RICCI_VECTOR_BITS", str(bits))
    graph = springs(rng, rng.integers(0, count, (2, 4 * count)), size)
    check_against_numpy(SPRINGS.options(backend="reference"), *graph)


def test_other_edges_of_the_same_shape_get_their_own_analysis(rng):
    for _ in range(2):
        check_against_numpy(SPRINGS, *springs(rng, np.c_[mesh(60), rng.integers(0, 60, (2, 90))]))


def test_threads_change_no_bit(rng):
    start, data = springs(rng, mesh(10, 10, 10))
    one, *others = (ricci.fit(SPRINGS.options(threads=count), start, data) for count in (1, 2, 7))
    assert (one.converged, one.solver) == (True, "sparse_cholesky")
    for other in others:
        assert np.array_equal(one.params.flat, other.params.flat)
        assert np.array_equal(one.stderr.flat, other.stderr.flat)


def test_a_volume_is_dissected(rng):
    start, data = springs(rng, mesh(20, 20, 20))
    result = ricci.fit(SPRINGS.options(threads=1), start, data, solver="sparse_cholesky", max_iterations=1)
    assert result.workspace_size < 70 << 20  # minimum degree alone takes 79 MiB
    assert_close(result.params.flat, ricci.fit(SPRINGS, start, data, solver="sparse_cg").params.flat, 1e-4, 1)


def test_a_stiff_curve_takes_few_steps(rng):
    y = rng.normal(size=20_000)
    formula = ricci.formula("r[i] = z[i] - y[i]; s[i] = 1000 * (z[i+2] - 2*z[i+1] + z[i])")
    result = ricci.fit(formula.options(backend="reference"), {"z": 0 * y}, {"y": y})
    bends = np.ones(len(y) - 2)
    bands = [1e6 * np.convolve(bends, weights) for weights in ([1, 4, 1], [-2, -2, 0], [1, 0, 0])]
    bands[0] += 1
    assert (result.converged, result.solver) == (True, "sparse_cholesky") and result.iterations <= 4
    assert_close(result.params["z"], scipy.linalg.solveh_banded(bands, y, lower=True), 1e-7, 1)


@pytest.mark.parametrize("name", problems.CERTIFIED_SUMS)
def test_public_pose_graphs(name, data_folder):
    graph = problems.public_graph(data_folder, name)
    result = ricci.fit(graph.formula, graph.start, graph.data)
    assert (result.converged, result.solver) == (True, "sparse_cholesky")
    assert result.iterations <= 10  # steps that slant along the lengths of the quaternions take 28
    assert 2 * result.cost == pytest.approx(problems.CERTIFIED_SUMS[name], rel=3e-4)


def test_a_free_map_has_errors_only_once_a_pose_is_fixed():
    start, data = problems.EXAMPLE["make_graph"](40, seed=2)
    formula, params = problems.EXAMPLE["residuals"](start), ricci.Params(start)
    graph = problems.SparseFit(formula, start, data)
    is_free = np.ones(120, bool)
    is_free[[0, 1, 80]] = False

    def residuals(free):
        params.flat[is_free] = free
        return graph.residuals(params)

    want = scipy.optimize.least_squares(residuals, params.flat[is_free], "3-point", ftol=1e-14, xtol=1e-14)
    free = ricci.fit(formula, start, data, solver="sparse_cholesky")
    assert free.converged and free.cost == pytest.approx(want.cost, rel=1e-8) and want.cost > 1
    assert np.isnan(free.stderr["t"]).all()
    bounds = np.where(is_free, -np.inf, 0), np.where(is_free, np.inf, 0)
    fixed = ricci.fit(formula, start, data, solver="sparse_cholesky", bounds=bounds, absolute_sigma=True)
    assert_close(fixed.stderr.flat[is_free], np.sqrt(np.diag(np.linalg.inv(want.jac.T @ want.jac))), 1e-4)
    assert not fixed.stderr.flat[~is_free].any()


def test_a_factor_that_is_too_large_is_refused_or_avoided(rng):
    start, data = springs(rng, rng.integers(0, 3000, (2, 15_000)))
    cramped = SPRINGS.options(workspace_limit=16 << 20)
    with pytest.raises(MemoryError, match="too large for the solver 'sparse_cholesky' within 16"):
        ricci.fit(cramped, start, data, solver="sparse_cholesky")
    assert ricci.fit(cramped, start, data, max_iterations=1).solver == "sparse_cg"


def test_ctrl_c_ends_a_long_factorisation(rng):
    start, data = springs(rng, rng.integers(0, 5000, (2, 50_000)))
    formula = SPRINGS.options(threads=1, workspace_limit=4 << 30)
    ricci.fit(formula, start, data, solver="sparse_cholesky", target_cost=1e30)  # only analyses
    # A timer on processor time rings within the factor however busy the machine is.
    handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    began = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, 0.3)
    result = ricci.fit(formula, start, data, solver="sparse_cholesky")
    signal.signal(signal.SIGPROF, handler)
    assert (result.reason, result.cost) == ("interrupted", result.first_cost)
    assert time.process_time() - began < 1.5  # the factor takes several times that


def test_a_gpu_refuses_it(gpu):
    with pytest.raises(ricci.Error, match="only on the CPU"):
        ricci.fit("r = x - 1", {"x": 0}, solver="sparse_cholesky", device=gpu)


def test_the_command_line(run):
    Path("points.csv").write_text("x,y\n0,1\n1,3\n2,4\n")
    words = ["--data", "points.csv", "--start", "a=0,b=0", "--solver", "sparse_cholesky", "--json"]
    result = json.loads(run("fit", "r[i] = a * x[i] + b - y[i]", *words).stdout)
    assert result["solver"] == "sparse_cholesky"
    assert result["params"] == pytest.approx({"a": 1.5, "b": 7 / 6})
