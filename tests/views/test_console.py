import contextlib
import fcntl
import os
import pty
import re
import select
import shlex
import signal
import struct
import subprocess
import termios

import numpy as np
import pyte
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text

from stream_bayes import run
from stream_bayes.views import numbers
from stream_bayes.views.summary import blank_points
from stream_bayes.views.terminal import trend
from tests.support import cli
from tests.views.support import TRICKY_KEYS, append, config_of, eventually, running

CONSOLE = [{"type": "console"}]


def printed(capsys, folder, table, **settings):
    run(config_of(folder, table, [{"type": "console", **settings}]))
    return capsys.readouterr().out.splitlines()


def test_a_short_run_shows_every_row(tmp_path, capsys):
    model = {"type": "beta_binomial", "trials": "of"}
    run(config_of(tmp_path, {"x": [8, 9, 7, 9, 10], "of": [10] * 5}, CONSOLE, model=model))
    head, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    means = [row[head.index("mean")] for row in rows]
    assert means == ["0.7500", "0.8182", "0.7812", "0.8095", "0.8462"]


def test_a_long_run_shows_the_keys_with_most_data(tmp_path, capsys):
    keys = np.repeat([f"k{i}" for i in range(100)], np.arange(1, 101))
    lines = printed(capsys, tmp_path, {"key": keys, "x": np.arange(len(keys))}, columns=["n"])
    assert lines[0].split() == ["source", "key", "n"]
    assert [line.split()[1:] for line in lines[1:-2]] == [
        [f"k{n - 1}", str(n)] for n in range(100, 60, -1)
    ]
    assert "60 of 100 posteriors are left out" in lines[-2]


def test_a_narrow_terminal_cuts_no_digits_at_a_large_offset(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    table = {"x": 1e9 + np.linspace(0, 0.01, 101)}
    lines = printed(capsys, tmp_path, table, columns=["lower", "mean", "upper"])
    assert lines[1].split()[1:] == ["1000000000.00442", "1000000000.00500", "1000000000.00558"]


def test_a_table_wider_than_the_terminal_comes_in_parts(tmp_path, capsys, monkeypatch):
    table = {"key": ["日本語", "b"], "x": [1, 2]}
    whole = printed(capsys, tmp_path, table)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    lines = [Text.from_ansi(line) for line in printed(capsys, tmp_path, table)]
    assert max(line.cell_len for line in lines) <= 40
    for place in range(3):
        first, second = (line.plain.split() for line in lines[place::4])
        assert second[0] == first[1]  # the key
        assert first + second[1:] == whole[place].split()


@given(st.floats(-1, 1), st.integers(-200, 140), st.integers(-12, 3))
def test_an_estimate_stands_apart_from_its_bounds(mantissa, scale, narrowness):
    mean, half = mantissa * 10.0**scale, 10.0 ** (scale + narrowness)
    spelt = [float(text) for text in numbers.estimate(mean, mean - half, mean + half)]
    assert spelt == pytest.approx([mean, mean - half, mean + half], rel=0, abs=half / 10)


def test_keys_stay_text_in_a_table(tmp_path, capsys):
    text = "\n".join(printed(capsys, tmp_path, {"key": TRICKY_KEYS, "x": range(6)}))
    assert "\x1b" not in text
    for key in TRICKY_KEYS:
        assert key.replace("\x1b", r"\x1b") in text


def test_a_pipe_gets_each_live_row_at_once(tmp_path):
    config = config_of(tmp_path, {"key": ["a b"], "x": [1]}, CONSOLE, follow=True)
    with running(tmp_path, config, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        append(tmp_path, "a b,2\n")
        row = dict(pair.split("=") for pair in shlex.split(process.stdout.readline()))
    assert (row["key"], row["n"], float(row["mean"])) == ("a b", "2", 1.5)


def test_piped_input_ends_with_the_final_table():
    text = "x\n" + "1\n3\n" * 2500
    result = cli("fit", "-", "--model", "normal_gamma", "--value", "x", input=text)
    head, last = (line.split() for line in result.stdout.splitlines()[-2:])
    assert (last[head.index("n")], last[head.index("mean")]) == ("5000", "2.0000")


@contextlib.contextmanager
def terminal(folder, config, columns=80, lines=24):
    """Yields the process, and a function that waits for some text or patterns, and returns the
    screen. A frame may arrive in parts, so wait for all that is to be checked."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))
    screen = pyte.Screen(columns, lines)
    stream = pyte.ByteStream(screen)

    def showing(*wanted):
        def look():
            while select.select([ours], [], [], 0.05)[0]:
                stream.feed(os.read(ours, 1 << 16))
            patterns = (re.escape(each) if isinstance(each, str) else each for each in wanted)
            return all(re.search(pattern, "\n".join(screen.display)) for pattern in patterns)

        eventually(look)
        return screen

    hidden = ("COLUMNS", "LINES", "TTY_COMPATIBLE", "TTY_INTERACTIVE")
    env = {k: v for k, v in os.environ.items() if k not in hidden} | {"TERM": "xterm"}
    try:
        with running(folder, config, stdout=theirs, stderr=theirs, env=env) as process:
            yield process, showing
    finally:
        os.close(ours)
        os.close(theirs)


def test_a_terminal_gets_a_table_that_updates_in_place(tmp_path):
    keys = [*TRICKY_KEYS, *(f"service-{i}" for i in range(3000))] * 3
    table = {"key": keys, "x": np.random.default_rng(0).normal(5, 0.1, len(keys))}
    alerts = [{"name": "high", "above": 50}]
    config = config_of(tmp_path, table, CONSOLE, follow=True, alerts=alerts)
    with terminal(tmp_path, config) as (process, showing):
        screen = showing("9,018 rows", "of 3,006 shown", r"\x1b[2J[red]x[/red]", "and $5")
        assert screen.display[0].split() == ["key", "estimate", "95%", "interval", "n", "trend"]

        append(tmp_path, "service-2999,oops\n" + "service-2999,100\n" * 97)
        on_top = re.compile(r"95% interval.*\n *service-2999 .* 100 .* alert")
        lines = showing("9,116 rows", "1 refused", on_top).display
        (head,) = (place for place, line in enumerate(lines) if "95% interval" in line)
        assert "high" in "".join(lines[:head])  # the messages stand above the table
        key, mean, *_, n, bars, flag = lines[head + 1].split()
        assert (key, round(float(mean)), n, flag) == ("service-2999", 97, "100", "alert")
        assert bars[0] < bars[-1]

        process.send_signal(signal.SIGINT)
        showing("9,116 rows read")
        assert process.wait(60) == 0
        screen = showing()
        assert not screen.cursor.hidden
        assert "95% interval" not in "".join(screen.display)


def test_a_trend_shows_a_spike_and_not_a_wobble():
    trace = blank_points(1000)
    trace["step"], trace["variance"] = np.arange(1, 1001), 1.0
    trace["mean"] = np.random.default_rng(0).uniform(-0.1, 0.1, 1000)
    assert set(trend(trace)) == {"▄"}
    trace["mean"][555] = 50
    assert trend(trace) == "▁▁▁▁▁▇▁▁▁▁"
