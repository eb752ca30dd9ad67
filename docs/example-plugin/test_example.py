import pytest
from tfp_joint_example import Saturating, WeibullPlusConstant

from tfp_joint.testing import check_component


@pytest.mark.parametrize("component", [WeibullPlusConstant(), Saturating(width=3)])
def test_it_conforms(component):
    check_component(component)
