# Gaps with a gamma distribution, fitted as Weibull and as what they are.
spec: ../paper/simulation.yaml
replicates: 50
scenarios:
  gamma:
    visits.hazard: gamma
    simulation.parameters.visits_shape: 3
    simulation.parameters.visits_log_rate: null
    simulation.parameters.visits_log_rate_at_mean: 2.2
models:
  weibull:
  gamma: {visits.hazard: gamma}
