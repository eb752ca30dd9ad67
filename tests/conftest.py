import os
import tempfile

import pytest

import tfp_joint as tj
from support import PAPER
from tfp_joint import cache
from tfp_joint.workers import tune_for_tensorflow

# Tests share compiled programs with each other, and not with the user.
if cache.VARIABLE not in os.environ:
    os.environ[cache.VARIABLE] = (FOLDER := tempfile.TemporaryDirectory()).name
tune_for_tensorflow()


@pytest.fixture(scope="session")
def example_fit():
    return tj.fit(PAPER / "GP_JM.yaml")
