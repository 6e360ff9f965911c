"""The sampler's density is the posterior of `to_pymc()`, in other coordinates."""

import ctypes
import itertools
from dataclasses import dataclass, replace

import numpy as np
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import mptbayes as mpt
from mptbayes.engines.fast.compiled.callbacks import callbacks
from mptbayes.engines.fast.engine import FastEngine
from mptbayes.engines.fast.evidence import fold, log_constant
from mptbayes.engines.fast.records import group_model, join_strata
from mptbayes.engines.fast.target import Workspace
from mptbayes.engines.sampling import Umbrella
from mptbayes.families.levels import GroupDraws, GroupModel
from mptbayes.families.trait import Trait
from mptbayes.kernel.lanes import from_blocks
from mptbayes.priors.distributions import Law
from mptbayes.priors.sources import Fitted, Trace
from tests.support.configurations import FORMULAS, MODEL, OTHERS, PLAIN
from tests.support.monte_carlo import assert_mean, mcse

STUDENT = mpt.Priors(
    mu=mpt.StudentT(3, 0.5, 2), slope=mpt.StudentT(1, 0, 0.7), item_sigma=mpt.HalfStudentT(4, 0.5)
)
ORDERED = MODEL.restrict("c < r < 0.9", "u > c")
SHARING = {"group": "group", "errors": "multinomial", "priors": mpt.Priors(theta=mpt.Beta(2, 3))}
COPIES = MODEL.for_conditions({"trial": [0, 1, 2]}, shared="u")
RANDOM_SLOPE = "c ~ dose + (1 + dose | participant)"
ALL = PLAIN | OTHERS
ALL |= {
    "t priors": mpt.LatentTrait(MODEL, priors=STUDENT, formulas=FORMULAS, common="u"),
    "t on a random slope": mpt.LatentTrait(MODEL, priors=STUDENT, formulas=RANDOM_SLOPE),
    "t dispersion": mpt.BetaMPT(MODEL, priors=mpt.Priors(dispersion=mpt.HalfStudentT(3, 0.4))),
    "untruncated beta": mpt.BetaMPT(MODEL, priors="treebugs_cpp"),
    "one treebugs effect": mpt.LatentTrait(MODEL, priors="treebugs", common=["r", "u"]),
    "treebugs random slope": mpt.LatentTrait(MODEL, priors="treebugs", formulas=RANDOM_SLOPE),
    "shared treebugs": mpt.LatentTrait(
        MODEL, priors="treebugs", group="group", equal_across_groups="r", formulas="c ~ age + dose"
    ),
    "slopes and items apart": mpt.LatentTrait(
        MODEL,
        formulas=["c ~ dose + (dose || participant) + (1 || item)", "r + u ~ dose + (dose | item)"],
    ),
    "two crossed columns": mpt.LatentTrait(MODEL, formulas="c + r ~ (1 | item) + (1 | trial)"),
    "copies": mpt.LatentTrait(COPIES, formulas="u ~ (1 | item)"),
    "copies that groups share": mpt.LatentTrait(
        COPIES, group="group", equal_across_groups=COPIES.parameters[0]
    ),
    "strata": mpt.LatentTrait(MODEL, formulas="c ~ group * dose", factors="group"),
    "strata of copies with items": mpt.LatentTrait(
        COPIES, formulas="u ~ group + (1 | item)", factors="group"
    ),
    "strata in groups": mpt.LatentTrait(
        MODEL,
        group="site",
        formulas="c ~ group + (1 | item)",
        factors="group",
        equal_across_groups="r",
        common="u",
    ),
    "strata with separate items": mpt.LatentTrait(
        MODEL,
        group="site",
        formulas="c ~ group + (1 | item)",
        factors="group",
        correlated=False,
        shared_items=False,
        equal_across_groups="c",
    ),
    "crossed groups with items": mpt.LatentTrait(
        MODEL, group=["group", "site"], formulas="c ~ (1 | item)", common=["r", "u"]
    ),
    "equal variances": mpt.LatentTrait(MODEL, group="group", equal_variances=True),
    "spherical slopes": mpt.LatentTrait(
        MODEL, group="group", formulas="c ~ trial", equal_variances=True
    ),
    "spherical copies": mpt.LatentTrait(COPIES, equal_variances=True),
    "equal treebugs variances": mpt.LatentTrait(
        MODEL, group="group", equal_variances=True, priors="treebugs"
    ),
    "contaminants": mpt.LatentTrait(MODEL, contaminants=True),
    "contaminants with rows": mpt.LatentTrait(
        MODEL,
        contaminants=True,
        formulas=FORMULAS,
        group="group",
        equal_across_groups="contaminants",
    ),
    "formulas in nodes": mpt.LatentTrait(
        MODEL.define("c = phi(d)", "r = k / (1 + k)", real="d", positive="k"), formulas="d ~ age"
    ),
    "ordered trait": mpt.LatentTrait(ORDERED),
    "pooled order": mpt.NonHierarchical(ORDERED, errors="multinomial"),
    "order below a shared one": mpt.NonHierarchical(
        MODEL.restrict("c < r"), equal_across_groups="r", **SHARING
    ),
    "orders beside a shared one": mpt.NonHierarchical(
        MODEL.restrict("c < r < 0.9"), equal_across_groups="u", **SHARING
    ),
    "shared product": mpt.NonHierarchical(
        MODEL.restrict("c = s * r"), equal_across_groups=["s", "r"], **SHARING
    ),
}
every_configuration = pytest.mark.parametrize("estimator", ALL.values(), ids=ALL)
STEP = 1e-5


