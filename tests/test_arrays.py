from hypothesis import given
from hypothesis import strategies as st

from napari_ihmrf.arrays import chunks


@given(st.integers(0, 300), st.integers(1, 40))
def test_chunks_cover_every_index_once_and_none_is_empty_or_too_long(length, size):
    parts = [range(length)[span] for span in chunks(length, size)]
    assert [index for part in parts for index in part] == list(range(length))
    assert all(0 < len(part) <= size for part in parts)
