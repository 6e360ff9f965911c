"""A study that tests run in their own process and in scripts."""

import mptbayes as mpt


def coin_study(replications=100, seed=1, **options):
    coin = mpt.parse_model("t yes p\nt no (1-p)")
    conditions = mpt.Condition.grid(
        coin,
        lambda p: mpt.Population.beta(mean={"p": p}),
        p=[0, 0.3],
        participants=[1, 2],
        items=50,
    )
    return mpt.Study(
        conditions, mpt.MaximumLikelihood(coin), replications=replications, seed=seed, **options
    )
