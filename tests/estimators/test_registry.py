"""An exported estimator or a new prior works everywhere, and files can name nothing else."""

import json
import re
import shlex
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mptbayes as mpt
from mptbayes.cli.main import main
from mptbayes.engines.sampling import Settings
from mptbayes.estimators import registry
from mptbayes.estimators.bayesian import BayesianEstimator
from mptbayes.estimators.estimator import Estimator, Listing
from mptbayes.estimators.registry import estimators
from mptbayes.plans.schema import read_plan
from mptbayes.plans.specification import Specification
from mptbayes.priors.distributions import Distribution

PLAN = """
seed = 1
model = { builtin = "2ht", restrictions = ["Do = Dn"] }
data = { file = "data.csv" }
"""
SAMPLING = {"chains": 3, "draws": 7, "max_draws": 900, "target_accept": 0.9, "engine": "pymc"}


@dataclass(frozen=True, repr=False)
class Stubborn(mpt.MaximumLikelihood):
    _listing = Listing("stubborn", "stubborn", "a stubborn search (Nobody, 2000)", "Nobody (2000).")

    _: KW_ONLY
    patience: Annotated[float, "How long to insist."] = 1.0


@pytest.fixture
def exported(monkeypatch):
    monkeypatch.setattr(mpt, "Stubborn", Stubborn, raising=False)
    monkeypatch.setattr(registry, "NAMES", [*registry.NAMES, "Stubborn"])


