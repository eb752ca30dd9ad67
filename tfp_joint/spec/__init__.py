"""The spec: its schema, its YAML form and its terms."""

from tfp_joint.spec.loading import dump_spec, load_spec, parse_spec, spec_schema
from tfp_joint.spec.schema import Data, Sampler, Spec

__all__ = ["Data", "Sampler", "Spec", "dump_spec", "load_spec", "parse_spec", "spec_schema"]
