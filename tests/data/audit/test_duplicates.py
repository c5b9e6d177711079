from hypothesis import given
from hypothesis import strategies as st

from sofake.data.audit.duplicates import NearDuplicates


@given(st.integers(0, 2**63 - 1), st.lists(st.sets(st.integers(0, 62), max_size=6), max_size=30))
def test_the_index_finds_exactly_the_hashes_within_four_bits(value, changes):
    others = {value ^ sum(1 << bit for bit in bits) for bits in changes}
    seen = NearDuplicates()
    for other in others:
        seen.add(other, str(other))
    assert set(map(int, seen.matches(value))) == {other for other in others if (other ^ value).bit_count() <= 4}


def test_many_copies_cost_no_more_than_two_and_hide_no_split():
    seen = NearDuplicates()
    for number in range(50):
        seen.add(7, f"train {number}", "train")
    seen.add(7, "test 0", "test")
    assert sorted(seen.matches(7)) == ["test 0", "train 0", "train 1"]
