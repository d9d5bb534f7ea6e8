"""The readers of logs, against regular expressions, the json module and real servers."""

import gc
import gzip
import json
import random
import re
import socket
import weakref
from pathlib import Path

import polars as pl
import pytest

from stream_bayes.api import run
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extractor
from stream_bayes.inputs.logs import combined, logfmt
from stream_bayes.inputs.logs.combined import FIELDS
from stream_bayes.inputs.spans import scanner
from tests.inputs.reading import cut, decode_in_pieces, roles
from tests.live.servers import Server, program, wait_until
from tests.live.taps import Tap
from tests.support import cli

TIME = "17/May/2015:10:05:03 +0000"
STAMP = "2025-04-01T09:00:00.123456789Z"


@pytest.fixture(params=["interpreted", "compiled"])
def either_mode(request, monkeypatch):
    rows = 10**9 if request.param == "interpreted" else 0
    for module, loop in ((combined, combined._scan_request), (logfmt, logfmt._scan_pairs)):
        monkeypatch.setattr(module, "_KERNEL", scanner(loop, rows))


def read(text, columns, **settings):
    """The rows and the reasons by line, which must not depend on how the bytes arrive."""
    data = text if isinstance(text, bytes) else text.encode()
    rows, refusals = decode_in_pieces([data], columns, **settings)
    pieces = cut(data, random.Random(1), max(len(data) // 12, 30))
    assert decode_in_pieces(pieces, columns, **settings) == (rows, refusals)
    return [row[1:-1] for row in rows], {line: reason for line, reason, _ in refusals}


def access(request="GET / HTTP/1.1", rest='200 5 "-" "curl"', start="192.0.2.1 - -"):
    return f'{start} [{TIME}] "{request}" {rest}\n'


def config(model=None, **source):
    model = {"type": "beta_binomial", "value": "status >= 400", **(model or {})}
    return {"sources": {"web": {"type": "file", **source}}, "model": model, "sinks": []}


def test_what_servers_write(either_mode):
    lines = {
        access("POST /a/7?x=1 HTTP/2.0", '503 0 "http://r/" "A B"', "2001:db8::1 - ann"): (
            ("2001:db8::1", "POST", "/a/7?x=1", "/a/:id", "503", "0", "http://r/", "A B")
        ),
        access(rest="304 -"): ("192.0.2.1", "GET", "/", "/", "304", None, None, None),
        access(rest="200 5 0.003\r"): ("192.0.2.1", "GET", "/", "/", "200", "5", None, None),
        access(rest='200 5 "" "x" "10.0.0.1" rt=0.1', start="example.com:443 ::1 - -"): (
            ("::1", "GET", "/", "/", "200", "5", None, "x")
        ),
        access(r"GET /caf\xC3\xA9 b HTTP/1.1", r'404 1 "\x22" "a \" 500 \\"', 'h - ""'): (
            ("h", "GET", "/café b", "/café b", "404", "1", '"', 'a " 500 \\')
        ),
        access("GET /old", "200 1", "h id -"): ("h", "GET", "/old", "/old", "200", "1", None, None),
        access(start="h - a [1] b"): ("h", "GET", "/", "/", "200", "5", None, "curl"),
    }
    for garbage in ("", "-", r"\x16\x03\x01 \x02", "SSH-2.0-Go", r"t3 12.1.2\n", "GET", "A B"):
        lines[access(garbage, "400 0")] = ("192.0.2.1", None, None, None, "400", "0", None, None)
    rows, refused = read("\n".join(lines), FIELDS, format="combined")
    assert (rows, refused) == ([(row[0], TIME, *row[1:]) for row in lines.values()], {})


def test_routes_agree_with_a_regular_expression(either_mode):
    rng, uuid = random.Random(0), "123e4567-e89b-12d3-A456-426614174000"
    parts = ["", "7", "007", "v2", "cafe", "a" * 15, "0f" * 8, "g" * 32, uuid, uuid[1:], "1.2", "é"]
    paths = [
        "/" + "/".join(rng.choices(parts, k=rng.randint(1, 4))) + rng.choice(["", "?a=/1", "#2"])
        for _ in range(300)
    ]
    an_id = r"(?i)(?<=/)(\d+|[\da-f]{16,}|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})(?=/|$)"
    text = "".join(access(f"GET {path} HTTP/1.1") for path in paths)
    expected = [(re.sub(an_id, ":id", re.split("[?#]", path)[0]),) for path in paths]
    assert read(text, ["route"], format="combined") == (expected, {})


def test_damaged_lines_are_refused_and_harm_no_other(either_mode):
    whole = access("GET /a HTTP/1.1", '200 51 "http://r/" "curl"')
    refused = [whole[:end] + "\n" for end in (9, 20, 50, 60, 61, 65, 72, len(whole) - 2)]
    refused += [whole[:-4] + whole, '"' * 999 + "\n", '{"status": 200}\n', access(rest="2x0 5")]
    rows, reasons = read(whole + whole.join(refused) + whole, ["status"], format="combined")
    assert rows == [("200",)] * (len(refused) + 1)
    assert [reason == "is cut short" for reason in reasons.values()] == [0, 0, *[1] * 6, *[0] * 4]
    latin = access("GET /é HTTP/1.1").encode("cp1252") + whole.encode()
    rows, reasons = read(latin, ["path"], format="combined")
    assert rows == [("/a",)]
    assert "`encoding`" in reasons[1]
    assert read(latin, ["path"], format="combined", encoding="cp1252")[0] == [("/é",), ("/a",)]


@pytest.mark.parametrize("kind", ["combined", "logfmt"])
def test_each_mangled_line_is_one_row_or_one_refusal(kind, either_mode):
    rng, whole = random.Random(2), access() if kind == "combined" else 'path="/a b" status=200 k\n'
    lines = []
    for _ in range(300):
        line = list(whole[:-1].encode())
        for _ in range(rng.randint(1, 4)):
            line[rng.randrange(len(line))] = rng.choice(b'"\\ []-=\x1f\r\0\xff')
        lines.append(bytes(line[: rng.randint(3, 2 * len(line))]) + b" x\n")
    columns = FIELDS if kind == "combined" else ["path", "status"]
    rows, refused = read(whole.encode() + b"".join(lines), columns, format=kind)
    assert len(rows) + len(refused) == 301
    assert len(rows) > 20 < len(refused)


def test_logfmt(either_mode):
    text = r"""at=info Status=200 msg="a \"b\" status=500\n\u00e9" ok
2025-01-01T00:00:00Z app[web.1]: status=404 msg=/a?b=c\n status ok=false
status= msg=""

starting the server
status=1 msg="no end
{"status": 200}
status=1	status=2 msg=é
"""
    rows, refused = read(text, ["status", "msg", "ok"], format="logfmt")
    assert rows == [
        ("200", 'a "b" status=500\né', "true"),
        ("404", r"/a?b=c\n", "false"),
        (None, None, None),
        ("2", "é", None),
    ]
    assert list(refused) == [5, 6, 7]


def test_a_terminal_s_colours_are_no_part_of_a_key():
    assert read("\x1b[2mms=\x1b[0m12\n", ["ms"], format="logfmt") == ([("12",)], {})


def test_logfmt_reads_what_json_quoted(either_mode):
    rng = random.Random(3)
    cells = ["x" + "".join(rng.choices('ab "\\=\t\né😀/', k=8)) for _ in range(200)]
    text = "".join(f"a={json.dumps(cell)} b={n}\n" for n, cell in enumerate(cells))
    rows, _ = read(text, ["b", "a"], format="logfmt")
    assert rows == [(str(n), cell) for n, cell in enumerate(cells)]


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?P<level>[A-Z]+) (?:\[(?P<job>[^][]+)\] )?took (?P<ms>\d{,3})ms\Z",
        r"(?x) (?P<level>\w+) \s (\[(?P<job>.*?)\]\s)? took\s (?P<ms>\d+) ms$  # a remark",
    ],
)
def test_a_pattern_reads_as_python_does_in_any_spelling(pattern):
    lines = ["INFO [é 1] took 12ms", "WARN took 7ms", "at Main.java:7", "", "INFO took 1ms later"]
    matches = [re.search(pattern, line) for line in lines]
    expected = [match.group("ms", "job") for match in matches if match]
    for spelt in (r"(?P<\1>", r"(?<\1>", r"(?'\1'"):
        own = re.sub(r"\(\?P<(\w+)>", spelt, pattern)
        rows, refused = read("\r\n".join(lines), ["ms", "job"], pattern=own)
        assert (rows, list(refused)) == (expected, [3, 5])


