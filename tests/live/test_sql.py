"""The `sql` sink against SQLite and a real PostgreSQL, judged by what a file sink writes."""

import contextlib
import datetime
import json
import logging
import random
import sqlite3
import subprocess
import threading
from pathlib import Path
from urllib.parse import quote

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import api, run
from stream_bayes.brokers.sql import Database
from stream_bayes.errors import ConfigError, InputError, OutputError
from tests.live.servers import Postgres, wait_until
from tests.live.taps import running
from tests.pipeline.making import answers, append, as_file, config, read
from tests.support import COMMAND

MODELS = {
    "level": {"type": "normal_gamma", "value": "x", "by": ["key"]},
    "kinds": {"type": "dirichlet_categorical", "value": "key", "time": "day"},
}


class Client:
    def __init__(self, connect, **settings):
        self._connect, self._settings = connect, settings

    def sink(self, **more):
        return {"type": "sql", **self._settings, **more}

    def run(self, statement):
        with contextlib.closing(self._connect()) as connection:
            found = connection.execute(statement)
            names = [column[0] for column in found.description or ()]
            rows = found.fetchall() if names else []
        return pl.DataFrame(rows, names, orient="row", infer_schema_length=None)

    def rows(self, table="posteriors"):
        return self.run('SELECT * FROM "{}"'.format(table.replace('"', '""')))

    def count(self, table="posteriors"):
        try:
            return len(self.rows(table))
        except Exception as error:
            assert "no such table" in str(error) or "does not exist" in str(error)
            return 0


@pytest.fixture(scope="module")
def server():
    with Postgres() as running_server:
        yield running_server


@pytest.fixture
def postgres(server):
    client = Client(server.connect, url=server.url, password=server.PASSWORD)
    client.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return client


@pytest.fixture
def sqlite():
    return Client(lambda: sqlite3.connect("m.db", 60, isolation_level=None), url="sqlite:///m.db")


@pytest.fixture(params=["sqlite", "postgres"])
def db(request):
    return request.getfixturevalue(request.param)


def beside_csv(db, model=None, both=None, **more):
    settings = config(model, both, **more)
    settings["sinks"].append(db.sink(**both or {}))
    if "models" in more:
        del settings["model"]
    return settings


def followed(settings):
    settings["sources"]["data"]["follow"] = True
    return settings


def assert_as_csv(frame):
    expected = read()
    frame = frame.select(expected.columns).cast(dict(expected.schema))
    assert_frame_equal(frame, expected, check_row_order=False)


@pytest.mark.parametrize("checkpoint", [{}, {"checkpoint": "state"}])
@pytest.mark.parametrize("rows", ["all", "final", "alerts"])
def test_the_table_has_the_rows_of_a_file(db, rows, checkpoint):
    append("in.csv", answers(300))
    alerts = [{"when": "mean", "above": 5}]
    run(beside_csv(db, {"time": "day"}, {"rows": rows}, alerts=alerts, **checkpoint))
    assert len(read()) and db.rows().columns == read().columns
    assert_as_csv(db.rows())


def test_any_name_and_any_key_is_only_text(db):
    by = ["order", 'a "b"; DROP TABLE t', "100%s :x ?1 $1", "Source"]
    keys = ["'); DELETE --", "", 'a,"b"\nc\\.', "é🙂", "NULL", "007", "nul\0here"]
    pl.DataFrame(dict.fromkeys(by, keys) | {"x": range(7)}).write_parquet("in.parquet")
    table, columns = 'my.table "%s" :t', ["n", "prob_above(0.5)"]
    settings = config({"by": by}, sinks=[db.sink(table=table, columns=columns)])
    settings["sources"]["data"]["path"] = "in.parquet"
    run(settings)
    run(settings)
    found = db.rows(table)
    assert [name.removesuffix("_key") for name in found.columns] == ["source", *by, *columns]
    for column in found.get_columns()[1:5]:
        assert column.str.replace("\ufffd", "\0").to_list() == keys
    assert db.count(f"{table}_1") == 7


def test_times_and_numbers_have_their_types(db):
    Path("in.csv").write_text("key,t,x\na,2024-03-01T12:00:00.5+02:00,1\n")
    run(config({"time": "t"}, sinks=[db.sink()]))
    row = db.rows().row(0, named=True)
    assert (type(row["step"]), row["mean"], row["lower"]) == (int, 1.0, -float("inf"))
    moment = datetime.datetime(2024, 3, 1, 10, 0, 0, 500_000, datetime.UTC)
    assert row["t"] == ("2024-03-01 10:00:00.500" if "sqlite" in db.sink()["url"] else moment)


