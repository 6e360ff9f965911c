"""Two binomial trees with so many trials that the theory of normal scores is exact."""

import numpy as np
import pandas as pd
from scipy import special

import mptbayes as mpt

COINS = mpt.parse_model("\n".join(f"t{p} y{p} {p}\nt{p} n{p} (1-{p})" for p in "ab"))
MANY = 200_000


def tossed(probits, trials=MANY, **columns):
    yes = np.round(trials * special.ndtr(probits)).astype(int)
    counts = {"ya": yes[:, 0], "na": trials - yes[:, 0], "yb": yes[:, 1], "nb": trials - yes[:, 1]}
    return pd.DataFrame(counts | columns)
