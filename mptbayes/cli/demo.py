"""`mptbayes demo`: the analysis of Arnold et al. (2019), on simulated data."""

from importlib import resources

from mptbayes.cli.options import show


def demo() -> None:
    """Analyse bundled, simulated data of the binding study by Arnold et al. (2019)."""
    import mptbayes as mpt
    from mptbayes.display import results

    model = mpt.builtin_model("binding")
    with resources.as_file(
        resources.files("mptbayes") / "examples" / "binding_simulated.csv"
    ) as path:
        data = mpt.read_data(path, model, participant="participant")
    show(
        "The binding study of Arnold et al. (2019), on SIMULATED data: 83 participants judged two"
        " context features\nseparately and 77 simultaneously. Are the features bound (d), and more"
        " so when judged together?"
    )
    fit = mpt.LatentTrait(model, group="condition").fit(data, seed=1)
    medians = fit.summary().xs("theta_median", level="quantity")[["mean", "lower", "upper"]]
    side_by_side = medians.unstack("group").swaplevel(axis=1)[["separate", "simultaneous"]]
    correlations = fit.correlations()
    show(
        fit.diagnostics().sentence,
        results(side_by_side, ["Population medians, Φ(mu), with 95% BCIs (the paper's Table 3)"]),
        "H2: does binding differ between the conditions, while e1 and e2 do not?",
        fit.difference("separate", "simultaneous").loc[["d", "e1", "e2"]],
        "H3: is binding correlated with memory for single features?",
        correlations[correlations.index.isin(["d:e1", "d:e2"], level="parameter")],
        fit.check_fit(),
        "H1, that d is above 0, cannot be read from a BCI, since no probability's BCI contains 0.\n"
        "It is a comparison of models: see mpt.bayes_factor, or `mptbayes init --example`.",
    )
