import os
from pathlib import Path

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def data_dir():
    """The folder of public data sets. CI must have it; elsewhere tests skip."""
    folder = Path(os.environ.get("EPIATTN_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "bank_marketing").is_dir():
        reason = f"no data sets in {folder}; set EPIATTN_DATA to their folder"
        if os.environ.get("EPIATTN_REQUIRE_DATA"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder
