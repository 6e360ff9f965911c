"""Every kind of Bayesian estimator. The fixture `data` is a table that they all fit."""

import mptbayes as mpt

MODEL = mpt.builtin_model("pair_clustering")

OWN = mpt.Priors(
    mu={"c": mpt.Normal(0.5, 2)}, sigma={"r": mpt.HalfStudentT(3, 0.5)}, rho=mpt.LKJ(2)
)

FORMULAS = ["c ~ age + trial", "u + r ~ trial + (1 | item)"]

PLAIN = {
    "trait": mpt.LatentTrait(MODEL),
    "own priors": mpt.LatentTrait(MODEL, priors=OWN),
    "uncorrelated": mpt.LatentTrait(MODEL, correlated=False, priors="treebugs"),
    "predictors": mpt.LatentTrait(MODEL, formulas=FORMULAS, common="u"),
    "beta": mpt.BetaMPT(MODEL, priors=mpt.Priors(mean={"c": mpt.Beta(2, 3)}), common="r"),
    "truncated beta": mpt.BetaMPT(MODEL, priors="treebugs"),
    "prior on a common one": mpt.BetaMPT(MODEL, priors=mpt.Priors(mean=mpt.Beta(4, 2)), common="r"),
    "order": mpt.NonHierarchical(
        MODEL.restrict("c < r < 0.9", "u > c"),
        pooling="none",
        priors=mpt.Priors(theta=mpt.Beta(2, 3)),
    ),
    "no pooling": mpt.NonHierarchical(
        MODEL, pooling="none", priors=mpt.Priors(theta=mpt.Beta(2, 0.5))
    ),
}

OTHERS = {
    "treebugs": mpt.LatentTrait(MODEL, priors="treebugs", formulas=FORMULAS),
    "shared": mpt.LatentTrait(
        MODEL, group="group", equal_across_groups=["c", "u"], common="u", formulas="c ~ (1 | item)"
    ),
    "shared beta": mpt.BetaMPT(MODEL, group="group", equal_across_groups="c"),
    "shared pooled": mpt.NonHierarchical(
        MODEL, group="group", equal_across_groups="c", errors="multinomial"
    ),
    "slope without a mean": mpt.LatentTrait(MODEL, formulas="c ~ (1 + dose | participant)"),
}
