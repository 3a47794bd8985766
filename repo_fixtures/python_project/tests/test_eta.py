import pytest

from eta import describe, seconds_needed


def test_time_is_size_over_rate():
    assert seconds_needed(1000, rate=250) == 4


def test_a_started_second_counts():
    assert seconds_needed(1001, rate=250) == 5


@pytest.mark.parametrize(
    ("size", "rate", "words"),
    [
        (0, 100, "0 Bytes in a moment"),
        (90_000_000, 500_000, "90.0 MB in 3 minutes"),
        (7_200_000_000, 1_000_000, "7.2 GB in 2 hours"),
    ],
)
def test_the_estimate_reads_well(size, rate, words):
    assert describe(size, rate=rate) == words


@pytest.mark.parametrize(("size", "rate", "culprit"), [(-1, 100, "size"), (100, 0, "rate")])
def test_bad_arguments_are_refused(size, rate, culprit):
    with pytest.raises(ValueError, match=culprit):
        seconds_needed(size, rate=rate)
