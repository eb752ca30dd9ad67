data:
  path: encounters.csv
  subjects: patients.csv
  subject: Patient ID
  time: Visit date
  time_origin: Date of birth  # so `Visit date` is age in years
  follow_up_end: Last contact
  where: "`Visit date` >= 6"
  missing: carry_forward
  min_gap: 0.02
  reference: {Sex: Male}
longitudinal:
  outcome: FEV1 (% pred)
  covariates: [Visit date, Sex, Pseudomonas]
  random_effects: {process: exponential}
visits:
  covariates: [Visit date, Sex]
