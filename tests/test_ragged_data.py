"""Ragged data: packing, batches, moves and the exchange with other libraries."""

import copy
import itertools
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pyarrow
import pytest
import ricci
import torch


def sequences(rng, lengths, *width, dtype="float64"):
    return [(100 * rng.normal(size=(length, *width))).astype(dtype) for length in lengths]


def host(array):
    return array.detach().cpu().numpy() if torch.is_tensor(array) else array


def assert_holds(x, arrays, dtype=None):
    want = np.concatenate(arrays).astype(dtype or arrays[0].dtype)
    np.testing.assert_array_equal(host(x.values), want, strict=True)
    assert x.offsets.tolist() == [0, *np.cumsum([len(array) for array in arrays])]


@pytest.fixture
def device(compiled):
    return compiled.name


def test_a_list_of_arrays(device, rng):
    arrays = sequences(rng, [3, 0, 5, 1], 2)
    x = ricci.ragged(arrays, dtype="float32", device=device)
    assert_holds(x, arrays, "float32")
    assert (len(x), x.shape, x.levels, x.lengths.tolist()) == (4, (4, None, 2), 1, [3, 0, 5, 1])
    assert x.device.startswith(device)
    rows = [array.astype("float32").tolist() for array in arrays]
    assert x.tolist() == [row.tolist() for row in x] == rows
    assert (x[-2].tolist(), x[1:3].tolist(), x[::-2].tolist(), x[9:].tolist()) == (
        rows[2],
        rows[1:3],
        rows[::-2],
        [],
    )
    assert repr(x) == f"Ragged(<4 x * x 2>, lengths [3, 0, 5, 1]; float32, {x.device})"
    assert pickle.loads(pickle.dumps(x)).tolist() == copy.deepcopy(x).tolist() == x.to("cpu").tolist() == rows


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_chunks_with_one_row_that_holds_half(device, rng, dtype):
    lengths = [*rng.integers(0, 300, 20000), 3 * 10**6, 0, 1]
    arrays = [rng.random(3 * length, dtype).reshape(-1, 3) for length in lengths]
    x = ricci.ragged(arrays, "float32", device)
    assert_holds(x, arrays, "float32")
    order = rng.permutation(len(arrays))
    assert_holds(x.take(order), [arrays[i] for i in order], "float32")


