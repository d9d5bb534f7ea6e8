import pytest

from stream_bayes.support.status import Status
from stream_bayes.views.terminal import Terminal
from tests.views.support import ERROR_RATE, board_of, config_of, report_to, services


@pytest.mark.parametrize(("height", "rows"), [(40, (12, 12)), (14, (3, 3)), (8, (0, 2))])
def test_models_share_the_window_and_an_open_alert_gets_in_first(
    tmp_path, monkeypatch, height, rows
):
    config = config_of(tmp_path, services(310), [report_to(tmp_path / "report.html")])
    del config["model"]
    models = {"count": {"type": "normal_gamma", "value": "errors", "by": "service"}}
    scenes = board_of(config | {"models": models | {"rate": ERROR_RATE}}).scenes
    monkeypatch.setenv("LINES", str(height))
    monkeypatch.setenv("COLUMNS", "100")
    terminal = Terminal(Status({}), most_rows=40)
    terminal.lay_out(scenes, [None, None])
    lines = [line.plain.split() for line in terminal._table]
    start = lines.index(["rate:"])
    assert (len(lines[2:start]), len(lines[start + 2 :])) == rows
    assert (lines[start + 2][0], lines[start + 2][-2:]) == ("checkout", ["alert", "changed"])
