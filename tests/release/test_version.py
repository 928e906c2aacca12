"""pip upgrades only to a higher version, so each format needs one of its own."""

import json

from packaging.version import Version
from safetensors import safe_open

from epiattn_sklearn import __version__
from epiattn_sklearn._base.migrations import FORMAT_VERSION
from epiattn_sklearn._io.container import KEY
from tests.release.make_fixtures import FIXTURES


def test_a_new_format_has_a_higher_version_than_those_before_it():
    earlier = {}
    for file in FIXTURES.glob("format_*/*.safetensors"):
        with safe_open(file, "numpy") as opened:
            document = json.loads(opened.metadata()[KEY])
        if document["format"] < FORMAT_VERSION:
            earlier[document["format"]] = Version(document["release"])
    assert sorted(earlier) == list(range(1, FORMAT_VERSION))
    assert Version(__version__) > max(earlier.values())
