# The joint model of Gasparini et al. (2020), Statistica Neerlandica 74(1), 5-23.
data: {subject: id, time: time, follow_up_end: end}
longitudinal:
  outcome: y
  covariates: [treated, time]
visits:
  covariates: [treated]
association: frailty
simulation:
  subjects: 200
  follow_up: {distribution: Uniform, low: 5, high: 10}
  covariates:
    treated: {distribution: Bernoulli, probs: 0.5}
  parameters:
    longitudinal[Intercept]: 0
    longitudinal[treated]: 1
    longitudinal[time]: 0.2
    random_sd[Intercept]: 0.707107
    residual_sd: 1
    visits[treated]: 1
    visits_shape: 1.05
    visits_log_rate: 0
    frailty_sd: 1
    association: 1.5
sampler: {chains: 2, warmup: 150}
