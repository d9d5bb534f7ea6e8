import json
import signal
import subprocess

import pytest

from tests.live.servers import wait_until
from tests.live.taps import count_lines
from tests.support import COMMAND, cli

FIT = ["fit", "-", "--model", "normal_gamma", "--value", "x", "--output"]


@pytest.mark.parametrize("ending", ["end of input", "SIGTERM"])
def test_rows_come_out_as_lines_go_in(tmp_path, ending):
    output = tmp_path / "out.jsonl"
    with subprocess.Popen([*COMMAND, *FIT, output], stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdin.write(b"x\n1\n2")
            wait_until(lambda: count_lines(output) == 1)
            process.stdin.write(b"3\n")
            wait_until(lambda: count_lines(output) == 2)
            process.send_signal(signal.SIGTERM) if ending == "SIGTERM" else process.stdin.close()
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert [json.loads(line)["mean"] for line in output.read_text().splitlines()] == [1, 12]


def test_a_pipe_and_a_redirected_file_equal_the_file(tmp_path):
    """From 8,000 rows on, intervals are interpolated, and their last digits differ."""
    path = tmp_path / "in.jsonl"
    path.write_text("\n".join(json.dumps({"x": n % 7, "pad": "é" * 99}) for n in range(7000)))
    cli(FIT[0], path, *FIT[2:], tmp_path / "file.csv")
    cli(*FIT, tmp_path / "pipe.csv", input=path.read_text())
    with path.open() as file:
        cli(*FIT, tmp_path / "redirected.csv", stdin=file)

    def rows(name):
        return [line.partition(",")[2] for line in (tmp_path / name).read_text().splitlines()]

    assert len(rows("file.csv")) == 7001
    assert rows("pipe.csv") == rows("redirected.csv") == rows("file.csv")


@pytest.mark.parametrize(
    ("text", "message"), [("x\n1\noops\n", "standard input, line 3"), ('{"y": 1}\n', "'x'")]
)
def test_a_bad_row_or_an_absent_field_stops_it(tmp_path, text, message):
    done = cli(*FIT, tmp_path / "out.csv", input=text)
    assert done.returncode != 0
    assert message in done.stderr


def test_a_closed_input_gets_a_message(tmp_path):
    command = ["sh", "-c", '"$@" <&-', "sh", *COMMAND, *FIT, tmp_path / "out.csv"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode != 0
    assert done.stderr.endswith("standard input: it is closed.\n")


def test_held_rows_come_out_while_the_pipe_is_idle(tmp_path):
    output = tmp_path / "out.jsonl"
    command = [*COMMAND, *FIT, output, "--on-error", "skip"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        try:
            process.stdin.write(b'note,x\na,1\n"b,2\nc,3\n')
            wait_until(lambda: count_lines(output) == 2)
        finally:
            process.kill()
