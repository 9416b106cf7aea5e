"""Calls on PyTorch's tensors share its threads. Each test has a process of its own."""

import os

import pytest
from support import in_a_new_process

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is only one processor")

START = """
import os, signal, torch
signal.alarm(100)
torch.set_num_threads(2)
x = torch.arange(2.0**22).remainder(7)
want = 2 * x + 1

def count_threads():
    return len(os.listdir("/proc/self/task"))

def call(x=x):
    import ricci
    return ricci.formula("y[i] = 2 * x[i] + 1")(x)

def call_in_a_child():
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int((call().numpy() != want.numpy()).any()))
    assert os.waitpid(child, 0)[1] == 0
"""


def test_tensors_need_no_further_thread_and_arrays_do():
    in_a_new_process(f"""{START}
call(x[:99])
before = count_threads()
assert torch.equal(call(), want) and count_threads() == before
assert (call(x.numpy()) == want.numpy()).all() and count_threads() == before + 1""")


def test_ricci_keeps_its_threads_if_pytorch_has_fewer():
    in_a_new_process(f"""{START}
torch.set_num_threads(1)
call(x[:99])
before = count_threads()
assert torch.equal(call(), want) and count_threads() == before + 1""")


def test_a_forked_child_does_not_wait_for_the_threads_of_its_parent():
    in_a_new_process(f"{START}\ncall_in_a_child()\ncall()\ncall_in_a_child()")