def test_a_pattern_cannot_take_exponential_time():
    assert list(read("a" * 5000 + "b\n", ["x"], pattern="^(?P<x>(a+)+)$")[1]) == [1]


@pytest.mark.parametrize(
    ("source", "error", "expected"),
    [
        ({"pattern": r"\d+"}, ConfigError, "needs a named group"),
        ({"pattern": r"(?P<status>\d+)(?=x)"}, ConfigError, "look-around"),
        ({"pattern": "(?P<a>.)", "format": "csv"}, ConfigError, "either `format` or `pattern`"),
        ({"pattern": "(?P<stauts>.)"}, InputError, "Did you mean 'stauts'"),
        ({"format": "logfmt"}, InputError, "No record .* Did you mean 'stauts'"),
        ({}, InputError, "needs `format: logfmt`"),
        ({"format": "combined"}, InputError, "line 1: is not in the combined"),
        ({"envelope": "cri"}, InputError, "line 1: is not a CRI record"),
    ],
)
def test_a_wrong_setting_is_named(source, error, expected):
    Path("a.log").write_text("stauts=200\n")
    with pytest.raises(error, match=expected):
        run(config(path="a.log", **source))


def record(kind, text, stream="stdout", ends=True):
    if kind == "cri":
        return b"%b %b %b %b\n" % (STAMP.encode(), stream.encode(), b"F" if ends else b"P", text)
    fields = {"log": text.decode() + "\n" * ends, "stream": stream, "time": STAMP}
    return json.dumps(fields).encode() + b"\n"


