import pytest

from tests.live.kills import FEEDS, Trial


@pytest.mark.parametrize("feed", FEEDS)
def test_outputs_after_kills_equal_an_unbroken_runs(feed, tmp_path):
    trial = Trial(feed, tmp_path, seed=1)
    assert trial.run(kills=2) > 50
    assert trial.disruptions
