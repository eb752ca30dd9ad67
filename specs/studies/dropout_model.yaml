# Patients drop out sooner when their true value is low. It is measured with error, about once a year.
data: {subject: id, time: time}
longitudinal:
  outcome: y
  covariates: [time, treated, "time:treated"]
  random_effects: {slopes: [time]}
terminal:
  time: end
  event: dropped_out
  association: current_value
simulation:
  subjects: 300
  follow_up: 6
  gap: {distribution: Uniform, low: 0.75, high: 1.75}
  covariates:
    treated: {distribution: Bernoulli, probs: 0.5}
  parameters:
    longitudinal[Intercept]: 80
    longitudinal[time]: -3
    longitudinal[treated]: 0
    longitudinal[time:treated]: 1
    random_sd[Intercept]: 5
    random_sd[time]: 2.5
    random_corr[Intercept, time]: 0
    residual_sd: 5
    terminal_association: -0.15
    terminal_log_rate: 8.5
    terminal_shape: 1
sampler: {chains: 2, warmup: 150}
