"""A program written against a release finds every name and argument."""

import json

import pytest

from tests.release.make_fixtures import FIXTURES
from tests.release.names import public_names

FILES = sorted(FIXTURES.glob("format_*/names.json"))


def breaks(released, now):
    """Return the names that a call written for `released` could trip over."""

    def positional(arguments):
        return [a for a in arguments if a.startswith("positional")]

    def serves(old, new):
        added = set(new) - set(old)
        return (
            set(old) <= set(new)
            and positional(new)[: len(positional(old))] == positional(old)
            and all("=" in a or a.startswith("var_") for a in added)
        )

    return [
        name
        for name, arguments in released.items()
        if name not in now or not serves(arguments, now[name])
    ]


@pytest.mark.parametrize("file", FILES, ids=lambda p: p.parent.name)
def test_released_names_and_signatures_still_serve(file):
    released = json.loads(file.read_text())
    assert "epiattn_sklearn.EpiAttentionClassifier.fit" in released
    assert breaks(released, public_names()) == []


A, B = "positional_or_keyword a", "positional_or_keyword b=1"


@pytest.mark.parametrize(
    ("now", "is_break"),
    [
        ({"f": [A, B, "keyword_only c=None"], "g": []}, False),
        ({}, True),
        ({"f": [A]}, True),
        ({"f": [A, "positional_or_keyword b=2"]}, True),
        ({"f": [A, "positional_or_keyword c=0", B]}, True),
        ({"f": [A, B, "keyword_only c"]}, True),
    ],
)
def test_only_optional_additions_pass(now, is_break):
    assert bool(breaks({"f": [A, B]}, now)) == is_break