INNER = {
    "jsonl": lambda n: json.dumps({"bytes": n, "path": f"/é{n}"}, ensure_ascii=False),
    "logfmt": lambda n: f"bytes={n} path=/é{n}",
    "combined": lambda n: access(f"GET /é{n} HTTP/1.1", f"200 {n}")[:-1],
}


@pytest.mark.parametrize("kind", ["docker", "cri"])
@pytest.mark.parametrize("inner", INNER)
def test_split_lines_of_two_streams_are_joined(kind, inner):
    rng, waiting, data, expected = random.Random(4), {"stdout": [], "stderr": []}, b"", []
    for number in range(60):
        stream, line = rng.choice(list(waiting)), INNER[inner](number)
        pieces = cut(line.encode() if kind == "cri" else line, rng, 25)  # CRI may split a letter
        pieces = [piece if kind == "cri" else piece.encode() for piece in pieces]
        waiting[stream] += [(piece, None) for piece in pieces[:-1]] + [(pieces[-1], number)]
    while streams := [stream for stream in waiting if waiting[stream]]:
        piece, number = waiting[stream := rng.choice(streams)].pop(0)
        data += record(kind, piece, stream, number is not None)
        when = TIME if inner == "combined" else STAMP
        expected += [(str(number), f"/é{number}", stream, when)] * (number is not None)
    end = data.count(b"\n")
    data += b"no record\n" + record(kind, b"byt", ends=False)
    settings = {"envelope": kind, "format": None if inner == "jsonl" else inner}
    rows, refused = read(data, ["bytes", "path", "stream", "time"], **settings)
    assert (rows, list(refused)) == (expected, [end + 1, end + 2])


def test_a_table_and_a_pattern_in_an_envelope():
    lines = [b"x,note", b'1,"a', b'b"', b"2,c"]
    data = b"".join(record("docker", line) for line in lines)
    assert read(data, ["x", "note"], envelope="docker") == ([("1", "a\nb"), ("2", "c")], {})
    rows, _ = read(data, ["x", "time"], envelope="docker", pattern=r"^(?<x>\d)")
    assert rows == [("1", STAMP), ("2", STAMP)]


@pytest.mark.parametrize("kind", ["docker", "cri"])
def test_a_split_line_outlasts_a_restart_and_a_rotation(kind):
    log = Path("0.log")
    log.write_bytes(record(kind, b"id=1") + record(kind, b"id=2", ends=False))
    source = Tap(type="file", path=log, follow=True, envelope=kind, format="logfmt")
    assert source.take(1) + source.settle() == [1]
    source.stop()
    with log.open("ab") as file:
        file.write(record(kind, b"3", ends=False))
    log.rename("0.log.1")
    log.write_bytes(record(kind, b"id=9", "stderr") + record(kind, b"4") + record(kind, b"id=5"))
    assert source.take(3) + source.settle() == [9, 234, 5]
    source.stop()
    assert not source.malformed


