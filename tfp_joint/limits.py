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
ASSOCIATIONS = 6
DENSE_VISITS = 2_500  # rows of one subject, for a process with no state-space form
IMPLICIT_LEVELS = 50  # of a text column that is not wrapped in C()
CHAINS = 64
DRAWS = 100_000  # for each chain, and the same for warm-up
SIMULATED_SUBJECTS = 1_000_000
SIMULATED_VISITS = 10_000  # of one subject
STUDY_FITS = 1_000_000
