"""Ragged and nested data in files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import assert_close

ROWS = [[[1.5, -2], [3, 4]], [], [[5, 6]]]
VALUES, OFFSETS = np.array([[1.5, -2], [3, 4], [5, 6]]), np.array([0, 2, 2, 3])
COPY = "y[s,t,f] = x[s,t,f]"


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.json", json.dumps(ROWS, indent=2).encode()),
        ("x.JSON", json.dumps(ROWS).encode("utf-16")),
        ("x.jsonl", "\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig") + b"\r\n\r\n"),
        ("x.json", "\n".join(map(json.dumps, ROWS)).encode()),
        ("x", json.dumps(ROWS).encode()),
        ("x.json:θ", json.dumps({"θ2": {"a": ['"]', None]}, "θ": ROWS}).encode()),
        ("x.json:x", json.dumps([{"x": row, "label": "a"} for row in ROWS]).encode()),
        ("x.ndjson:x", "\n".join(json.dumps({"id": 1, "x": row}) for row in ROWS).encode()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_as_people_save_it(run, name, content):
    Path(name.partition(":")[0]).write_bytes(content)
    assert lines_of(run("eval", COPY, f"x={name}").stdout) == ROWS


def test_dense_json(run):
    Path("x.jsonl").write_text('[1, NaN, "-inf", true]')
    Path("s.json").write_text("2")
    run("eval", "y[i,j] = s * x[i,j]; n = size(x, 1)", "x=x.jsonl", "s=s.json", "-o", "y.json")
    assert Path("y.json").read_text() == '{"y": [[2, NaN, -Infinity, 2]],\n"n": 4}\n'


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("limit", [zipfile.ZIP64_LIMIT, 10])
def test_values_and_offsets_in_an_archive(run, compiled, monkeypatch, save, limit):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", limit)
    save(
        "x.npz", labels=[7, 8, 9], values=np.asfortranarray(VALUES, "float16"), offsets=OFFSETS.astype("uint32")
    )
    done = run("eval", "y[s,t,f] = x[s,t,f] + c[s]", "x=x.npz", "c=x.npz:labels", "--device", compiled.name)
    assert lines_of(done.stdout) == [[[8.5, 5], [10, 11]], [], [[14, 15]]]


def test_ragged_results_read_back(run):
    nested = [[[1], [], [2, 3]], [], [[4]]]
    Path("x.json").write_text(json.dumps(nested))
    copy = "y[d,s,t] = x[d,s,t]"
    for name in ("y.npz", "y.json", "y.jsonl"):
        run("eval", copy, "x=x.json", "-o", name)
        assert lines_of(run("eval", copy, f"x={name}").stdout) == nested
    for name in ("both.npz", "both.json"):
        run("eval", f"{copy}; total = sum[d,s,t](x[d,s,t])", "x=x.json", "-o", name)
        assert lines_of(run("eval", copy, f"x={name}:y").stdout) == nested
        assert run("eval", "y = x", f"x={name}:total").stdout == "10\n"
    with np.load("y.npz") as saved:
        parts = {name: saved[name].tolist() for name in saved}
    assert parts == {"values": [1, 2, 3, 4], "offsets": [0, 3, 3, 4], "offsets_2": [0, 1, 1, 3, 4]}
    assert "unequal length" in run("eval", copy, "x=x.json", "-o", "y.csv", status=1).stderr


def test_a_ragged_gradient(run):
    Path("x.json").write_text(json.dumps(ROWS))
    done = run("grad", "loss = sum[s,t,f](x[s,t,f]^2 / 2)", "--wrt", "x", "x=x.json")
    assert lines_of(done.stdout) == ROWS


def test_spoken_digits(run, data_folder):
    path = data_folder / "fsdd" / "test.npz"
    run("eval", "m[s,f] = mean[t](x[s,t,f])", f"x={path}", "--dtype", "f64", "-o", "m.npy")
    with np.load(path) as data:
        rows = np.split(data["values"].astype("float64"), data["offsets"][1:-1])
    assert_close(np.load("m.npy"), [row.mean(0) for row in rows], 1e-12, 100)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("x.json", "[[1, 2],\n [3, null]]", "line 2, column 6: null is not a number"),
        ("x.json", "[[1], 2]", "a number where others have a list"),
        ("x.json", "[[1], [[2]]]", "a list where others have a number"),
        ("x.json", "[[1], [2", "ends too early"),
        ("x.json", "", "ends too early"),
        ("x.json", "[[1 2]]", "',' or ']' is missing"),
        ("x.json", "[[1,]]", "is not a number"),
        ("x.json", '[["one"]]', "'one' is not a number"),
        ("x.json", '{"x": [1]}', "file.json:name"),
        ("x.json", "[" * 10**5, "nested too deeply"),
        ("x.json:x", '{"y": ' + "[" * 10**5, "nested too deeply"),
        ("x.jsonl:x", '{"x": [1]}\n{"y": [2]}', "line 2, column 1: the object has no member 'x'"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_json(run, name, text, words):
    Path(name.partition(":")[0]).write_text(text)
    assert words in run("eval", COPY, f"x={name}", status=1).stderr


@pytest.mark.parametrize(
    ("offsets", "words"),
    [([0, 2, 1, 3], "fall at row 1"), ([0, 2, 4], "row 1 ends at offset 4"), ([0.0, 3], "int32 or int64")],
)
def test_bad_offsets(run, offsets, words):
    np.savez("x.npz", values=VALUES, offsets=offsets)
    message = run("eval", COPY, "x=x.npz", status=1).stderr
    assert "'x.npz'" in message
    assert words in message


@pytest.mark.parametrize("order", "CF")
def test_offsets_that_start_past_zero(run, order):
    values = np.arange(16.0).reshape(8, 2)
    np.savez("x.npz", values=np.asarray(values, order=order), offsets=[1, 3, 4], offsets_2=[1, 2, 4, 4, 7, 8])
    run("eval", "y[d,s,t,f] = x[d,s,t,f]", "x=x.npz", "-o", "y.json")
    assert json.loads(Path("y.json").read_text()) == [[values[2:4].tolist(), []], [values[4:7].tolist()]]
