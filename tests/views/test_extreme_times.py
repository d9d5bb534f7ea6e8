import polars as pl
import pytest
from typer.testing import CliRunner

from stream_bayes import run
from stream_bayes.cli import app
from tests.views.support import config_of

TIMES = {
    "never": (["2024-01-01", "2024-01-02", "9999-12-31T23:59:59-12:00"], None),
    "year 1": (["-62135596801", "-62135510400", "-62135424000"], "epoch_s"),
    "days": (["1", "2", "1e99"], "days"),
    "epoch": (["-1e99", "1e14", "1e99"], "epoch_s"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("times", "time_format"), TIMES.values(), ids=TIMES)
def test_every_view_and_output_copes(tmp_path, capsys, times, time_format):
    paths = {name: str(tmp_path / f"out.{name}") for name in ("svg", "html", "parquet")}
    kinds = zip(("plot", "report", "file"), paths.values(), strict=True)
    sinks = [{"type": "console"}, *({"type": kind, "path": path} for kind, path in kinds)]
    model = {"time": "t", "time_format": time_format}
    table = {"key": list("aaabbc"), "t": times + times[1:] + times[:1], "x": [5, 6, 7] * 2}
    alerts = [{"when": "mean", "above": 1}]
    result = run(config_of(tmp_path, table, sinks, model=model, alerts=alerts))
    assert "6.0" in capsys.readouterr().out
    assert "shape" in str(result.final())
    assert pl.read_parquet(paths["parquet"])["mean"].to_list() == [5, 5.5, 6, 5, 5.5, 7]
    assert "number of observations" in (tmp_path / "out.svg").read_text()
    again = ["plot", paths["parquet"], "--output", str(tmp_path / "again.html")]
    assert CliRunner().invoke(app, again, catch_exceptions=False).exit_code == 0