@pytest.mark.parametrize("held", ["f2", ">f4", "f8", "i1", "u1", "i2", "u2", ">i4", "u4", "i8", "u8", "?"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_conversions(rng, held, dtype):
    least = 0 if held[0] in "u?" else -100
    arrays = [rng.integers(least, 100, (length, 4)).astype(held)[::-1, ::2] for length in (700, 1, 3)]
    assert_holds(ricci.ragged(arrays, dtype), arrays, dtype)


def test_every_half_precision_value():
    bits = np.arange(2**16, dtype="uint16")
    np.testing.assert_array_equal(
        ricci.ragged([bits.view("float16")]).values, bits.view("float16").astype("float32")
    )
    brain = torch.from_numpy(bits).view(torch.bfloat16)
    np.testing.assert_array_equal(ricci.ragged([brain]).values, brain.float())


@pytest.mark.parametrize(
    ("lists", "dtype"),
    [
        ([[1, 2], [3]], "int64"),
        ([[1, 2], [3.5]], "float64"),
        ([[True], [False, True]], "bool"),
        ([[], np.ones(2, "float32"), np.array([])], "float32"),
        ([[np.float32(1)], np.ones(2, "float32")], "float32"),
        ([np.ones(1, "int32"), np.ones(2, "int64")], "int64"),
        ([np.ones(1, "float32"), np.ones(2, "float64")], "float64"),
        ([np.array([(0, 1), (0, 2)], "u1,f8")["f1"], range(3)], "float64"),
    ],
)
def test_the_type_holds_every_row(lists, dtype):
    x = ricci.ragged(lists)
    assert x.dtype == dtype
    assert x.tolist() == [list(row) for row in lists]


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("as_tensors", [False, True])
def test_another_axis(device, rng, axis, as_tensors):
    arrays = sequences(rng, [4, 0, 2], 2, 3)
    given = [np.moveaxis(array, 0, axis).copy() for array in arrays]
    given = [torch.tensor(array, device=device) for array in given] if as_tensors else given
    assert_holds(ricci.ragged(given, "float32", device, axis=axis), arrays, "float32")


@pytest.mark.parametrize(
    ("lists", "levels", "shape"),
    [
        ([], None, (0, None)),
        ([[], []], None, (2, None)),
        ([[1, 2], [3, 4]], None, (2, None)),
        ([[[1, 2], [3, 4]], [], [[5, 6]]], None, (3, None, 2)),
        ([[[1, 2], [3, 4]], [], [[5, 6]]], 2, (3, None, None)),
        ([[[1], [2, 3]], [[], [4]]], None, (2, None, None)),
        ([[], [[[1, 2]], []], [[[3, 4], [5, 6]]]], None, (3, None, None, 2)),
        ([[[[1], [2]], [[3], [4]]], [[[5], [6]]]], None, (2, None, 2, 1)),
    ],
)
def test_nested_lists(device, lists, levels, shape):
    x = ricci.ragged(lists, device=device, levels=levels)
    assert (x.shape, x.tolist()) == (shape, lists)
    assert [row.tolist() for row in x] == pickle.loads(pickle.dumps(x)).tolist() == lists
    assert ricci.Ragged(x.values, x.offsets).tolist() == lists
    numbers = [*range(len(lists))][::-1] * 2
    assert x.take(numbers).tolist() == [lists[i] for i in numbers]


def test_lists_of_frames_beside_arrays(rng):
    arrays = sequences(rng, [2, 3, 0, 1], 5)
    for given in (
        [list(a) for a in arrays],
        [arrays[0], list(arrays[1]), [], arrays[3].tolist()],
        iter(arrays),
    ):
        assert_holds(ricci.ragged(given), arrays)
    assert_holds(ricci.ragged(np.array(arrays, object)), arrays)


def test_images_of_any_size(rng):
    images = [rng.random(shape) for shape in [(2, 3, 3), (1, 5, 3), (0, 2, 3)]]
    x = ricci.ragged(images, levels=2)
    assert (x.shape, x.tolist()) == ((3, None, None, 3), [image.tolist() for image in images])


def endless():
    items = []
    items.append(items)
    return items


X = ricci.ragged([[1.0], [2.0, 3.0]])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda: ricci.ragged([np.ones((2, 3)), np.ones((2, 3)), np.ones((1, 4))]),
            "row 2 has the shape 1 x 4",
        ),
        (lambda: ricci.ragged([np.ones((2, 3)), np.ones(3)]), "row 1 has the shape 3"),
        (lambda: ricci.ragged([[[1, 2]], [[3, 4], [5]]], levels=1), r"row \[1\]\[1\] has the shape 1"),
        (lambda: ricci.ragged([[[[1]]], [[[2], [3]]]], levels=1), r"row \[1\]\[0\] has the length 2"),
        (lambda: ricci.ragged([[1], 2]), "row 1 is a number"),
        (lambda: ricci.ragged([[[1]], [2]]), r"row \[1\]\[0\] is a number"),
        (lambda: ricci.ragged([[1], [None]]), "'row 1' holds"),
        (lambda: ricci.ragged([[1], np.ones(2, np.clongdouble)]), "'row 1' holds complex256"),
        (lambda: ricci.ragged([[1], np.ma.array([1.0])]), "'row 1' is a masked"),
        (lambda: ricci.ragged([[1], [1.5]], "int32"), "row 1 has a value that int32 cannot"),
        (lambda: ricci.ragged([[1], [2**31]], "int32"), "row 1 has a value that int32 cannot"),
        (lambda: ricci.ragged([np.array([2**63], "uint64")]), "row 0 has a value that int64 cannot"),
        (lambda: ricci.ragged([[1]], axis=1), "row 0 has no axis 1"),
        (lambda: ricci.ragged([[1]], levels=2), "from 1 to 1"),
        (lambda: ricci.ragged([[1]], "int16"), "dtype must be"),
        (lambda: ricci.ragged([[1]], device="gpu"), "device must be"),
        (lambda: ricci.ragged({"x": [1]}), "not dict"),
        (lambda: ricci.ragged(endless()), "nested too deeply"),
        (lambda: ricci.ragged([[[1]], endless()]), "nested too deeply|is a number"),
        (lambda: ricci.Ragged(np.ones(5), [0, 3, 2, 5]), "fall at row 1"),
        (lambda: ricci.Ragged(np.ones(5), [0, 3, 6, 7]), "row 1 ends at offset 6, past the 5"),
        (lambda: ricci.Ragged(np.ones(5), [0, 3]), "ends at offset 3, but there are 5"),
        (lambda: ricci.Ragged(np.ones(5), [-1, 5]), "row 0 starts at offset -1"),
        (lambda: ricci.Ragged(np.ones(5), [1, 3, 6]), "row 1 ends at offset 6, past the 5"),
        (lambda: ricci.Ragged(X, [1, 3]), "past the 2 rows of the next level"),
        (lambda: ricci.Ragged(np.ones(5), [0.0, 5.0]), "int32 or int64"),
        (lambda: ricci.Ragged(1.0, [0]), "need an axis"),
        (lambda: ricci.ragged(pyarrow.array([[1], [], [2, None]])), "row 2 of the Arrow array holds a null"),
        (lambda: ricci.to_device({"x": [np.ones((1, 2)), np.ones((1, 3))]}, "cpu"), r"data\['x'\]: row 1"),
        (lambda: X.with_values(np.ones(2)), "row 1 ends at offset 3"),
        (lambda: X.take([0, 2]), "no row 2 among 2"),
        (lambda: X.take([-3]), "no row -3 among 2"),
        (lambda: X.take([0.5]), "row numbers"),
        (lambda: X[2], "no row 2 among 2"),
        (lambda: np.asarray(X), "unequal length"),
    ],
)
def test_bad_data_is_refused_with_its_row(call, words):
    with pytest.raises(ricci.Error, match=words):
        call()


@pytest.mark.parametrize(("dtype", "width"), [("float32", 26), ("float64", 2), ("bool", 3), ("int64", 1)])
@pytest.mark.parametrize("count", [0, 1, 32, 129, 130, 700])
def test_take(device, rng, dtype, width, count):
    arrays = [rng.integers(0, 3, (length, width)).astype(dtype) for length in rng.integers(1, 90, 50)]
    numbers = rng.integers(-25, 25, count) * 2
    batch = ricci.ragged(arrays, device=device).take(numbers)
    assert batch.tolist() == [arrays[i].tolist() for i in numbers]
    assert host(batch.values).dtype == dtype


def test_values_are_not_copied_and_may_have_strides(device):
    values = torch.arange(20.0, device=device).view(5, 4)[:, ::2]
    x = ricci.Ragged(values, torch.tensor([0, 2, 2, 5], dtype=torch.int32, device=device))
    values[0, 0] = -1
    assert x.take(torch.tensor([True, False, True])).tolist() == [values[:2].tolist(), values[2:].tolist()]


def test_gradients_pass_through_packing_and_taking(device):
    parts = [torch.ones(2, length, device=device, requires_grad=True) for length in (1, 3)]
    x = ricci.ragged(parts, "float64", axis=1)
    (x.take([1, 1, 0]).values * torch.tensor([1, 10], device=device)).sum().backward()
    assert [part.grad.tolist() for part in parts] == [[[1], [10]], [[2] * 3, [20] * 3]]


def test_jagged_tensors_share_their_values(device):
    parts = [torch.rand(length, 3, device=device) for length in (2, 0, 4)]
    jagged = torch.nested.nested_tensor(parts, layout=torch.jagged)
    for x in (ricci.ragged(jagged), ricci.ragged(jagged)):
        assert x.tolist() == [part.tolist() for part in parts]
        assert x.values.data_ptr() == x.to_jagged().values().data_ptr() == jagged.values().data_ptr()
        assert torch.equal((x.to_jagged() + jagged).values(), 2 * jagged.values())
    dense = torch.arange(8.0, device=device).view(2, 4)
    starts, lengths = torch.tensor([[1, 0], [2, 3]], device=device)
    with_gaps = torch.nested.narrow(dense, 1, starts, lengths, layout=torch.jagged)
    assert ricci.ragged(with_gaps).tolist() == [[1, 2], [4, 5, 6]]
    assert X.to_jagged().values().data_ptr() == X.values.ctypes.data


