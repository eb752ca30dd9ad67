data:
  subject: id
  time: time
  follow_up_end: end
  time_unit: years
  excluded_visits: measured
  missing: error
  min_gap: 0.0
  reference: {}
longitudinal:
  outcome: y
  covariates:
  - age
  - sex
  random_effects:
    intercept: true
    slopes:
    - age
    process: exponential
  residual: normal
visits:
  covariates:
  - age
  hazard:
    type: weibull
    effects: proportional
    time_varying: []
    changes_at: 1
association:
- type: hazard_ratio
  exclude: []
  by: []
priors: {}
sampler:
  chains: 2
  warmup: 250
  draws: 50
  seed: 1
  target_accept: 0.97
  max_tree_depth: 10
  quadrature: fast

# The priors that this gave:
#   longitudinal[Intercept]: Normal(loc=73.72, scale=17.79), at mean covariates (default)
#   longitudinal[age]: Normal(loc=0, scale=2.488) (default)
#   longitudinal[sex[T.male]]: Normal(loc=0, scale=20.39) (default)
#   random_sd[Intercept]: HalfNormal(scale=8.896), at mean covariates (default)
#   random_sd[age]: HalfNormal(scale=2.172) (default)
#   random_corr[Intercept, age]: LKJ(concentration=1), at mean covariates (default)
#   process_sd: HalfNormal(scale=8.896) (default)
#   process_length_scale: LogNormal(loc=0.07324, scale=1) (default)
#   residual_sd: HalfNormal(scale=8.896) (default)
#   visits[age]: Normal(loc=0, scale=0.4883) (default)
#   visits_shape: LogNormal(loc=0, scale=1) (default)
#   visits_log_rate: Normal(loc=0, scale=5), for visits_log_rate − 0.5978·visits_shape, at mean covariates (default)
#   frailty_sd: HalfNormal(scale=1.5) (default)
#   association_at_mean: Normal(loc=0, scale=8.896) (default)