def test_several_models_share_a_table(db):
    append("in.csv", answers(50))
    run(beside_csv(db, models=MODELS))
    assert_as_csv(db.rows())


def test_a_table_that_exists_keeps_its_rows_and_gains_columns(db):
    db.run("CREATE TABLE posteriors (note TEXT DEFAULT 'mine', source TEXT, mean REAL)")
    db.run("INSERT INTO posteriors VALUES ('old', 'data', 1)")
    append("in.csv", answers(20))
    for count in (1, 2):
        models = dict(list(MODELS.items())[:count])
        settings = config(models=models, sinks=[db.sink(earlier_rows="keep")])
        del settings["model"]
        run(settings)
    counts = db.rows().group_by("note", "model").len()
    assert set(counts.rows()) == {("old", None, 1), ("mine", "level", 40), ("mine", "kinds", 20)}


@pytest.mark.parametrize("rows", ["all", "final"])
def test_a_second_replay_moves_only_its_own_rows_aside(db, rows, caplog):
    append("in.csv", answers(20))
    settings = beside_csv(db, both={"rows": rows})
    run(settings)
    db.run("INSERT INTO posteriors (source) VALUES ('another')")
    run(settings)
    assert "moved to posteriors_1" in caplog.text
    assert_as_csv(db.rows("posteriors_1"))
    assert db.count() == len(read()) + 1
    settings["sinks"][1]["earlier_rows"] = "delete"
    run(settings)
    assert (db.count(), db.count("posteriors_2")) == (len(read()) + 1, 0)


@pytest.mark.parametrize("choice", [{"rows": "final"}, {"every": "5d"}])
def test_sources_that_a_column_names_are_not_doubled(sqlite, choice):
    append("in.csv", answers(60))
    settings = beside_csv(sqlite, {"by": [], "time": "day"}, choice)
    settings["sources"]["data"]["source_column"] = "key"
    run(settings)
    run(settings)
    assert set(read()["source"]) == {"k0", "k1", "k2"}
    assert_as_csv(sqlite.rows())


def test_a_replay_that_fails_changes_nothing(db):
    append("in.csv", answers(20))
    run(settings := beside_csv(db))
    append("in.csv", pl.DataFrame({"key": "a", "day": 1, "x": "many"}))
    with pytest.raises(InputError):
        run(settings)
    assert_as_csv(db.rows())


@pytest.mark.parametrize("every", [1, "5d"])
def test_a_replay_that_goes_on_equals_an_unbroken_one(db, every):
    models = {name: model | {"time": "day"} for name, model in MODELS.items()}
    settings, data = beside_csv(db, None, {"every": every}, models=models), answers(200)
    for part in (data[:77], data[:0], data[77:]):
        append("in.csv", part)
        run(settings | {"checkpoint": "state"})
    run(settings | {"sinks": settings["sinks"][:1]})
    assert_as_csv(db.rows())


def test_a_commit_whose_reply_is_lost_is_not_repeated(db, monkeypatch):
    execute, commits = Database.run, []

    def run_and_lose_the_reply(self, statement, *values):
        result = execute(self, statement, *values)
        if statement == "COMMIT" and (commits.append(1) or len(commits) % 2):
            monkeypatch.setattr(self, "may_pass", lambda _: True)
            raise self.errors("the connection was lost")
        return result

    monkeypatch.setattr(Database, "run", run_and_lose_the_reply)
    append("in.csv", answers(30))
    run(beside_csv(db))
    assert_as_csv(db.rows())
    assert db.count("posteriors_1") == 0


def test_rows_come_exactly_once_through_kills_of_the_run_and_the_server(postgres, sqlite, server):
    data, rng = answers(6000, keys=20), random.Random(0)
    append("in.csv", data[:0])
    sinks = [postgres.sink(), sqlite.sink()]
    settings = config(sinks=sinks, checkpoint="state", checkpoint_every="10ms")
    command, enough = [*COMMAND, "run", as_file(followed(settings))], threading.Event()
    parts = data.iter_slices(5)

    def feed():
        while not enough.wait(0.01) and (part := next(parts, None)) is not None:
            append("in.csv", part)

    def grows(before):
        assert process.poll() is None
        return postgres.count() > before or postgres.count() == len(data)

    for crash in (False, True, False):
        enough.clear()
        before, feeder = postgres.count(), threading.Thread(target=feed)
        with subprocess.Popen(command) as process:
            try:
                append("in.csv", next(parts, data[:0]))
                wait_until(lambda: grows(before), 200)  # noqa: B023
                feeder.start()
                enough.wait(0.1 + rng.random() / 5)
                if crash:
                    server.restart()
                    before = postgres.count()
                    wait_until(lambda: grows(before), 200)  # noqa: B023
            finally:
                process.kill()
                enough.set()
        feeder.join()
    append("in.csv", pl.concat([data[:0], *parts]))
    with running(settings):
        wait_until(lambda: min(postgres.count(), sqlite.count()) >= len(data))
    run(config())
    assert_as_csv(postgres.rows())
    assert_as_csv(sqlite.rows())


