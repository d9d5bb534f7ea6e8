"""The quick ways to read a block give what the careful way gives."""

import random
import struct

import numpy as np
import pytest

from stream_bayes.inputs import spans
from stream_bayes.inputs.spans import Lines
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.simd import copy_vector, lowest_bit, matches, word_at
from tests.inputs.reading import TABLE_WAYS, cut, decode_in_pieces, read_tables

LABELS = [
    "Total", "TOTAAL", "Grand total", "Sub-total", "North Total", "Totals:", "Total of 3 rows",
    "Insgesamt", "Gesamtsumme", "class-summe", "Summe", "sum", "Average", "Group mean score",
    "overall median", "Std Dev", "Standard deviation", "Points possible", "Moyenne", "Max",
    "summer", "class_a", "/cart/total", "#", "\ufeffk",
]  # fmt: skip
NUMBERS = ["7", "-0.25", "1e3", ".5", "8.", "+3", "0.30000000000000004", "123456789", "NA", ""]
ODD_NUMBERS = [" 4", "1,5", "1,234.5", "yes", "5%", "-", ".", "1.2.3", "٣", "x"]
DAMAGE = [b'"', b'""', b'"a\nb"', b"\n", b"\r", b" ", b",", b";", b"\xff", b"\0", b"\xef\xbb\xbf"]


def random_table(rng):
    """Cells are of any length, so that every kind of byte falls on the edge of a vector."""
    separator, end = rng.choice(",,;\t| "), rng.choice(["\n", "\r\n"])
    names = rng.sample(["k", "x", "größe", "2024", 'a"b', "mean", "note"], rng.randint(1, 6))
    numbers = NUMBERS + ODD_NUMBERS * (rng.random() < 0.3)
    quoting = rng.choice([0, 0.3, 1])

    def cell(name, labelled):
        if name == "x" or (labelled and rng.random() < 0.5):
            return rng.choice(numbers)
        letters = rng.choices(f'aTé1 "{separator}', [30, 9, 1, 9, 2, 1, 1], k=rng.randrange(70))
        return rng.choice(LABELS) if labelled else "".join(letters[: rng.choice([3, 70])])

    def line(cells):
        written = [
            '"' + text.replace('"', '""') + '"'
            if rng.random() < quoting or '"' in text or separator in text
            else text
            for text in cells
        ]
        return separator.join(written) + end

    rows = [[cell(name, kind < 0.3) for name in names] for kind in rng.choices([0, 1, 1], k=120)]
    for _ in range(6):
        odd = [names, [""] * len(names), [], [*rng.choice(rows), ""], rng.choice(rows)[1:]]
        rows.insert(rng.randrange(5, len(rows)), rng.choice(odd))
    body = bytearray("".join(map(line, rows)).encode())
    for _ in range(rng.choice([0, 2, 9])):
        at = rng.randrange(len(body))
        body[at : at + rng.randint(0, 2)] = rng.choice(DAMAGE)
    return line(names).encode() + body, names, separator


@pytest.mark.parametrize("seed", range(100))
def test_every_way_to_read_a_table_agrees(seed, monkeypatch):
    rng = random.Random(seed)
    data, names, separator = random_table(rng)
    columns = rng.sample(names, rng.randint(1, len(names)))
    settings = {"separator": separator, "decimal": rng.choice(".,"), "skip_rows": 0}
    if rng.random() < 0.3:
        del settings["decimal"]
    settings["totals"] = rng.choice(["refuse", "refuse", "skip", "keep"])
    pieces, results = cut(data, rng, rng.choice([900, 90_000])), []
    for way in TABLE_WAYS:
        read_tables(monkeypatch, way)
        results.append(decode_in_pieces(pieces, columns, {"x"} & {*columns}, "a.csv", **settings))
    assert len(results[0][0]) > 10
    assert results[1:] == [results[0]] * 2


@jitable
def take_any_line(data, start, end, line, spans, notes, shape):
    return 0


def test_a_scanner_is_used_from_the_block_that_repays_it_on():
    kernel, block = spans.scanner(take_any_line, 15), b"a\n" * 500
    assert [spans.is_compiled(kernel, block) for _ in range(2)] == [False, True]
    assert Lines(block).scan(kernel, 0, 0, 0)[0].tolist() == [spans.ROW] * 500
    assert spans.is_compiled(kernel, b"")


@pytest.mark.parametrize("interpreted_rows", [0, 10**9])
@pytest.mark.parametrize("mark", ".,")
def test_numbers_have_the_bits_that_python_gives(mark, interpreted_rows, monkeypatch):
    kernel = Kernel(spans._read_numbers, interpreted_rows, allocates=False)
    monkeypatch.setattr(spans, "_NUMBERS", kernel)
    rng = random.Random(0)

    def digits():
        return "".join(rng.choices("00123456789", k=rng.randint(1, 10)))

    cells = [rng.choice(["", "-"]) + digits() + f".{digits()}" * (n % 4 > 0) for n in range(3000)]
    cells += ["-0", "-0.0", ".5", "5.", "99999999.999999", "1e-7"]
    lines = Lines("\n".join([*cells, ""]).replace(".", mark).encode())
    read = lines.numbers(np.array([np.append(0, lines.ends[:-1] + 1), lines.ends]), mark)
    assert read.to_numpy().tobytes() == struct.pack(f"{len(cells)}d", *map(float, cells))


def try_each_place(data, results, copies):
    for at in range(len(results)):
        bits = matches(data, at, ord("a"), 0x20)
        results[at, 0], results[at, 1] = bits, lowest_bit(bits) if bits else -1
        results[at, 2], results[at, 3] = word_at(data, at - 4), copy_vector(data, at, copies, at)


def test_vectors_agree_with_python_up_to_an_array_s_ends():
    data = np.random.default_rng(0).choice(np.frombuffer(b"aAb\xe1", np.uint8), 200)
    results, copies = np.zeros((2, 270, 4), np.int64), np.zeros((2, 150), np.uint8)
    try_each_place(data, results[0], copies[0])
    Kernel(try_each_place, 0, allocates=False).for_rows(1)(data, results[1], copies[1])
    np.testing.assert_array_equal(*results)
    assert copies.tolist() == [data[:150].tolist()] * 2


@pytest.mark.parametrize("way", TABLE_WAYS)
def test_rows_are_counted_where_no_column_is_needed(way, monkeypatch):
    read_tables(monkeypatch, way)
    rows, refusals = decode_in_pieces([b'a,b\n1,2\n3,5" x\n\n4,5\nTotal,8\n'], [])
    assert (rows, len(refusals)) == ([(2, "1,2"), (3, '3,5" x'), (5, "4,5")], 1)