def somewhere(target, rng):
    """Spreads get either sign."""
    return rng.uniform(0.2, 0.9, target.n_coordinates) * rng.choice([-1, 1], target.n_coordinates)


def neighbours(x):
    return np.vstack([x + STEP * np.eye(len(x)), x - STEP * np.eye(len(x))])


def derivative(values):
    """From a function's values at `neighbours`, by (coordinate, ...)."""
    return np.subtract(*np.split(values, 2)) / (2 * STEP)


@pytest.mark.parametrize("shared_information", [True, False])
@every_configuration
def test_gradient_matches_finite_differences(estimator, random_target, shared_information):
    rng = np.random.default_rng(1)
    _, target = random_target(estimator, rng, shared_information)
    space, x = Workspace(target), somewhere(target, rng)
    expected = derivative(space.log_densities(neighbours(x)))
    np.testing.assert_allclose(space.log_density(x)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["predictors", "copies that groups share", "shared beta", "shared pooled", "strata in groups"],
)
def test_an_umbrella_adds_its_penalty_on_the_locations(name, random_target):
    rng = np.random.default_rng(1)
    analysis, target = random_target(ALL[name], rng)
    weights = rng.normal(size=(2, len(analysis.groups), len(analysis.cells.columns)))
    umbrella, x = Umbrella(weights, rng.normal(size=2)), somewhere(target, rng)
    space, designs = Workspace(replace(target, umbrella=umbrella)), list(analysis.designs.values())
    source = Trace(as_variables(analysis, target, x[None]), (1,))
    locations = analysis.family.draw_locations(source, designs, analysis.shared)[0]
    penalty = ((np.tensordot(weights, locations) - umbrella.centre) ** 2).sum() / 2
    density, gradient = space.log_density(x)
    assert density == pytest.approx(Workspace(target).log_density(x)[0] - penalty, abs=1e-7)
    expected = derivative(space.log_densities(neighbours(x)))
    np.testing.assert_allclose(gradient, expected, rtol=1e-5, atol=1e-5)


def as_variables(analysis, target, points):
    """The PyMC model's free variables by (point, ...), from the records of these as draws."""
    space, output = Workspace(target, draws=len(points)), np.zeros(1)
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * 2, *[ctypes.c_void_p] * 3)
    record_draw = signature(callbacks().record_draw.address)
    exact = [[] for _ in target.groups]
    for x in points:
        record_draw(len(x), 1, x.ctypes.data, output.ctypes.data, space.packed.table.ctypes.data)
        for effects, memory in zip(exact, space.memory.groups, strict=True):
            effects.append([from_blocks(own.effects, own.n_units).copy() for own in memory.units])
    parts = []
    for group, memory, effects in zip(target.groups, space.memory.groups, exact, strict=True):
        # Records keep effects in single precision, which is too coarse for differences.
        records = [
            units.record._replace(effects=np.array(own))
            for units, own in zip(memory.units, zip(*effects, strict=True), strict=True)
        ]
        level, effects = (
            group_model(group, [records]).level,
            records[0].effects @ group.people.to_design.T,
        )
        recorded = group_model(group, [[units.record for units in memory.units]]).effects
        np.testing.assert_allclose(recorded()[0], effects, rtol=1e-6, atol=1e-6)
        parts.append((group, GroupModel(level.mapped(lambda values: values[0]), effects.view)))
    groups = []
    for _, pairs in itertools.groupby(parts, lambda pair: pair[0].group_index):
        level, effects = join_strata(*zip(*pairs, strict=True))
        groups.append(GroupDraws(level, effects()))
    source = Fitted(groups, (len(points),))
    for group in analysis.build(source).values():
        group.effects()
    return source.values


@every_configuration
def test_density_equals_that_of_to_pymc_with_its_constant(estimator, data, random_target):
    rng, model = np.random.default_rng(2), estimator.to_pymc(data)
    analysis, target = random_target(estimator, rng)
    inputs = [variable.type() for variable in model.free_RVs]
    transforms = [model.rvs_to_transforms[variable] for variable in model.free_RVs]
    outputs = [
        value if transform is None else transform.forward(value, *variable.owner.inputs)
        for value, transform, variable in zip(inputs, transforms, model.free_RVs, strict=True)
    ]
    forward = pytensor.function(inputs, outputs, mode="FAST_COMPILE")
    logp = model.compile_logp(sum=False, mode="FAST_COMPILE")
    counts = np.concatenate([design.counts for design in analysis.designs.values()])
    trials = analysis.sample.forest.tree_totals(counts)
    log_coefficient = special.gammaln(trials + 1).sum() - special.gammaln(counts + 1).sum()

    # Further out, a beta population has members whose θ is too near 1 for differences.
    for x in (abs(somewhere(target, rng)), 0.4 * somewhere(target, rng)):
        variables = as_variables(analysis, target, np.vstack([x, neighbours(x)]))
        here, *around = (
            forward(*own) for own in zip(*(variables[v.name] for v in model.free_RVs), strict=True)
        )
        jacobian = derivative(np.array([np.concatenate(own, axis=None) for own in around]))
        # Lanes that pad a block, and the means that slopes lack, are standard normal.
        idle = ~jacobian.any(axis=1)
        terms = logp({v.name: own for v, own in zip(model.value_vars, here, strict=True)})
        theirs = sum(term.sum() for term in terms)
        theirs += np.linalg.slogdet(jacobian[~idle])[1] + stats.norm.logpdf(x[idle]).sum()
        ours = Workspace(target).log_density(x)[0] + log_constant(target, analysis)
        assert ours == pytest.approx(theirs - log_coefficient, abs=1e-5)


@every_configuration
def test_folding_makes_spreads_positive_and_keeps_the_density(estimator, random_target):
    rng = np.random.default_rng(3)
    _, target = random_target(estimator, rng)
    space, points = Workspace(target), np.array([somewhere(target, rng) for _ in range(4)])
    before, spreads = space.log_densities(points), fold(target, points)
    np.testing.assert_allclose(space.log_densities(points), before, rtol=1e-12)
    assert (points[:, spreads] > 0).all()
    for memory in space.memory.groups:
        assert all((units.population.scale > 0).all() for units in memory.units)


@pytest.mark.parametrize("estimator", OTHERS.values(), ids=OTHERS)
@pytest.mark.slow
def test_without_responses_the_sampler_returns_the_prior_of_to_pymc(estimator, data):
    estimator = replace(
        estimator,
        allow_unidentified=True,
        **({"formulas": "c ~ age + trial"} if "treebugs" in repr(estimator) else {}),
    )
    empty = mpt.read_data(
        data.to_frame().assign(**dict.fromkeys(MODEL.categories, 0)), MODEL, within="trial"
    )
    ours = estimator.fit(empty, seed=1, draws=3000).idata["posterior"]
    direct = estimator.sample_prior(empty, draws=3000, seed=1)["prior"]
    model = estimator.to_pymc(empty)
    names = [name for name in ("theta_mean", "sigma", "rho", "theta") if name in model.named_vars]
    for name, draws in zip(
        names, pm.draw([model[name] for name in names], 3000, random_seed=1), strict=True
    ):
        for cut in np.quantile(draws[..., -2, :] if name == "rho" else draws, [0.2, 0.6]):
            below = (draws <= cut).reshape(3000, -1).mean(axis=1)
            for other in (ours, direct):
                shares = (
                    (other[name].to_numpy() <= cut).reshape(*other[name].shape[:2], -1).mean(axis=2)
                )
                assert_mean(
                    shares + 1e-12 * np.arange(3000) % 2e-12,
                    below.mean(),
                    below.std() / 3000**0.5 + 1e-9,
                    name,
                )


def test_a_t_prior_runs_on_the_fast_engine(data):
    fit = ALL["t priors"].fit(data, seed=1, draws=50)
    assert fit.idata["sample_stats"].attrs["engine"] == "fast"


@dataclass(frozen=True)
class Unknown(Law):
    pass


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        *(("predictors", entry) for entry in ("mu", "sigma", "slope", "item_sigma")),
        ("beta", "mean"),
        ("beta", "dispersion"),
        ("no pooling", "theta"),
    ],
)
def test_an_unknown_prior_is_left_to_pymc(data, name, entry):
    analysis = ALL[name]._analysis(data.sample)
    assert FastEngine().supports(analysis)
    family = replace(analysis.family, **{entry: dict.fromkeys(MODEL.parameters, Unknown())})
    assert not FastEngine().supports(replace(analysis, family=family))


def test_unknown_families_and_priors_of_correlations_are_left_to_pymc(data):
    class Extended(Trait):
        pass

    analysis = ALL["trait"]._analysis(data.sample)
    for family in (Extended(**vars(analysis.family)), replace(analysis.family, rho=Unknown())):
        assert not FastEngine().supports(replace(analysis, family=family))


@pytest.mark.slow
def test_pymc_can_sample_predict_and_score_the_model(recognition, two_groups, trait_fit):

    with trait_fit.estimator.to_pymc(two_groups):
        trace = pm.sample(1000, chains=2, random_seed=1, progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
        predicted = pm.sample_posterior_predictive(
            trace.sel(draw=slice(20)), random_seed=1, progressbar=False
        )
    assert trace["log_likelihood"]["counts"].shape == (2, 1000, 40)
    assert (predicted["posterior_predictive"]["counts"].sum("category") == 80).all()
    for name in ("theta_median", "sigma"):
        for group in ("young", "old"):
            theirs, ours = (
                tree["posterior"][name].sel(group=group, parameter="D")
                for tree in (trace, trait_fit.idata)
            )
            assert_mean(ours, float(theirs.mean()), mcse(theirs), name)
