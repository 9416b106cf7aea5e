"""New ragged batches under load: from many threads, after a fork, and for a long time."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import ricci
import torch
from support import assert_close, in_a_new_process, memory_in_use

LOSS = """scan t {
  h[s,t] = a * h[s,t-1] + x[s,t,y[s,t]]
}
loss = sum[s,t](h[s,t])"""
DECAY, SEQUENCES, CLASSES = 0.5, 40, 3


class Training:
    """A recurrence with a gather, on batches of 4 sequences."""

    def __init__(self, device=None):
        rng = np.random.default_rng(0)
        lengths = rng.integers(1, 50, SEQUENCES)
        frames = [rng.random((length, CLASSES)) for length in lengths]
        labels = [rng.integers(0, CLASSES, length) for length in lengths]
        self.shares = np.array(list(map(self.loss_and_slope, frames, labels)))
        convert = (lambda array: torch.tensor(array, device=device)) if device else np.asarray
        self.x, self.y = (ricci.ragged(list(map(convert, part))) for part in (frames, labels))
        self.wrong_labels = self.y.with_values(self.y.values + CLASSES)
        self.formula, self.params = ricci.formula(LOSS), ricci.Params(a=convert(np.array(DECAY)))

    @staticmethod
    def loss_and_slope(frames, labels):
        state, slope, total = 0.0, 0.0, np.zeros(2)
        for frame, label in zip(frames, labels, strict=True):
            state, slope = DECAY * state + frame[label], DECAY * slope + state
            total += state, slope
        return total

    def check_batches(self, seed, count):
        rng, out = np.random.default_rng(seed), self.params.copy()
        batches, found = rng.integers(0, SEQUENCES, (count, 4)), np.empty((count, 2))
        for i, rows in enumerate(batches):
            loss, _ = self.formula.value_and_grad(
                self.params, x=self.x.take(rows), y=self.y.take(rows), out=out
            )
            found[i] = loss.item(), out.flat.item()
        assert_close(found, self.shares[batches].sum(1), 1e-12)

    def check_refusal(self, rows):
        with pytest.raises(ricci.BoundsError):
            self.formula.value_and_grad(self.params, x=self.x.take(rows), y=self.wrong_labels.take(rows))


@pytest.fixture(params=["numpy", "tensors"])
def training(request, compiled):
    if request.param == "numpy":
        training = Training()
        training.formula = training.formula.options(device=compiled.name)
        return training
    return Training(compiled.name)


def test_threads_share_a_formula_and_keep_their_own_errors(training):
    def work(seed):
        for turn in range(5):
            training.check_batches(5 * seed + turn, 40)
            training.check_refusal([seed, turn, 0, 1])

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    finally:
        sys.setswitchinterval(interval)


FORKS = """
import os, signal, threading
import numpy as np
import ricci
from test_ragged_load import Training

def use(seed):
    training.check_batches(seed, 20)
    # Large enough for the library's own threads, which a child does not inherit.
    assert total(large.take([1, 0])).tolist() == [2.0**19, 2.0**20]

def keep_busy():
    while not done.is_set():
        use(0)

training, done = Training(), threading.Event()
total, large = ricci.formula("y[s] = sum[t](x[s,t])"), ricci.ragged([np.ones(2**20), np.ones(2**19)])
use(0)
busy = threading.Thread(target=keep_busy, daemon=True)
busy.start()
for seed in range(10):
    child = os.fork()
    if not child:
        signal.alarm(60)
        use(seed)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
assert busy.is_alive()
done.set()
busy.join()
use(1)
"""


def test_a_child_goes_on_after_a_fork_in_the_middle_of_calls():
    in_a_new_process(FORKS)


def memory_after(training, seeds):
    for seed in seeds:
        training.check_batches(seed, 500)
        training.check_refusal([0, 1, 2, 3])
    return memory_in_use()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the resident size from /proc")
def test_memory_stays_flat_over_many_new_batches():
    # Here, memory that earlier tests have freed would hide a leak.
    growth = in_a_new_process("""
from test_ragged_load import Training, memory_after
training = Training("cpu")
before = memory_after(training, range(4))
print(*memory_after(training, range(4, 44)) - before)
""")
    size, blocks = map(int, growth.split())
    # The rows alone of the 20,000 batches would take twice as much.
    assert size < 1 << 20
    assert blocks < 5000
