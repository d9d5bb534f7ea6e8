"""Long runs of plain rows go in by pieces, and must give what they give one by one."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import (
    BetaBinomial,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    compare,
)
from stream_bayes.errors import InputError
from stream_bayes.table import chunks
from stream_bayes.table.slots import Slots

ROWS = 120_000


def echoing(kind, seed):
    """Each value comes up to four times over, and one arm is rare."""
    g = np.random.default_rng(seed)
    draws = {
        BetaBinomial: g.random(ROWS) < 0.2,
        GammaPoisson: g.poisson(3, ROWS),
        GammaExponential: g.exponential(2, ROWS),
        NormalGamma: g.normal(1e6, 1, ROWS),
    }[kind].astype(float)
    draws[g.random(ROWS) < 0.01] = np.nan
    arms, times = g.choice(["a", "b", "c"], ROWS, p=[0.6, 0.399, 0.001]), g.integers(1, 5, ROWS)
    return pl.DataFrame({"arm": arms.repeat(times), "x": draws.repeat(times), "one": 1.0})[:ROWS]


@pytest.mark.parametrize("kind", [BetaBinomial, GammaPoisson, GammaExponential, NormalGamma])
@pytest.mark.parametrize("first", [0, 1, 777, 30_001])
def test_pieces_give_what_rows_give(kind, first, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_ROWS", 40_000)
    frame, folds, fold = echoing(kind, first), [], Slots._fold
    monkeypatch.setattr(Slots, "_fold", lambda *given: folds.append(1) or fold(*given))
    by_row, by_piece = PosteriorTable(kind(), "arm"), PosteriorTable(kind(), "arm")
    by_row.update_many(frame, "x", weight="one")
    assert not folds
    by_piece.update_many(frame[:first], "x")
    by_piece.update_many(frame[first:], "x")
    assert folds
    assert_frame_equal(by_piece.to_frame(), by_row.to_frame(), rel_tol=1e-6, abs_tol=0)
    assert by_row.to_frame()["design_effect"].max() > 2
    # A decision also reads the jumps between neighbours.
    expected = compare(by_row)["b"].anytime_upper
    assert compare(by_piece)["b"].anytime_upper == pytest.approx(expected, rel=1e-6)

    alone, values = kind(), frame.filter(arm="a")["x"]
    alone.update_many(values)
    assert alone.n_missing == values.is_nan().sum()
    assert alone.robust_interval() == pytest.approx(by_row["a"].robust_interval(), rel=1e-9)
    assert alone.mean == pytest.approx(by_row["a"].mean, rel=1e-12)


def test_a_long_column_with_a_late_bad_value_changes_nothing():
    model = BetaBinomial()
    model.update_many(np.ones(10_000))
    before = model.store.dependence.slots.used.copy()
    with pytest.raises(InputError, match="20000"):
        model.update_many(np.r_[np.zeros(20_000), 2.0])
    assert model.params == {"alpha": 10_001, "beta": 1}
    assert np.array_equal(model.store.dependence.slots.used, before)


@pytest.mark.parametrize("aggregate", [None, "sum", "max"])
def test_units_give_the_same_in_chunks(aggregate, monkeypatch):
    user = pl.Series(np.random.default_rng(0).integers(0, 9000, ROWS))
    frame = echoing(NormalGamma, 0).with_columns(user=user.set(user < 50, None), past=user % 7)
    frames = []
    for length in (ROWS, 7000):
        monkeypatch.setattr(chunks, "_CHUNK_ROWS", length)
        table = PosteriorTable(
            NormalGamma(), "arm", unit="user", aggregate=aggregate, covariate="past"
        )
        table.update_many(frame, "x")
        frames.append(table.to_frame().with_columns(lift=compare(table)["b"].lift))
    assert_frame_equal(*frames, check_exact=True)
