import io
import math
import random
from functools import partial

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from streamreg_connectors.formats.sparse_text import LibsvmCutter, decode_sparse_text
from streamreg_connectors.formats.sparse_text_detection import looks_like_libsvm, looks_like_vowpal
from streamreg_connectors.records import Records

VOWPAL, LIBSVM = partial(decode_sparse_text, vowpal=True), partial(decode_sparse_text, vowpal=False)


def rows_of(decoded):
    """(label, weight, tag, features) for each row, or the reason that it is rejected."""
    faults = {fault.row: fault.reason for fault in decoded.faults}
    names = [*(decoded.roles[role] for role in ("target", "weight", "id")), ""]
    return [
        faults.get(row) or tuple(map(decoded.columns.slice(row, 1).to_pylist()[0].get, names))
        for row in range(decoded.columns.num_rows)
    ]


def decode(decoder, lines):
    return rows_of(decoder(Records.of([line.encode() if isinstance(line, str) else line for line in lines])))


X = [("a^x", 1)]
CASES = [
    (VOWPAL, "1 2 tag|a x:2 y", ("1", 2, "tag", [("a^x", 2), ("a^y", 1)])),
    (VOWPAL, "-1 'tag |a x\r", ("-1", None, "tag", X)),
    (VOWPAL, "1 2|a x", ("1", None, "2", X)),
    (VOWPAL, "1|a x", (None, None, "1", X)),
    (VOWPAL, " spam\t0.5 0 |a\tx ", ("spam", 0.5, None, X)),
    (VOWPAL, "1 t:1|a x", ("1", None, "t:1", X)),
    (VOWPAL, "|a:2 x:3 y|b é | 7", (None, None, None, [("a^x", 6), ("a^y", 2), ("b^é", 1), ("7", 1)])),
    (VOWPAL, "1 ||a x y:0 z:NaN |b:0 x:inf |", ("1", None, None, X)),
    (VOWPAL, "1 |a :3 :0 :4 x:-inf", ("1", None, None, [("a^0", 3), ("a^2", 4), ("a^x", -math.inf)])),
    (VOWPAL, "1 | colour:red # x x", ("1", None, None, [("colour:red", 1), ("#", 1), ("x", 1), ("x", 1)])),
    (VOWPAL, "1 |" + "n" * 256 + " x" * 500, ("1", None, None, [("n" * 256 + "^x", 1)] * 500)),
    (VOWPAL, "1 |" + "n" * 257 + " x", "name_too_long"),
    *(
        (VOWPAL, line, "invalid_line")
        for line in ("1 2", "1 tag |a x", "1 2 3 |a x", "1:0.5 2:1 |a x", "1 |a x y:", "1 | x:1:2", "1 |a:b x")
    ),
    (VOWPAL, b"1 |a \xff", "invalid_text"),
    (VOWPAL, " ", "empty"),
    (LIBSVM, "+1 1:0.5 07:-2e1 0:1 9:0 ", ("+1", None, None, [("1", 0.5), ("7", -20), ("0", 1)])),
    (LIBSVM, "3 qid:12\t2:1 3:nan 4:inf# 5:1", ("3", None, None, [("2", 1), ("4", math.inf)])),
    (LIBSVM, "2:1", (None, None, None, [("2", 1)])),
    (LIBSVM, "1", ("1", None, None, [])),
    *((LIBSVM, line, "invalid_line") for line in ("1 2:1 3", "1 2:", "1 a:1", "1 :1", "1 2:x", "1 -2:1", "1 qid")),
    (LIBSVM, "# comment", "empty"),
]


@pytest.mark.parametrize(("decoder", "line", "expected"), CASES, ids=range(len(CASES)))
def test_a_line_reads_the_same_alone_and_among_others(decoder, line, expected):
    assert decode(decoder, [line]) == [expected]
    other = "0 | 1:2" if decoder is VOWPAL else "0 1:2"
    plain = ("0", None, None, [("1", 2)])
    assert decode(decoder, [other, line, other, line]) == [plain, expected, plain, expected]


@pytest.mark.parametrize("decoder", [VOWPAL, LIBSVM])
def test_noise_never_reaches_a_neighbour(decoder):
    rng = random.Random(0)
    lines = ["".join(rng.choices("  ||::#'01.-ea", k=rng.randrange(14))) for _ in range(1500)]
    assert decode(decoder, lines) == [decode(decoder, [line])[0] for line in lines]
    assert decode(decoder, []) == []


