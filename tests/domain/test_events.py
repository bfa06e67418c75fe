"""Patches, and the JSON that they are stored as."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.domain.codec import digest, from_json, to_json
from appliance.domain.events import apply_patch


def test_a_patch_replaces_the_fields_it_lists_and_null_deletes_a_record():
    state = {"runs": {"a": {"status": "queued", "error": {"code": "x"}, "version": 1}, "b": {}}}
    apply_patch(state, {"runs": {"a": {"status": None, "error": {}}, "b": None, "c": None}, "new": {"d": {"x": 1}}})
    assert state == {"runs": {"a": {"status": None, "error": {}, "version": 1}}, "new": {"d": {"x": 1}}}


@given(st.text("a\0é\ud83d\ude00"))
def test_any_text_is_stored_without_nul_or_surrogates_and_keeps_its_other_characters(text):
    stored = to_json({text: text})
    assert b"\0" not in stored.encode()
    [(key, value)] = json.loads(stored).items()
    assert key == value
    assert [c for c in value if c in "a\0é"] == [c for c in text if c in "a\0é"]


@pytest.mark.parametrize("text", ["NaN", "{", "[" * 100_000, b'"\xff"'], ids=["nan", "cut", "deep", "bytes"])
def test_what_is_not_json_raises_value_error(text):
    with pytest.raises(ValueError):  # noqa: PT011
        from_json(text)


def test_a_digest_ignores_the_order_of_keys_but_not_of_items():
    assert digest({"a": [1, 2], "b": 1}) == digest({"b": 1, "a": [1, 2]}) != digest({"a": [2, 1], "b": 1})
