"""How large an input may be. docs/files.md states the same figures."""

from mptbayes.errors import MPTError

MODEL_BYTES = 2_000_000
PROJECT_BYTES = 20_000_000
DATA_BYTES = 500_000_000
# Each line of an .mdt file and each text in an R file is parsed in Python.
MDT_BYTES = 100_000_000
TEXTS_IN_R_FILE = 5_000_000
BRANCHES = 10_000
FACTORS_IN_BRANCH = 200
PARAMETERS = 500
# Time and memory grow with the third and the second power of their number.
VARYING_PARAMETERS = 120
CORRELATED_IN_MARGINAL_ML = 40
CATEGORIES = 2_000
OUTCOMES = 7
TIMED_PROCESSES = 6
TIMED_TRIALS = 2_000_000
NESTING = 30
EXPONENT = 100
COLUMNS = 20_000
CELLS = 50_000_000
FACTOR_LEVELS = 50
COUNT = 1_000_000_000


def enforce(amount: float, limit: int, what: str, where: str, remedy: str = "") -> None:
    if amount > limit:
        remedy = remedy or "Check that this is the input you meant, or split it."
        raise MPTError(f"{where}: more than {limit:,} {what}, which is the limit. {remedy}")
