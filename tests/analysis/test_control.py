import logging

import polars as pl
import pytest

from scripts.simulation import replay
from tests.support import cli

MODEL = {"type": "beta_binomial", "value": "x", "trials": 1000, "by": ["arm"]}


def compared(arms, values, model=MODEL):
    frame = pl.DataFrame({"arm": arms, "x": values})
    return replay(frame, model, ["prob_best", "lift", "winner"], "final", compare=True)


@pytest.mark.parametrize(
    ("other", "control"),
    [
        ("new", "old"),
        ("new_page", "old_page"),
        ("B", "a"),
        ("aspirin", "Placebo"),
        ("after", "before"),
        ("baseline", "control"),
        ("a control", "control"),
        ("golden", "blue"),
    ],
)
def test_the_control_is_chosen_by_its_name_and_printed(other, control, caplog):
    caplog.set_level(logging.INFO)
    rows = compared([other, control], [199, 99])
    assert rows["lift"].to_list() == pytest.approx([1.0, None])
    assert f"The control is '{control}'." in caplog.messages


def test_counts_choose_the_control_as_a_file_does(tmp_path):
    done = cli("compare", "new=199/1000", "old=99/1000", "--output", "-", cwd=tmp_path)
    assert pl.read_csv(done.stdout.encode())["lift"].to_list() == pytest.approx([1.0, None])
    assert "The control is 'old'." in done.stderr


def test_a_blank_arm_is_no_arm(caplog):
    rows = compared([None, "A", "B", " "], [900, 99, 199, 900])
    assert rows["lift"].to_list() == pytest.approx([None, None, 1.0])
    assert rows["winner"].to_list() == [False, False, True]
    assert "left out" in caplog.text


def test_an_arm_of_equal_values_is_explained(caplog):
    compared([*"aaabbb"], [1, 2, 4, 5, 5, 5], {"type": "normal_gamma", "value": "x", "by": ["arm"]})
    assert "'b' cannot be compared: its values are all equal" in caplog.text
    assert "'a' cannot" not in caplog.text
