"""Tables as people save them give the clean file's numbers, or a message with the line and the cause."""

import csv
import io
import itertools
from pathlib import Path

import numpy as np
import pytest

ROWS = [[1.5, -2], [3000, 4]]
ERRORS = ["#NV", "#WERT!", "#SPILL!", "######", "#\u00a1DIV/0!", "#\u0417\u041d\u0410\u0427!"]
NEARLY_NUMBERS = ["<0.01", "1.5kg", "\u20ac5", "Err:502", "2024-01-05", "\uff12"]


def read(run, status=0):
    return run("eval", "y[i,j] = x[i,j]", "x=x.csv", status=status)


def rows(done):
    return [list(map(float, row)) for row in csv.reader(io.StringIO(done.stdout))]


def fit(run, name, status=0):
    """The mean of a column."""
    return run("fit", f"r[i] = m - {name}[i]", "--data", "x.csv", "--start", "m=0", status=status)


def mean(done):
    return pytest.approx(float(done.stdout.splitlines()[1].split(",")[1]))


@pytest.mark.parametrize(
    "text",
    [
        "1,5 -2,0\n3000 4\n",
        "1.5, -2\n3000 , 4\n",
        "x;y;\n1,5;-2;\n3000;4;\n",
        "A title,,,\n,,,\n1.5,-2,,\n,,,\n3000,4,,\n,,,\n",
        "sep=;\n25.12.2026\n2026-12-25\nNA and K;mg\n1,5;-2\n3000;4",
        "1.5\u00a0,\u00a0-2\r3000,4\r",
        'The 5" pipe\n1.5,-2\n3000,4\n',
        "x1,x2\n1/s,kg/m3\n%,m s^-2\n1.5,-2\n3000,4\n",
        "Run 7,\nSensor 1,Sensor 2\n(10^3 m),[mg/100g]\n1.5,-2\n3000,4\n",
        "#!/bin/sh\n######\n#x y\n----- -----\n1.5 -2\n#a pause\n# 7 8\n% 9 9\n#\n%%\n3000 4\n",
        "Results, May\n\n\u6e29\u5ea6,\u03b8\n1.5,-2\n#up to 5\n3000,4\n",
    ],
)
def test_tables(run, text):
    Path("x.csv").write_bytes(text.encode())
    done = read(run)
    assert (rows(done), done.stderr) == (ROWS, "")


@pytest.mark.parametrize(
    ("text", "want", "note"),
    [
        ("x,y\n1.5,-2\n#2,40\n3000,4\n", ROWS, "line 3: this row is commented out"),
        ("%2 40\n1.5 -2\n3000 4\n", ROWS, "line 1: this row is commented out"),
        ("#NV;40\n1,5;-2\n3000;4\n", ROWS, "line 1: this row is commented out"),
        ("1\n" + "#2\n" * 25, [[1]], "has 5 more notes"),
        ("Run 7\n1.5 -2\n3000 4\n", ROWS, "line 1: this line was taken for the header"),
        ("1.5kg\n2\n", [[2]], "line 1: this line was taken for the header"),
        ("By,Jo\nDate,2024-01-05\nx,y\n1.5,-2\n3000,4\n", ROWS, "line 2: this line was taken for a title"),
        ("x,y\nmeasured in 2024\n1.5,-2\n3000,4\n", ROWS, "line 2: this line was taken for a title"),
        ("0,1\n1.5,-2\n3000,4\n", [[0, 1], *ROWS], "line 1: this line was read as a row"),
        ("0\r\n1.5\r\n", [[0], [1.5]], "line 1: this line was read as a row"),
        ("x,y\n0,1\n1.5,-2\n", [[0, 1], [1.5, -2]], ""),
        ('Title\n""\nx\n0\n1\n', [[0], [1]], ""),
    ],
)
def test_what_is_in_doubt_gets_a_note(run, text, want, note):
    Path("x.csv").write_bytes(text.encode())
    done = read(run)
    assert rows(done) == want
    assert done.stderr.count(note) == 1 if note else not done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n#N/A,3\n4,5\n", "line 2: column 1 holds '#N/A'"),
        ("#DIV/0!,3\n4,5\n", "line 1: column 1 holds '#DIV/0!'"),
        ("x y\nNA 2\n3 4\n", "line 2: column 1 holds 'NA'"),
        ("x,y\nNA,NA\n3,4\n", "line 2: column 1 holds 'NA'"),
        ("x;y\n1.234,5;12%\n3;4\n", "line 2: column 1 holds '1.234,5'"),
        ('x\n1\n""\n2\n', "line 3: column 1 is empty"),
        *((f"x;y\n1;2\n{cell};40\n", f"line 3: column 1 holds '{cell}'") for cell in ERRORS),
        *((f"x\n{cell}\n1.5\n", f"line 2: column 1 holds '{cell}'") for cell in (*ERRORS, *NEARLY_NUMBERS)),
        ("x y\n1 2\n#NV #NV\n", "line 3: column 1 holds '#NV'"),
        ("#N/A\n1\n", "line 1: column 1 holds '#N/A'"),
        ("<0.01\n1.5\n", "line 1: column 1 holds '<0.01'"),
        ("x\n< 0.01\n1.5\n", "line 2: column 1 holds '<'"),
        ("x\n\n<0.01\nn.d.\n1.5\n", "line 3: column 1 holds '<0.01'"),
        ('x\n""\n2\n', "line 2: column 1 is empty"),
        ("a b c\n- 2 3\n4 5 6\n", "line 2: column 1 holds '-'"),
        ("a b c\nm s kg\nlost 2 3\n4 5 6\n", "line 3: column 1 holds 'lost'"),
        ("a,b\n<1,\n4,5\n", "line 2: column 1 holds '<1'"),
        ("1,\n3,4\n", "line 2: there are 2 numbers"),
        ("1,,2\n", "line 1: column 2 is empty"),
        ("2.5\t1\n1,500\t2\n", "a point on line 1 and one with a comma on line 2"),
        ("1.500;2,5\n", "a point on line 1 and one with a comma on line 1"),
    ],
)
def test_no_row_is_lost_or_misread(run, text, message):
    Path("x.csv").write_text(text)
    assert message in read(run, 1).stderr


