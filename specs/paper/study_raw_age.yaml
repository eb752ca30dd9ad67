# The paper's study with age not centred, which about halves the gaps and makes the indirect effects far larger.
spec: simulation.yaml
replicates: 50
models: grid
scenarios:
  dense_dependent: &raw {simulation.covariates.age.low: 6, simulation.covariates.age.high: 20}
  sparse_dependent: {<<: *raw, simulation.parameters.visits_log_rate: 0}
  dense_independent: {<<: *raw, simulation.parameters.association: 0}
  sparse_independent: {<<: *raw, simulation.parameters.visits_log_rate: 0, simulation.parameters.association: 0}