@pytest.fixture
def command(tmp_path, monkeypatch, capsys, two_groups):
    monkeypatch.chdir(tmp_path)
    two_groups.to_frame().to_csv("data.csv", index=False)

    def run(text):
        monkeypatch.setattr("sys.argv", ["mptbayes", *shlex.split(text)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    return run


@pytest.fixture
def plan(tmp_path):
    def written(text):
        (tmp_path / "plan.toml").write_text(PLAN + text)
        return Specification(read_plan(tmp_path / "plan.toml"), tmp_path / "plan.toml")

    return written


def test_a_new_estimator_needs_only_its_export(exported, command, plan, two_groups, tmp_path):
    fit = "fit 2ht data.csv -r Do=Dn -f stubborn --patience 2.5 --starts 3"
    assert command(f"{fit} -o fit.nc --report fit.html")[0] == 0
    estimator = mpt.load_fit("fit.nc").estimator
    assert estimator == Stubborn(estimator.model, patience=2.5, starts=3)
    assert "Nobody (2000)." in (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert command("fit 2ht data.csv -f stubbon")[0] == command("fit 2ht data.csv -f")[0] == 2
    assert "no use for patience" in command("fit 2ht data.csv -f ml --patience 2")[0]

    planned = plan('estimator = { family = "Stubborn", patience = 2.5, starts = 3 }')
    assert planned.estimator == estimator
    assert {"kind": "stubborn", "patience": 2.5}.items() <= planned.full["estimator"].items()
    found = mpt.multiverse(estimator.model, two_groups, methods="stubborn", seed=1)
    assert set(found.estimates["method"]) == {"stubborn"}


def test_every_exported_estimator_is_listed_under_a_name_of_its_own():
    exports = [getattr(mpt, name) for name in mpt.__all__]
    classes = {one for one in exports if isinstance(one, type) and issubclass(one, Estimator)}
    assert set(estimators()) == classes
    listings = [kind._listing for kind in estimators()]
    assert (
        len({one.family for one in listings}) == len({one.kind for one in listings}) == len(classes)
    )


def test_every_option_is_on_the_command_line(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    flags = set(re.findall(r"--([\w-]+)", command("fit --help")[1]))
    names = {field.name for kind in (*estimators(), Settings) for field in fields(kind)}
    missing = {name for name in names if name.replace("_", "-") not in flags}
    assert missing - {"judged", "converge_on"} == {"model", "formulas", "factors"}
    assert {"formula", "factor", "uncorrelated", "stimulus"} <= flags


def test_sampling_options_reach_the_fit(command, plan, recognition, monkeypatch):
    def fit(self, data, **options):
        seen.append({name: options[name] for name in SAMPLING})
        raise mpt.MPTError("far enough")

    seen = []
    monkeypatch.setattr(BayesianEstimator, "fit", fit)
    flags = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SAMPLING.items())
    command(f"fit 2ht data.csv -r Do=Dn {flags}")
    lines = "\n".join(f"{name} = {value!r}" for name, value in SAMPLING.items())
    with pytest.raises(mpt.MPTError, match="far enough"):
        mpt.run_plan(plan(f'estimator.family = "BetaMPT"\n[sampling]\n{lines}').path)
    population = mpt.Population.beta(mean={"D": 0.5, "g": 0.5}, sd=0.1)
    condition = mpt.Condition(recognition, population, participants=5, items=9)
    study = mpt.Study(
        condition, mpt.BetaMPT(recognition), replications=1, seed=1, sampling=SAMPLING
    )
    study.run(workers=1, progress=False)
    assert seen == [SAMPLING] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('estimator.family = "LatentTrate"', "Did you mean 'LatentTrait'"),
        ('estimator.family = "Study"', "no estimator 'Study'"),
        ('estimator = { family = "LatentClass", classes = true }', "classes.*integer"),
        ('estimator = { family = "LatentClass", model = "2ht" }', r"plan's \[model\]"),
        (
            'estimator = { family = "BetaMPT", priors.mean = { type = "Beta", alfa = 2 } }',
            "'alpha'",
        ),
        ('estimator = { family = "BetaMPT", priors.mean = { type = "Path" } }', "no prior 'Path'"),
        ('estimator = { family = "BetaMPT", priors.sigma.type = "HalfStudentT" }', "df.*required"),
        ('estimator.family = "BetaMPT"\nsampling.chain = 2', "Did you mean 'chains'"),
        ('estimator.family = "BetaMPT"\nsampling.chains = 0', "sampling.*at least 1"),
        ('estimator.family = "BetaMPT"\nsampling.engine = "jags"', "sampling.*'pymc'"),
    ],
)
def test_mistakes_in_a_plan_are_named(plan, text, message):
    with pytest.raises(mpt.MPTError, match=message):
        _ = plan(text).fingerprint


def test_a_new_prior_needs_only_its_class(plan, monkeypatch):
    monkeypatch.setattr(Distribution, "kinds", dict(Distribution.kinds))

    @dataclass(frozen=True)
    class Skewed(mpt.Normal):
        skew: float = 1

    def planned(skew):
        prior = f'priors.mu.g = {{ type = "Skewed", skew = {skew} }}'
        return plan(f'estimator = {{ family = "LatentTrait", {prior} }}')

    estimator = planned(2).estimator
    assert estimator.priors.mu == {"g": Skewed(skew=2)}
    assert mpt.estimator_from_json(estimator.to_json()) == estimator
    assert planned(2).fingerprint != planned(3).fingerprint


@pytest.mark.parametrize("kind", estimators())
def test_json_keeps_every_estimator(kind, pairs):
    estimator = kind(pairs.restrict("c < r", "u = 1/3"), group="type")
    assert mpt.estimator_from_json(estimator.to_json()) == estimator


def test_format_2_is_read_as_the_model_that_it_was(pairs):
    text = Path(__file__).with_name("format2.json").read_text()
    priors = mpt.Priors(mu={"r": mpt.Normal(1, 2)}, sigma=mpt.HalfStudentT(3))
    ordered = pairs.restrict("c < r", "u = 1/3")
    released = {"equal_variances": "within_groups", "item_slopes": False}
    estimator = mpt.LatentTrait(ordered, formulas="r ~ age", priors=priors, **released)
    assert mpt.estimator_from_json(text) == estimator
    assert mpt.estimator_from_json(estimator.to_json()) == estimator


NAMES = st.sampled_from(["type", "items", "dict", "Model", "Priors", "Normal", "Study", "os", "g"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=5,
)


@given(st.data())
def test_edited_json_gives_an_estimator_or_our_error(recognition, data):
    stored = json.loads(mpt.LatentTrait(recognition).to_json())
    part = data.draw(st.sampled_from([stored, stored["model"], stored["priors"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(VALUES)
    try:
        found = mpt.estimator_from_json(json.dumps(stored))
    except mpt.MPTError:
        return
    assert mpt.estimator_from_json(found.to_json()) == found
