import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of real public files, which are not part of the project."""
    folder = os.environ.get("TOKENPIPE_TEST_DATA")
    if not folder:
        pytest.skip("TOKENPIPE_TEST_DATA does not name the folder of real files")
    return Path(folder)
