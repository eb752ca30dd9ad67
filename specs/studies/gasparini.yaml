# The six Weibull scenarios of Gasparini et al. (2020): visit rates of 0.1, 0.3 and 1, with and without association.
spec: gasparini_model.yaml
replicates: 50
scenarios:
  rate_0.1_gamma_0: {simulation.parameters.visits_log_rate: -2.302585, simulation.parameters.association: 0}
  rate_0.3_gamma_0: {simulation.parameters.visits_log_rate: -1.203973, simulation.parameters.association: 0}
  rate_1_gamma_0: {simulation.parameters.visits_log_rate: 0, simulation.parameters.association: 0}
  rate_0.1_gamma_1.5: {simulation.parameters.visits_log_rate: -2.302585, simulation.parameters.association: 1.5}
  rate_0.3_gamma_1.5: {simulation.parameters.visits_log_rate: -1.203973, simulation.parameters.association: 1.5}
  rate_1_gamma_1.5: {simulation.parameters.visits_log_rate: 0, simulation.parameters.association: 1.5}
models:
  joint:
  outcome_only: {visits: null}
