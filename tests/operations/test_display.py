import pytest
from hypothesis import given
from hypothesis import strategies as st

from django_distlock._support.display import duration, from_printable, printable
from django_distlock.admin._keys import Choice, key_of, title_of

texts = st.text(st.characters() | st.sampled_from("\\nxuU0'\"\ud800\udc00\u200d"), min_size=1)


@given(texts)
def test_printable_text_is_safe_and_loses_nothing(text):
    shown = printable(text)
    assert shown.replace("\u200c", "").replace("\u200d", "").isprintable()
    assert from_printable(shown) == text


@given(texts.filter(lambda text: len(text) <= 100))
def test_a_key_gives_a_short_name_back(name):
    assert title_of(Choice.parse(str(Choice(key_of(name), 1))).key) == name


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.04, "0.0 s"), (59.9, "59 s"), (61, "1 min 1 s"), (3660, "1 h 1 min"), (90_000, "1 d 1 h")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text
