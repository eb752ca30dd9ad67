# The shipped cohort, with this package's hazard and association.
data: {path: ../../specs/paper/cohort.csv, subject: id, time: time, follow_up_end: end}
longitudinal:
  outcome: fev1
  covariates: [age, gender]
  random_effects: {process: exponential}
visits:
  covariates: [age, gender]
  hazard: weibull_plus_constant
association: {type: saturating, width: 3}
