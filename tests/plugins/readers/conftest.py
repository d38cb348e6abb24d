import os
from pathlib import Path

import pytest


@pytest.fixture
def formats_directory():
    if "OCTSEG_TEST_DATA" not in os.environ:
        pytest.skip("OCTSEG_TEST_DATA is not set to the directory of the sample files")
    return Path(os.environ["OCTSEG_TEST_DATA"], "formats")
