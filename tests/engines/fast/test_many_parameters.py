import numpy as np
import pandas as pd

import mptbayes as mpt
from tests.support.monte_carlo import assert_mean


def test_very_many_pooled_parameters_have_their_beta_posteriors():
    yes = np.arange(160) % 21
    model = mpt.parse_model("\n".join(f"t{k} y{k} p{k}\nt{k} n{k} (1-p{k})" for k in range(160)))
    counts = pd.DataFrame([np.column_stack([yes, 20 - yes]).ravel()], columns=model.categories)
    draws = (
        mpt.NonHierarchical(model).fit(counts, seed=1, draws=500).posterior.sampled["theta_mean"]
    )
    for k in range(0, 160, 16):
        own, mean = draws.sel(parameter=f"p{k}"), (yes[k] + 1) / 22
        assert_mean(own, mean)
        assert_mean((own - mean) ** 2, mean * (1 - mean) / 23)