def test_a_replay_leaves_split_lines_for_its_next_run():
    halves = [record("cri", b"status=5", stream, False) for stream in ("stdout", "stderr")]
    Path("a.log").write_bytes(record("cri", b"status=200") + b"".join(halves))
    settings = config(path="a.log", envelope="cri", format="logfmt") | {"checkpoint": "state"}
    assert run(settings).counts["web"].read == 1
    with Path("a.log").open("ab") as file:
        file.write(record("cri", b"00") + record("cri", b"03", "stderr"))
    assert run(settings).final()["mean"].item() == pytest.approx(3 / 5)


def test_only_a_line_cut_short_is_skipped_unasked():
    text = access() + access()[:-3] + "\n" + access()
    Path("a.log").write_text(text)
    result = run(config(path="a.log", format="combined"))
    assert (result.counts["web"].used, json.loads(result.rejects.read_text())["line"]) == (2, 2)
    with pytest.raises(InputError, match="line 2: is cut short"):
        run(config(path="a.log", format="combined", on_error="stop"))
    options = ["--format", "common", "--model", "normal_gamma", "--value", "kb"]
    done = cli("fit", "-", *options, "--derive", "kb = bytes / 1024", input=text + "noise\n")
    assert "line 4: is not in the combined" in done.stderr


def test_the_known_answers_of_a_real_log(shared_data):
    path = shared_data / "monitoring" / "access.log.gz"
    result = run(config(path=path, format="combined"))
    assert result.final().select("n", "mean").row(0) == (9999, pytest.approx(221 / 10001))
    assert json.loads(result.rejects.read_text())["line"] == 8899
    rows, _ = decode_in_pieces([gzip.decompress(path.read_bytes())], ["bytes"], format="combined")
    sizes = pl.Series([row[1] for row in rows]).cast(pl.Int64).drop_nulls()
    assert (len(sizes), sizes.median()) == (9330, 12292)


def test_a_batch_is_freed_without_a_collection():
    batch = Batch(pl.DataFrame({"x": ["500"]}), "a.log")
    gone = weakref.ref(batch)
    gc.disable()
    try:
        Extractor(roles("x >= 500")).extract(batch)
        del batch
        assert gone() is None
    finally:
        gc.enable()


class Nginx(Server):
    def command(self):
        folder = self.folder
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {folder}/pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path {folder}/temp;" for kind in kinds)}
                log_format twin escape=json '{{"client": "$remote_addr", "time": "$time_local",'
                    '"path": "$request_uri", "status": "$status", "bytes": "$body_bytes_sent",'
                    '"referrer": "$http_referer", "agent": "$http_user_agent"}}';
                access_log {folder}/access.log combined; access_log {folder}/twin.log twin;
                server {{ listen 127.0.0.1:{self.port}; return 200 ok; }}
            }}"""
        )
        return [program("nginx"), "-e", folder / "error.log", "-c", folder / "nginx.conf"]


def test_nginx_says_the_same_in_json(tmp_path):
    headers = 'User-Agent: é "x" \\\r\nReferer: " 500 1\r\nAuthorization: Basic YSBbYl0gIjpj'
    requests = [
        b"GET /users/12?q=1 HTTP/1.0\r\n\r\n",
        f'GET /café"\\ HTTP/1.0\r\n{headers}\r\n\r\n'.encode(),
        b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03\r\n\r\n",
        b"HEAD / HTTP/1.0\r\n\r\n",
    ]
    with Nginx(tmp_path / "nginx") as server:
        for request in requests:
            with socket.create_connection(("127.0.0.1", server.port)) as link:
                link.sendall(request)
                link.recv(4096)
        twin = server.folder / "twin.log"
        wait_until(lambda: twin.read_bytes().count(b"\n") == len(requests))
    expected = [json.loads(line) for line in twin.read_bytes().splitlines()]
    text = (server.folder / "access.log").read_bytes()
    rows = [tuple(cell or None for cell in row.values()) for row in expected]
    assert read(text, list(expected[0]), format="combined") == (rows, {})
