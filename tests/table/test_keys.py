import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes.rules.keys import to_keys
from stream_bayes.table.keys import KeyIndex

SPELLINGS = st.sampled_from(
    ["a", "a ", " a", "b", "b ", "", " ", "ab", "a long key, past 12 bytes"]
)


@given(st.lists(st.lists(st.tuples(SPELLINGS, SPELLINGS), min_size=1), min_size=1, max_size=5))
def test_ids_are_those_that_a_dict_gives(batches):
    index, expected = KeyIndex(lambda keys: keys.str.strip_chars()), {}
    for batch in batches:
        tidy = [(first.strip(), second.strip()) for first, second in batch]
        ids = index.ids(pl.DataFrame(batch, ["p", "q"], orient="row"))
        assert ids.tolist() == [expected.setdefault(key, len(expected)) for key in tidy]
    assert index.keys.rows() == list(expected)


def test_many_keys_keep_their_ids_as_the_index_grows_and_is_restored():
    numbers = np.random.default_rng(0).integers(0, 150_000, 400_000)
    keys, index = pl.DataFrame({"key": numbers}).cast(pl.String), KeyIndex()
    ids = np.concatenate([index.ids(part) for part in keys.iter_slices(30_000)])
    assert index.keys[ids].equals(keys)
    assert len(index) == len(np.unique(numbers))
    restored = KeyIndex()
    restored.restore(index.keys)
    assert (restored.ids(keys) == ids).all()


def test_ids_stay_as_they_are_when_the_keys_outgrow_the_short_hash():
    numbers = np.random.default_rng(0).integers(200_000, size=120_000)
    padded = pl.Series(np.where(np.arange(len(numbers)) % 2, " ", ""))
    keys, index = (padded + pl.Series(numbers).cast(pl.String)).to_frame("k"), KeyIndex(to_keys)
    ids = np.concatenate([index.ids(part) for part in keys.iter_slices(25_000)])
    first_seen = {number: at for at, number in enumerate(dict.fromkeys(numbers.tolist()))}
    assert ids.tolist() == [first_seen[number] for number in numbers.tolist()]
    assert index.find(keys).tolist() == ids.tolist()
