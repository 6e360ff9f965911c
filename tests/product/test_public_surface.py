"""What is public is promised, so a change to these lists belongs in the changelog."""

import inspect
import subprocess
import sys
from dataclasses import fields

import pytest

import mptbayes as mpt
from mptbayes.estimators.bayesian_fit import BayesianFit
from mptbayes.estimators.latent_class import LatentClassFit
from mptbayes.estimators.marginal_fit import MarginalFit
from mptbayes.estimators.maximum_likelihood_fit import MaximumLikelihoodFit
from mptbayes.estimators.outcome_fit import OutcomeFit

EXPORTS = """
    Model read_model parse_model builtin_model builtin_models example_data
    Data read_data read_trials bin_times simulate Population
    LatentTrait BetaMPT NonHierarchical MaximumLikelihood MarginalML LatentClass
    Priors Normal StudentT HalfNormal HalfStudentT LKJ Beta
    estimator_from_json load_fit export_table
    compare bayes_factor likelihood_ratio_test multiverse heterogeneity aggregation_bias power
    Study Condition Estimates Differences FitTests
    Hypothesis sample_size write_plan calibrate run_plan MPTError __version__
"""
ESTIMATOR = "model group equal_across_groups allow_unidentified fit to_json"
BAYESIAN = f"{ESTIMATOR} priors describe_priors sample_prior to_pymc from_pymc"
FIT = """estimator data seed versions model converged
    summary estimates difference check_fit plot report save"""
FIT += " cells contrast derive effects test write_up"
FREQUENTIST = f"{FIT} log_likelihood n_parameters aic bic"
MEMBERS = {
    mpt.LatentTrait: f"{BAYESIAN} common correlated formulas factors contaminants"
    " equal_variances item_slopes shared_items",
    mpt.BetaMPT: f"{BAYESIAN} common",
    mpt.NonHierarchical: f"{BAYESIAN} pooling errors",
    mpt.MaximumLikelihood: f"{ESTIMATOR} pooling errors starts",
    mpt.MarginalML: f"""{ESTIMATOR} common correlated formulas factors method points
        equal_variances""",
    mpt.LatentClass: f"{ESTIMATOR} classes starts",
    BayesianFit: f"""{FIT} posterior idata to_arviz diagnostics participants correlations derive
        items contaminants
        probability share reliability cells contrast covariate_correlations marginal_likelihood
        savage_dickey prior_sensitivity prior_to_posterior check_aggregation""",
    MaximumLikelihoodFit: f"{FREQUENTIST} g2 df p_value errors participants test fia",
    OutcomeFit: f"{FREQUENTIST} errors participants",
    MarginalFit: f"{FREQUENTIST} population",
    LatentClassFit: f"{FREQUENTIST} classes memberships compare_classes",
    mpt.Model: """forest parameters trees categories restrict rename for_conditions probabilities
        identifiability aggregation_invariance to_eqn to_pytensor plot
        define with_process_times description meanings usual_restrictions""",
    mpt.Data: "sample participants counts excluded left_out true_values exclude to_frame to_mdt"
    " to_trials",
}


def test_the_exports():
    assert sorted(mpt.__all__) == sorted(EXPORTS.split())


@pytest.mark.parametrize("kind", MEMBERS, ids=lambda kind: kind.__name__)
def test_the_public_members(kind):
    names = {*dir(kind), *(field.name for field in fields(kind))}
    assert {name for name in names if not name.startswith("_")} == set(MEMBERS[kind].split())
    assert not inspect.isabstract(kind)


def test_the_overview_of_commands_loads_no_numerical_library():
    script = (
        "import sys, atexit; from mptbayes.cli.main import main; sys.argv[1:] = ['--help'];"
        " atexit.register(lambda: print({'numpy', 'numba', 'pymc'} & set(sys.modules))); main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"multiverse" in done.stdout
    assert done.stdout.rstrip().endswith(b"set()")


@pytest.mark.parametrize("name", sorted(set(mpt.__all__) - {"__version__"}))
def test_an_editor_can_show_the_arguments(name):
    public = getattr(mpt, name)
    methods = inspect.getmembers(public, inspect.isfunction) if inspect.isclass(public) else []
    for function in filter(inspect.isfunction, [public, *dict(methods).values()]):
        assert str(inspect.signature(function)).startswith("(")
