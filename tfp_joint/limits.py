"""Sizes past which input is refused. All are far above real use."""

SPEC_BYTES = 1_000_000
SPEC_NODES = 20_000  # keys and values, with YAML aliases expanded
SPEC_DEPTH = 20
TERM_CHARACTERS = 1_000
TERM_DEPTH = 30
FILE_BYTES = 4_000_000_000
ROWS = 20_000_000
TABLE_CELLS = 500_000_000  # of a text file
DESIGN_COLUMNS = 300  # in one submodel
DESIGN_CELLS = 300_000_000  # rows × columns, in one submodel
RANDOM_EFFECTS = 8
RANDOM_EFFECTS_AT_ENTRY = 4  # with delayed entry and a link to the current value
ASSOCIATIONS = 6
CAUSES = 6
GROUPINGS = 3  # in one submodel
GROUP_LEVELS = 1_000
FORECAST_ROWS = 5_000_000
FORECAST_TIMES = 2_000  # of one subject
DENSE_VISITS = 2_500  # rows of one subject, for a process with no state-space form
IMPLICIT_LEVELS = 50  # of a text column that is not wrapped in C()
CHAINS = 64
DRAWS = 100_000  # for each chain, and the same for warm-up
SIMULATED_SUBJECTS = 1_000_000
SIMULATED_VISITS = 10_000  # of one subject
STUDY_FITS = 1_000_000
HAZARD_NODES = 50_000_000  # times, over all subjects, at which a terminal hazard is evaluated
