# The outcome, adjusted for the number of visits in the prior year, with a random intercept and a Gaussian process.
data:
  path: cohort.csv
  subject: id
  time: time
longitudinal:
  outcome: fev1
  covariates: [age, gender, visit_count(1)]
  random_effects:
    intercept: true
    process: exponential