@pytest.mark.parametrize("outer", [pyarrow.list_, pyarrow.large_list])
def test_arrow_arrays_share_their_values(outer):
    lists = [[[[0, 0]]], [[[1, 2]], []], [], [[[3, 4], [5, 6]]]]
    array = pyarrow.array(lists, outer(outer(pyarrow.list_(pyarrow.float32(), 2))))[1:]
    x = ricci.ragged(array)
    assert (x.shape, x.tolist(), x.to_arrow().to_pylist()) == ((3, None, None, 2), lists[1:], lists[1:])
    assert x.packed.ctypes.data == array.buffers()[-1].address + 8 == x.to_arrow().buffers()[-1].address
    assert pyarrow.array(x).to_pylist() == lists[1:]
    assert ricci.ragged(pyarrow.chunked_array([array, array])).tolist() == lists[1:] * 2


def test_to_device_moves_a_whole_structure(device, rng):
    @dataclass(frozen=True)
    class Batch:
        frames: object
        name: str

    xs, w = sequences(rng, [2, 2], 3), rng.random((3, 2)).T
    data = {
        "batches": [Batch(xs, "first")],
        "pair": namedtuple("Pair", "ys w")([[1], [], [2, 3]], w),
        "rest": (3, None, [1.5, 2], [[1, 2], [3, 4]], ["a"], [(w, 1)], torch.ones(2, dtype=torch.float64), X),
        "params": ricci.Params(A=w, order="F").freeze("A"),
    }
    moved = ricci.to_device(data, device, dtype="float32")
    assert_holds(moved["batches"][0].frames, xs, "float32")
    assert data["batches"][0].frames is xs
    ys = moved["pair"].ys
    assert (ys.tolist(), host(ys.values).dtype, ys.device[:3]) == ([[1], [], [2, 3]], "int64", device[:3])
    three, none, vector, matrix, names, [(pair, one)], tensor, ragged = moved["rest"]
    assert (three, none, names, one, moved["params"].frozen) == (3, None, ["a"], 1, {"A"})
    singles = [moved["pair"].w, pair, moved["params"]["A"], vector, tensor, ragged.values]
    for got, want in zip(singles, [w, w, w, [1.5, 2], [1, 1], [1, 2, 3]], strict=True):
        np.testing.assert_array_equal(host(got), np.array(want, "float32"), strict=True)
        assert str(getattr(got, "device", "cpu")).startswith(device)
    np.testing.assert_array_equal(host(matrix), np.array([[1, 2], [3, 4]]), strict=True)


def test_batches_neither_wait_for_the_gpu_nor_disturb_its_work(gpu, rng):
    arrays = sequences(rng, rng.integers(1, 50, 400), 4, dtype="float32")
    x = ricci.ragged(arrays, device=gpu)
    batches = [rng.permutation(400)[: 20 + 200 * (step % 2)] for step in range(40)]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        for _ in range(2):  # the first round loads kernels and maps memory, which may wait
            stream.synchronize()
            taken = []
            torch.cuda._sleep(5 * 10**8)
            taken += [x.take(numbers).values for numbers in batches]
        assert not stream.query()
        for values, numbers in zip(taken, batches, strict=True):
            np.testing.assert_array_equal(host(values), np.concatenate([arrays[i] for i in numbers]))


@pytest.mark.parametrize("offsets", [[1, 2, 4, 7], [2, 2, 5], [3], [7, 7]], ids=str)
def test_offsets_that_start_past_zero(backend, offsets):
    values = np.arange(14.0).reshape(2, 7).T
    rows = [values[begin:end] for begin, end in itertools.pairwise(offsets)]
    x = ricci.Ragged(values, np.int32(offsets))
    assert x.tolist() == pickle.loads(pickle.dumps(x)).tolist() == [row.tolist() for row in rows]
    assert x.offsets[0] == 0 and np.shares_memory(x.values, values) == bool(x.values.size)
    assert backend("y[s] = sum[t,f](x[s,t,f])", x=x).tolist() == [row.sum() for row in rows]


def test_offsets_that_pick_rows_of_rows():
    lists = [[9], [1, 5], [], [2, 0, 1], [7]]
    assert ricci.Ragged(ricci.ragged(lists), [1, 3, 4]).tolist() == [lists[1:3], lists[3:4]]


def test_values_outside_the_offsets_get_no_gradient(compiled):
    values = torch.arange(6.0, device=compiled.name, requires_grad=True)
    ricci.formula("l = sum[s,t](x[s,t]^2)")(ricci.Ragged(values, torch.tensor([2, 3, 5]))).backward()
    assert values.grad.tolist() == [0, 0, 4, 6, 8, 0]