def test_words_are_found_wherever_they_fall_in_a_long_chunk():
    names = ["n" * size for size in range(1, 150)]
    lines = [f"1 {name}|{name} {name}:-2.5\t{name}x:0.123456789012|b c".encode() for name in names]
    batch = decode_sparse_text(Records.of(lines), vowpal=True).columns
    assert batch["tag"].to_pylist() == names
    assert batch[""].to_pylist() == [[(f"{n}^{n}", -2.5), (f"{n}^{n}x", 0.123456789012), ("b^c", 1)] for n in names]


def test_a_fault_quotes_the_text():
    assert VOWPAL(Records.of([b"1 |a y x:1.2.3 z"])).faults[0].detail == '"x:1.2.3" has no number after its colon'


def assert_as_scikit_learn(text):
    assert looks_like_libsvm(text)
    assert not looks_like_vowpal(text)
    matrix, labels = load_svmlight_file(io.BytesIO(text), zero_based=True)
    piece = LibsvmCutter(LIBSVM, 1000).cut(np.frombuffer(text, np.uint8), True)
    rows = rows_of(piece.decoder(piece.records))
    assert [float(row[0]) for row in rows] == labels.tolist()
    assert [row[3] for row in rows] == [[(str(i), v) for i, v in enumerate(row) if v] for row in matrix.toarray()]


def test_libsvm_agrees_with_scikit_learn():
    rng, file = np.random.default_rng(0), io.BytesIO()
    matrix = rng.normal(size=(200, 30)) * 10.0 ** rng.integers(-20, 20, (200, 30)) * (rng.random((200, 30)) < 0.1)
    dump_svmlight_file(matrix, rng.normal(size=200), file, comment="made here", query_id=np.arange(200) // 7)
    assert_as_scikit_learn(file.getvalue())


def test_public_files(shared):
    assert_as_scikit_learn((shared / "streams/raw/heart_scale").read_bytes())
    text = (shared / "streams/raw/vw_0002.dat").read_bytes()
    assert looks_like_vowpal(text)
    rows = decode(VOWPAL, text.splitlines())
    assert len(rows) == 250
    assert all(weight == 1 and features[0] == ("T^" + tag.split("/")[0], 1) for _, weight, tag, features in rows)
    assert len({key for row in rows for key, _ in row[3][1:]}) == 13
    for file in (shared / "streams/raw").iterdir():
        head = file.read_bytes()[:4096]
        assert looks_like_vowpal(head) == (file.name == "vw_0002.dat")
        assert looks_like_libsvm(head) == (file.name == "heart_scale")


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("1 | a:1 b:2\n0 | a:3 b:", "vowpal"),
        ("1 | price:.23 sqft:.25", "vowpal"),
        ("1 | 1:10 2:25\n0 | 1:11 2:30\n", "vowpal"),
        ("1 |words the cat sat\n-1 |words a dog\n", "vowpal"),
        ("1 | the cat sat\n-1 | a dog\n", "vowpal"),
        ("|a x |b y\n|a z |b y\n", "vowpal"),
        ("'id|a x:1\nbroken\n1 2 'id |a x:2\n", "vowpal"),
        ("\ufeff+1 1:0.5 3:1\n-1\n1 2:1e-", "libsvm"),
        ("# title\n1 qid:1 4:1\r\n", "libsvm"),
        ("1:2 3:4\n", "libsvm"),
        ("a|b|y\n1|2|3\n", None),
        ("1|2|3\n4|5|6\n", None),
        ("1 | 2 | 3\n4 | 5 | 6\n", None),
        ("1 | 2\n4 | 5\n", "vowpal"),
        ("1 | 3:10\n0 | 1:2 4:11\n", "vowpal"),
        ("y | city\n1 | New York\n0 | Paris\n", None),
        ("y|note\n1|ratio a:1\n0|ratio a:2\n", None),
        ("1|New York|12:30\n0|Paris|13:45\n", None),
        ("1 |New York |3\n0 |San Jose |4\n", None),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n", None),
        ('{"a": "x |b c:1 d"}\n', None),
        ("a,b\n1,x |y z:1\n", None),
        ("3 12:30\n4 13:45\n", None),
        ("1\n2\n", None),
        ("", None),
    ],
)
def test_detection(head, expected):
    assert looks_like_vowpal(head.encode()) == (expected == "vowpal")
    assert looks_like_libsvm(head.encode()) == (expected == "libsvm")


def test_libsvm_counts_the_lines_that_give_no_row():
    piece = LibsvmCutter(LIBSVM, 1000).cut(np.frombuffer(b"# a\n1 1:2\n\n \t# b\n 2 1:3 # c\n", np.uint8), True)
    assert (piece.lines.tolist(), piece.skipped) == ([1, 4], {"blank": 1, "comment": 2, "continuation": 0})
