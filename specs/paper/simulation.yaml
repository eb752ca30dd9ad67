# The paper's simulation, with dense, informative visits. `cohort.csv` is its table for seed 1.
data: {subject: id, time: time, follow_up_end: end}
longitudinal:
  outcome: fev1
  covariates: [age, gender]
  random_effects: {process: exponential}
visits:
  covariates: [age, gender]
simulation:
  subjects: 100
  follow_up: 5
  covariates:
    age: {distribution: Uniform, low: -9.5, high: 4.5, per_time: 1}  # 6 to 20 years at entry, less 15.5
    gender: {distribution: Bernoulli, probs: 0.5}
  parameters:
    longitudinal[Intercept]: 85
    longitudinal[age]: -0.5
    longitudinal[gender]: 1
    random_sd[Intercept]: 1
    process_sd: 2
    process_length_scale: 2
    residual_sd: 1
    visits[age]: 0.1
    visits[gender]: -0.2
    visits_shape: 1.85
    visits_log_rate: 2.302585  # the paper's scale of 0.1
    frailty_sd: 0.5
    association: -2
sampler: {chains: 2, warmup: 150}  # for the studies; sampling goes on until the diagnostics pass