@pytest.mark.parametrize(
    ("separator", "quoting"), list(itertools.product(",;\t", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
)
def test_any_text_that_a_csv_writer_puts_in_other_columns(run, separator, quoting):
    notes = ['a 5" pipe', "two\nlines", '"quoted", 7\r\n\r\n# 8,9\n', "", "a;b\tc", '"']
    with Path("x.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([("note", "y", "more"), *((note, 2**i, note) for i, note in enumerate(notes))])
    assert mean(fit(run, "y")) == 63 / 6


def test_stray_quotes_swallow_no_row(run):
    Path("x.csv").write_text('note,y\n5" pipe,1\n"open,2\n"shut" up,6\n')
    assert mean(fit(run, "y")) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "want"), [("flow_rate", 1), ("θ", 2), ("𝑥", 3), ("t", 4), ("T", 5), ("flow", 6)]
)
def test_headers(run, encoding, name, want):
    header = "\ufeffFlow Rate (l/s),θ [rad],𝑥,t,T,FLOW,flow (old)\n"
    Path("x.csv").write_bytes(f"{header}1,2,3,4,5,6,7\n".encode(encoding))
    assert mean(fit(run, name)) == want


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"y (m),y (ft)\n1,3\n", "'y (m)' and 'y (ft)'"),
        (b"y(t),y (a) / y (b),z\n1,2,3\n", "has no"),
        (b'note,y\n"a\nb",1\nc,x\n', "line 4: column 2 holds 'x'"),
        (b"id,y\nA1,NA\nA2,3\n", "line 2: column 2 holds 'NA'"),
        (b"id,y\n#N/A,<1\nB,3\n", "line 2: column 2 holds '<1'"),
        (b"id,y\n#1,2\n#2,3\n", "line 2: this row is commented out"),
        ("y\n12".encode("utf-16")[:-1], "cut short"),
    ],
)
def test_columns_that_are_refused(run, content, message):
    Path("x.csv").write_bytes(content)
    assert message in fit(run, "y", 1).stderr


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("t x y\n# y against x\n0 1 2\n1 2 4\n", ""),
        ("# y against x\nt x y\n0 1 2\n1 2 4\n", ""),
        ("# t x y\n# y was read by eye\n0 1 2\n1 2 4\n", ""),
        ("id x y\nA 1 2\n# y was lost\nB 2 4\n", ""),
        ("id,y\n#N/A,2\nB,4\n", ""),
        ("y against x\nt x y\n0 1 2\n1 2 4\n", "line 2: this line was taken for the header, and not line 1"),
        ("t,y\ns,m/s2\n0,2\n1,4\n", "line 2: this line was taken for units"),
        ("id,y\nA,2\n#2,40\nC,4\n", "line 3: this row is commented out"),
    ],
)
def test_the_header_and_the_rows_of_named_columns(run, text, note):
    Path("x.csv").write_text(text)
    done = fit(run, "y")
    assert mean(done) == 3
    assert note in done.stderr if note else "line" not in done.stderr


@pytest.mark.parametrize(
    ("name", "text"), [("x.csv", "5000000000\n6000000001\n"), ("x.json", "[5e9, 6000000001]")]
)
def test_large_whole_numbers_neither_wrap_nor_round(run, name, text):
    Path(name).write_text(text)
    np.save("w.npy", [0.5, 0.25])
    formula = "y = sum[i](w[i] * (x[i] * x[i])); last = w[x[1] - 6000000000]"
    done = run("eval", formula, f"x={name}", "w=w.npy", "--dtype", "f32", "-o", "y.npz")
    with np.load("y.npz") as results:
        assert (results["y"], results["last"]) == (pytest.approx(2.15e19), 0.25)
        assert results["y"].dtype == "float32"
    assert "read as float64" in done.stderr


def test_a_fit_in_float32_to_large_whole_numbers(run):
    Path("x.csv").write_text("t,y\n4000000000,1.6\n5000000000,2.5\n")
    words = "fit", "r[i] = a * (t[i] * t[i]) / 1e19 - y[i]", "--data", "x.csv", "--start", "a=3"
    assert mean(run(*words, "--dtype", "f32")) == 1
