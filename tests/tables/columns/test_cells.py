"""Tests for the parsing of single cells."""

from hypothesis import given
from hypothesis import strategies as st

from bp_torch.tables.columns.cells import parse_number


@given(st.decimals(-(10**9), 10**9, places=2))
def test_parse_number_supports_both_decimal_marks(number):
    point_text = f"{number:,}"
    comma_text = point_text.translate(str.maketrans(".,", ",."))
    assert parse_number(point_text).point_value == float(number)
    assert parse_number(comma_text).comma_value == float(number)
