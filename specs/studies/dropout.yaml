# What ignoring informative dropout does to the rate of decline, and whether a terminal model cures it.
spec: dropout_model.yaml
replicates: 50
scenarios:
  informative:
models:
  ignored: {terminal: null}
  modelled:
