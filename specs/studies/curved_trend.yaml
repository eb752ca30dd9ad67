# A curved trend and no association. With a straight trend the fit finds a false one, and should warn of it.
spec: ../paper/simulation.yaml
replicates: 50
scenarios:
  curved:
    longitudinal.covariates: [age, gender, I(age^2)]
    simulation.parameters.longitudinal[I(age ** 2)]: -0.05
    simulation.parameters.association: 0
models:
  straight:
  quadratic: {longitudinal.covariates: [age, gender, I(age^2)]}
