import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

KINDS = {
    "pandas": (pd.DataFrame, pd.Series),
    "polars": (pl.DataFrame, pl.Series),
    "arrow": (pa.table, lambda values: pa.chunked_array([values])),
}


@pytest.fixture(params=KINDS)
def kind(request):
    """A library's makers of a frame from a dict of columns, and of a series."""
    return KINDS[request.param]
