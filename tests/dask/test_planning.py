"""Which rows belong together, and who gets them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stagewise.dask.balancing import balance
from stagewise.dask.partitions import spans_of

CUTS = st.lists(st.integers(0, 30), max_size=8).map(sorted)


@given(CUTS, CUTS)
def test_spans_pick_the_rows_of_each_partition(cuts, table_cuts):
    parts, wanted = np.split(np.arange(30), cuts), np.split(np.arange(30), table_cuts)
    spans = spans_of(list(map(len, parts)), "y", list(map(len, wanted)), "X")
    found = [[row for number, rows in own for row in parts[number][rows]] for own in spans]
    assert found == [rows.tolist() for rows in wanted]


def test_partitions_stay_where_the_load_is_about_even():
    assert balance([100, 104, 99, 101], list("abab"), {"a": 1, "b": 1}) == list("abab")


def test_no_more_partitions_move_than_must():
    assert sorted(balance([10] * 6, list("aaaaab"), {"a": 1, "b": 1})) == list("aaabbb")
    assert balance([10] * 6, list("aaaaab"), {"a": 1, "b": 1})[-1] == "b"
    assert balance([10], ["b"], {"a": 1, "b": 1}) == ["b"]


def test_a_worker_gets_rows_in_proportion_to_its_threads():
    assert sorted(balance([10] * 8, list("abababab"), {"a": 1, "b": 3})) == list("aabbbbbb")


def test_a_worker_that_cannot_train_gives_up_all_its_partitions():
    assert balance([10, 10, 10], list("cac"), {"a": 1, "b": 2}) == list("bab")