def test_an_outage_holds_up_no_other_sink(postgres, server):
    append("in.csv", answers(10))
    with running(followed(beside_csv(postgres))):
        wait_until(lambda: postgres.count() == 10)
        server.stop()
        try:
            for total in (20, 30):
                append("in.csv", answers(10))
                wait_until(lambda: len(read()) == total)  # noqa: B023
        finally:
            server.start()
        wait_until(lambda: postgres.count() == 30)
    assert_as_csv(postgres.rows())


def test_a_live_run_refreshes_final_rows_and_outlasts_a_dropped_table(db, monkeypatch):
    monkeypatch.setattr("stream_bayes.sinks.finals._REFRESH_SECONDS", 0)
    append("in.csv", answers(10))
    with running(followed(config(sinks=[db.sink(), db.sink(table="latest", rows="final")]))):
        wait_until(lambda: db.count() == 10 and db.count("latest"))
        db.run("DROP TABLE posteriors")
        append("in.csv", answers(5))
        wait_until(lambda: db.count() == 5 and db.rows("latest")["n"].sum() == 15)


def test_a_live_table_of_alerts_is_there_before_the_first(sqlite):
    append("in.csv", answers(10))
    settings = config({"time": "day"}, sinks=[sqlite.sink(rows="alerts")], alerts=[{"above": 99}])
    with running(followed(settings)):
        wait_until(Path("m.db-wal").exists)
        wait_until(lambda: "posteriors" in sqlite.rows("sqlite_master")["name"].to_list())
    assert "alert" in sqlite.rows().columns


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg2"])
def test_a_password_in_the_url_works_and_is_not_stored(postgres, server, scheme, caplog):
    caplog.set_level(logging.DEBUG, "stream_bayes")
    url = f"{scheme}://bayes:{quote(server.PASSWORD, safe='')}@127.0.0.1:{server.port}/postgres"
    append("in.csv", answers(5))
    run(config(sinks=[{"type": "sql", "url": url}], checkpoint="state"))
    assert postgres.count() == 5
    assert "s3cret" not in caplog.text
    assert b"s3cret" not in Path("state/checkpoint.zip").read_bytes()


@pytest.mark.parametrize(
    ("url", "says"),
    [
        ("postgresql://bayes:s3cret@{}/postgres", "password authentication failed"),
        ("postgresql://bayes:a@s3cret@{}/postgres", "must look like"),
        ("postgresql://bayes:1/s3cret@{}/postgres", "must look like"),
        ("postgresql://bayes:s3cret%zz@{}/postgres", "%25"),
        ("postgresql://{}/postgres?s3cret=1", "unknown option"),
        ("mysql://bayes:s3cret@{}/postgres", "must look like"),
        ("sqlite://m.db", "must look like"),
        ("sqlite:///:memory:", "must look like"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(server, url, says):
    append("in.csv", answers(5))
    with pytest.raises(ConfigError, match=says) as raised:
        run(config(sinks=[{"type": "sql", "url": url.format(f"127.0.0.1:{server.port}")}]))
    assert "s3cret" not in str(raised.value)


def test_a_table_that_refuses_the_rows_is_named(db):
    db.run("CREATE TABLE posteriors (owner TEXT NOT NULL)")
    append("in.csv", answers(5))
    with pytest.raises(OutputError, match=r"cannot write posteriors .*owner"):
        run(config(sinks=[db.sink()]))


def test_a_sqlite_path_starts_at_the_config_and_check_makes_nothing():
    Path("job").mkdir()
    append("job/in.csv", answers(5))
    Path("job/run.yaml").write_text(
        json.dumps(config(sinks=[{"type": "sql", "url": "sqlite:///out/m.db"}]))
    )
    api.check("job/run.yaml")
    assert not Path("job/out").exists()
    run("job/run.yaml")
    assert Client(lambda: sqlite3.connect("job/out/m.db")).count() == 5


def test_a_file_that_is_no_database_is_left_alone():
    append("in.csv", answers(5))
    with pytest.raises(OutputError, match="not a database"):
        run(config(sinks=[{"type": "sql", "url": "sqlite:///in.csv"}]))
    assert read("in.csv").equals(answers(5))
