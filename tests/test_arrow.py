"""Columns that only speak Arrow's protocol of capsules."""

import gc

import numpy as np
import pandas
import pyarrow as pa
import pytest
import ricci

totals = ricci.formula("y[s] = sum[t](x[s,t])").options(backend="reference")
ROWS = [[1, 0], [], [1, 1, 0, 1, 1, 0, 0, 1, 1], [1], [0, 1]]


class Foreign:
    """Has only the one method."""

    def __init__(self, column):
        name = "__arrow_c_array__" if hasattr(column, "__arrow_c_array__") else "__arrow_c_stream__"
        setattr(self, name, getattr(column, name))


@pytest.mark.parametrize("lists", [pa.list_, pa.large_list, pa.list_view, pa.large_list_view])
@pytest.mark.parametrize(
    "element", ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
)
def test_slices_and_chunks_of_each_type(lists, element):
    array = pa.array([np.array(row, element) for row in ROWS], lists(pa.from_numpy_dtype(element)))
    assert ricci.ragged(Foreign(array[2:4])).tolist() == ROWS[2:4]
    chunks = pa.chunked_array([array[3:], array[:0], array[1:3], array[1:2]])
    assert ricci.ragged(Foreign(chunks)).tolist() == ROWS[3:] + ROWS[1:3] + ROWS[1:2]
    assert totals(Foreign(chunks)).tolist() == [1, 1, 0, 6, 0]


def test_nests_of_lists():
    rows = [[[[1, 2]], []], [[[3, 4], [5, 6]], [[7, 8]]], [[], [[9, 0]]]]
    array = pa.array(rows, pa.list_(pa.large_list(pa.list_(pa.int64(), 2)), 2))
    x = ricci.ragged(Foreign(pa.chunked_array([array[1:], array[:1]])))
    assert (x.shape, x.tolist()) == ((3, None, None, 2), rows[1:] + rows[:1])
    table = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int32(), 2))[1:]
    assert ricci.to_device({"x": Foreign(table)}, "cpu")["x"].tolist() == [[3, 4], [5, 6]]


def test_views_may_overlap_and_run_backwards():
    views = pa.ListViewArray.from_arrays([3, 0, 1], [2, 0, 3], pa.array([9.0, 1, 2, 3, 4, 5])[1:])
    assert ricci.ragged(Foreign(views)).tolist() == [[4, 5], [], [2, 3, 4]]


def test_columns_with_nothing_in_them():
    assert ricci.ragged(Foreign(pa.array([[], []]))).tolist() == [[], []]
    assert ricci.ragged(Foreign(pa.chunked_array([], pa.list_(pa.float32())))).shape == (0, None)


def test_one_run_is_not_copied_and_lives_as_long_as_its_values():
    gc.collect()
    before = pa.total_allocated_bytes()
    array = pa.array([[0.5] * 1000, [2.0]])
    values = ricci.ragged(Foreign(pa.chunked_array([array[1:]]))).values
    assert np.shares_memory(values, array.values.to_numpy()) and not values.flags.writeable
    del array
    assert pa.total_allocated_bytes() > before and values.tolist() == [2]
    del values
    assert pa.total_allocated_bytes() == before


def test_nulls_outside_a_slice_do_not_count():
    assert ricci.ragged(Foreign(pa.array([None, [None], [1.0], [2, None]])[2:3])).tolist() == [[1]]


def failing_stream():
    def batches():
        raise OSError("the disk is gone")
        yield

    return pa.RecordBatchReader.from_batches(pa.schema([("x", pa.float64())]), batches())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pa.array([[1], None, [2]]), "row 1 of the Arrow array holds a null"),
        (lambda: pa.array([[[1]], [[1]], [], [[], [2, None]]])[1:], "row 2 of the Arrow array holds a null"),
        (lambda: pa.chunked_array([[[1], [2]], [[3], [None]]]), "row 3 of the Arrow array holds a null"),
        (lambda: pa.array([[], [None]]), "row 1 of the Arrow array holds a null"),
        (
            lambda: pa.array([[1, 2], [3, None]], pa.list_(pa.int8(), 2)),
            "row 1 of the Arrow array holds a null",
        ),
        (lambda: pa.array([["a"]]), "format 'u', which are not integers, reals or bool"),
        (lambda: pa.array([[2**63]], pa.list_(pa.uint64())), "cannot hold"),
        (lambda: pa.ListArray.from_arrays([0, 1], pa.array([5]).dictionary_encode()), "decode it first"),
        (lambda: pa.table({"x": [[1.0]]}), "name one of its columns"),
        (failing_stream, "stream failed.*the disk is gone"),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(ricci.ArgumentError, match=f"'x': .*{message}"):
        totals(Foreign(make()))


def test_offsets_that_leave_the_values_are_refused():
    offsets = np.array([0, 1, 2], "int32")
    array = pa.ListArray.from_arrays(pa.array(offsets), pa.array([1.0, 2.0]))
    for damage, message in [([0, 1, 3], "outside its items"), ([0, 2, 1], "negative length")]:
        offsets[:] = damage
        with pytest.raises(ricci.ArgumentError, match=message):
            ricci.ragged(Foreign(array))


def test_pandas_goes_through_arrow_only_for_its_lists():
    lists = pandas.Series(ROWS, dtype=pandas.ArrowDtype(pa.list_(pa.int64())))
    assert totals(lists).tolist() == totals(pandas.Series(ROWS)).tolist() == [1, 0, 6, 1, 1]
    frame = pandas.DataFrame({"a": [1.0, np.nan], "b": [2.0, 3.0]})
    np.testing.assert_array_equal(totals(frame), [3, np.nan])
    np.testing.assert_array_equal(ricci.formula("y[i] = x[i]").options(backend="reference")(frame.a), frame.a)
