import pytest

import tfp_joint as tj
from support import PAPER
from tfp_joint.workers import tune_for_tensorflow

tune_for_tensorflow()


@pytest.fixture(scope="session")
def example_fit():
    return tj.fit(PAPER / "GP_JM.yaml")
