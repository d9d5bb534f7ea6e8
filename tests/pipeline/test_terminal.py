"""What a person at the command line sees and presses."""

import contextlib
import os
import pty
import signal
import subprocess
import time

from tests.pipeline.making import answers, as_file, config
from tests.support import COMMAND


def test_a_long_replay_shows_progress_and_stops_at_ctrl_c():
    endless = {"s": {"type": "survey", "size": 10**12}}
    path = as_file(config({"value": "answer", "by": []}, sources=endless, sinks=[]))
    screen, terminal = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen([*COMMAND, "run", path], stderr=terminal, env=environment) as process:
        os.close(terminal)
        while b" rows " not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(OSError):  # how a terminal says that the other side has gone
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert b"0%" in shown
    assert b"Stopped before the end" in shown
    assert process.returncode == 130


def test_a_second_sigterm_ends_a_run_whose_reader_is_stuck():
    answers(8000).write_csv("in.csv")
    command = [*COMMAND, "run", as_file(config(sink={"path": "-"}))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for _ in range(2):
            time.sleep(0.3)
            process.terminate()
        assert process.wait(20) == -signal.SIGTERM
