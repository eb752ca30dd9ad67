# The paper's simulation study: 4 scenarios × 50 replicates × 9 models.
spec: simulation.yaml
replicates: 50
models: grid
scenarios:
  dense_dependent:
  sparse_dependent: {simulation.parameters.visits_log_rate: 0}
  dense_independent: {simulation.parameters.association: 0}
  sparse_independent: {simulation.parameters.visits_log_rate: 0, simulation.parameters.association: 0}
