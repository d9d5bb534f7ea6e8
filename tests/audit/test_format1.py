"""Audits that release b446954 stored. `format1/make.py` wrote them."""

import pickle
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.audit.format1 import make

STORED = Path(make.__file__).parent
FINDINGS = ["mean", "lower", "upper", "bias", "bias_lower", "bias_upper"]
AUDITS = [("means", False), ("means", True), ("rates", True), ("counts", True)]


def stored_audit(family, timed):
    return pickle.loads((STORED / "audits.pickle").read_bytes())[family, timed]


def assert_alike(found, expected, share):
    """Each finding agrees to within this share of the fused interval's width."""
    assert_frame_equal(*(f.select("source", "step", "n", "biased") for f in (found, expected)))
    width = expected["upper"][-1] - expected["lower"][-1]
    assert_frame_equal(found[FINDINGS], expected[FINDINGS], abs_tol=share * width)


@pytest.mark.parametrize(("family", "timed"), AUDITS)
def test_a_pickled_audit_says_what_it_said(family, timed):
    audit = stored_audit(family, timed)
    audit._pending, audit._pending_keys = [], []
    said = pl.read_csv(STORED / "results.csv").filter(family=family, timed=timed)
    assert_alike(audit.results(), said, 1e-9 if timed else 0.03)


@pytest.mark.parametrize(("family", "timed"), AUDITS)
def test_a_pickled_audit_goes_on_like_an_unbroken_one(family, timed):
    resumed, unbroken = stored_audit(family, timed), make.new_audit(family)
    for days in (range(12), range(12, 13)):
        make.feed(unbroken, make.rows(family, days), timed)
    for audit in (resumed, unbroken):
        make.feed(audit, make.rows(family, range(13, 16)), timed)
    assert_alike(resumed.results(), unbroken.results(), 0.15)  # the method has changed a little
    assert resumed.result("skewed", key="north")["biased"]


def test_a_checkpoint_of_a_fixed_truth_goes_on(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    assert_alike(make.fit("checkpoint"), pl.read_csv("final.csv"), 0.03)
    with Path("in.csv").open("a") as file:
        make.rows("means", range(12, 16)).write_csv(file, include_header=False)
    assert_alike(make.fit("checkpoint"), make.fit("fresh"), 0.03)
