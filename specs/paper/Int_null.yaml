# The outcome alone, with a random intercept.
data:
  path: cohort.csv
  subject: id
  time: time
longitudinal:
  outcome: fev1
  covariates: [age, gender]
  random_effects:
    intercept: true
