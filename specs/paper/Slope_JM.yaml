# The outcome and the visits jointly, with a random intercept and slope.
data:
  path: cohort.csv
  subject: id
  time: time
  follow_up_end: end
longitudinal:
  outcome: fev1
  covariates: [age, gender]
  random_effects:
    intercept: true
    slopes: [age]
visits:
  covariates: [age, gender]
  hazard: weibull
association: hazard_ratio
