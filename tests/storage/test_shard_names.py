from fnmatch import filter as matching

from hypothesis import example, given, settings
from hypothesis import strategies as st

from sofake.storage.shard_names import ShardName, shard_patterns


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 30) | st.integers(0, 120_000), min_size=1))
@example(set(range(3000)))
@example({0, 99_999, 100_000})
def test_a_few_patterns_match_the_shards_in_order_and_no_later_one(numbers):
    files = [f"{ShardName('train', number)}.parquet" for number in sorted(numbers)]
    later = [f"{ShardName('train', max(numbers) + step)}.parquet" for step in (1, 9, 10, 100, 1000, 10_000)]
    matches = [matching(files + later, pattern) for pattern in shard_patterns(files)]
    assert [file for match in matches for file in match] == files
    assert all(matches)
    assert len(matches) <= 13
