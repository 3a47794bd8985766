"""The SDK's two parsers: durations and stored values."""

import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dynwf import values
from dynwf.durations import to_seconds

pytestmark = pytest.mark.both_stores


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        ("24 hours", 86400),
        ("5 mins", 300),
        ("1h30m", 5400),
        (" 1.5 Days, 2 s", 129602),
        ("250ms", 0.25),
        (timedelta(1), 86400),
        (3, 3),
    ],
)
def test_durations(duration, seconds):
    assert to_seconds(duration) == seconds


@pytest.mark.parametrize("duration", ["", "5", "hours", "1h30", "-1s", "1,5 h", "1e3s", -1, float("inf"), True, None])
def test_what_is_no_duration_is_refused(duration):
    with pytest.raises((ValueError, TypeError), match="duration"):
        to_seconds(duration)


@given(
    st.lists(
        st.tuples(st.integers(0, 999), st.sampled_from([("s", 1), ("min", 60), ("hours", 3600), ("d", 86400)])),
        min_size=1,
    ),
    st.sampled_from(["", " "]),
)
def test_the_terms_of_a_duration_add_up(terms, gap):
    text = gap.join(f"{number}{gap}{unit}" for number, (unit, _) in terms)
    assert to_seconds(text) == sum(number * length for number, (_, length) in terms)


_text = st.text(st.characters(codec="utf-8")) | st.sampled_from(["$dynwf", "value", "bytes"])
_atoms = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | _text
    | st.binary()
    | st.datetimes()
)


@given(st.recursive(_atoms, lambda inner: st.lists(inner) | st.dictionaries(_text, inner)))
def test_a_value_comes_back_as_it_was(value):
    assert values.decode(json.loads(json.dumps(values.encode(value)))) == value
