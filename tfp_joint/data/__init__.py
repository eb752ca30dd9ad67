"""From files and frames to a checked cohort."""

from tfp_joint.data.cohort import Cohort, prepare_cohort

__all__ = ["Cohort", "prepare_cohort"]
