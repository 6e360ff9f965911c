"""A registered fingerprint follows the analysis, and nothing else."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import pytest

import mptbayes as mpt
from mptbayes.estimators import meaning
from mptbayes.families.trait import Trait
from mptbayes.output.reports.blocks import Report
from mptbayes.plans.schema import read_plan
from mptbayes.plans.specification import Specification

PLAN = """
title = "Recognition"
seed = 1

[model]
equations = '''
old hit Do
old hit (1-Do)*g
old miss (1-Do)*(1-g)
new cr Dn
new cr (1-Dn)*(1-g)
new fa (1-Dn)*g
'''
restrictions = ["Do = Dn"]

[data]
file = "data.csv"
participant = "subject"
exclude = ["fa >= hit", "site == 'a b'"]

[[descriptives]]
name = "pr"
expression = "hit - fa"

[estimator]
family = "LatentTrait"
group = "condition"
formulas = ["g ~ age + span"]

[comparisons]
beta = { family = "BetaMPT", common = "g" }
pooled = { family = "NonHierarchical" }
ml = { family = "MaximumLikelihood" }
marginal = { family = "MarginalML" }
classes = { family = "LatentClass" }

[[hypotheses]]
name = "H1"
claim = "Deep encoding helps."
kind = "difference"
parameter = "Do"
groups = ["deep", "shallow"]
rule = "positive"

[[hypotheses]]
name = "H2"
kind = "bayes_factor"
restrictions = ["g = 0.5"]
"""
GROUP = 'group = "condition"'


@pytest.fixture
def fingerprint(tmp_path):
    def of(old="", new=""):
        assert old in PLAN
        path = tmp_path / "plan.toml"
        path.write_text(PLAN.replace(old, new, 1), encoding="utf-8")
        return Specification(read_plan(path), path).fingerprint

    return of


def test_the_fingerprint_is_pinned(fingerprint):
    """Registrations quote it. If it must change, raise the version and document the upgrade."""
    assert (meaning.VERSION, fingerprint()) == (
        3,
        "22475b5b1cf8b436f2e6c13ad4c6e258d5a5640f7d609e3901530e95968a5d9f",
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Recognition", "Memory"),
        ("helps", "improves detection"),
        ("data.csv", "final.xlsx"),
        ("old hit Do\nold hit (1-Do)*g", "old hit g * (1 - Do)\nold hit Do"),
        ("old hit Do\n", "old hit Do*0.25\nold hit Do*0.75\n"),
        ('"fa >= hit", "site == \'a b\'"', '"site==\'a b\'", "fa>=hit"'),
        ('"subject"', '["subject"]'),
        ("g ~ age + span", 'g~span", "g ~ age'),
        ("g = 0.5", "g=1/2"),
        (GROUP, GROUP + '\ncorrelated = true\npriors = { mu = { type = "Normal", sd = 1 } }'),
        ('rule = "positive"', 'rule = "positive"\nlevel = 0.95'),
        ("[comparisons]", "[sampling]\nchains = 4\n[dry_run]\nitems = 7\n[comparisons]"),
    ],
)
def test_another_spelling_keeps_it(fingerprint, old, new):
    assert fingerprint(old, new) == fingerprint()


def test_every_change_of_the_analysis_shows(fingerprint):
    normal, half = '{ type = "Normal", sd = 1.0000001 }', '{ type = "HalfNormal", scale = 2 }'
    options = [
        "correlated = false",
        'common = "g"',
        'equal_across_groups = "g"',
        'factors = "age"',
        "allow_unidentified = true",
        'priors = "treebugs"',
        f"priors = {{ mu = {normal} }}",
        f"priors = {{ mu = {{ g = {normal} }} }}",
        f"priors = {{ slope = {normal} }}",
        f"priors = {{ sigma = {half} }}",
        f"priors = {{ item_sigma = {half} }}",
        'priors = { rho = { type = "LKJ", eta = 2 } }',
    ]
    edits = [
        ("", ""),
        ("seed = 1", "seed = 2"),
        ("(1-Dn)*(1-g)\nnew fa (1-Dn)*g", "(1-Dn)*g\nnew fa (1-Dn)*(1-g)"),
        ('"Do = Dn"', '"Dn = 0"'),
        ("fa >= hit", "fa > hit"),
        ("'a b'", "'ab'"),
        ('"subject"', '"subject"\ncolumns = "sorted"'),
        ('"subject"', '"subject"\ntrials = { category = "answer" }'),
        ('"subject"', '"subject"\ntrials = { category = "answer", count = false }'),
        ('"subject"', '"subject"\ntrials = { category = "answer", drop_missing = true }'),
        ('"subject"', '"subject"\nhidden_rows = "drop"'),
        ('"NonHierarchical"', '"NonHierarchical", errors = "multinomial"'),
        ('"hit - fa"', '"hit - fa"\ntest = "student"'),
        (GROUP, 'group = "site"'),
        *((GROUP, f"{GROUP}\n{option}") for option in options),
        ("age + span", "age * span"),
        ("age + span", "age + span + (1 | item)"),
        ("g ~", "Do ~"),
        ('age + span"', 'age + span", "Do ~ 1"'),
        ('common = "g"', 'common = "g", priors = "treebugs"'),
        ('common = "g"', 'common = "g", priors = "treebugs_cpp"'),
        ('common = "g"', f'common = "g", priors = {{ dispersion = {half} }}'),
        ('"NonHierarchical"', '"NonHierarchical", pooling = "none"'),
        ('"NonHierarchical"', '"NonHierarchical", priors.theta = { type = "Beta", alpha = 2 }'),
        ('"NonHierarchical"', '"MaximumLikelihood"'),
        ('"MaximumLikelihood"', '"MaximumLikelihood", errors = "multinomial"'),
        ('"MarginalML"', '"MarginalML", method = "laplace"'),
        ('"LatentClass"', '"LatentClass", classes = 3'),
        ("[comparisons]", "[sampling]\ndraws = 500\n[comparisons]"),
        ('"deep", "shallow"', '"shallow", "deep"'),
        ('"positive"', '"excludes_zero"'),
        ('"positive"', '"positive"\nlevel = 0.9'),
        ('"positive"', '"positive"\non = "theta_mean"'),
        ('"positive"', '"rope"\nrope = [-0.1, 0.1]'),
        ('"positive"', '"rope"\nrope = [-0.2, 0.1]'),
        ("g = 0.5", "g = 0.4"),
        ('["g = 0.5"]', '["g = 0.5"]\nthreshold = 10'),
    ]
    assert len({fingerprint(*edit) for edit in edits}) == len(edits)


def test_treebugs_priors_and_orders_are_pinned(pairs):
    ordered = pairs.restrict("c < r", "u = 1/3")
    pinned = {
        "a88869a283fc2714": mpt.LatentTrait(pairs, priors="treebugs", formulas="r ~ age"),
        "0bbedd00ad427225": mpt.LatentTrait(pairs, priors="treebugs", correlated=False),
        "aa609f5cc443f111": mpt.BetaMPT(pairs, priors="treebugs_cpp"),
        "6983856ad49e367f": mpt.NonHierarchical(ordered),
    }
    for start, estimator in pinned.items():
        text = json.dumps(meaning.of_estimator(estimator), sort_keys=True)
        assert hashlib.sha256(text.encode()).hexdigest().startswith(start)


def test_orders_show():
    model = mpt.builtin_model("2ht")
    models = [model, model.restrict("Do < Dn"), model.restrict("Dn < Do")]
    assert len({json.dumps(meaning.of_model(one.forest)) for one in models}) == 3


def test_other_wording_keeps_it(fingerprint, monkeypatch):
    before = fingerprint()
    monkeypatch.setattr(Trait, "describe", lambda *_: ["Other words."])
    assert fingerprint() == before


def test_a_renamed_class_keeps_it_and_a_new_option_counts_once_it_is_used():
    @dataclass(frozen=True, kw_only=True)
    class Later(mpt.LatentTrait):
        _listing = mpt.LatentTrait._listing
        contaminants: bool = False

    model = mpt.builtin_model("2ht")
    today = meaning.of_estimator(mpt.LatentTrait(model))
    assert meaning.of_estimator(Later(model)) == today
    assert meaning.of_estimator(Later(model, contaminants=True)) != today


QUICK = """
seed = {}
model = {{ builtin = "2ht", restrictions = ["Do = Dn"] }}
data = {{ file = "data.csv" }}
estimator = {{ family = "MaximumLikelihood" }}
"""


def run_quickly(folder, seed):
    (folder / "plan.toml").write_text(QUICK.format(seed))
    return mpt.run_plan(folder / "plan.toml", output=folder / "out", dry_run=True, overwrite=True)


def test_results_hold_what_was_hashed(tmp_path):
    found = run_quickly(tmp_path, 1)
    stored = json.loads((tmp_path / "out/results.json").read_text())
    text = json.dumps(stored["specification"], sort_keys=True)
    assert hashlib.sha256(text.encode()).hexdigest() == found.fingerprint
    assert stored["fingerprint_version"] == meaning.VERSION


def test_a_plan_can_leave_out_missing_trials(tmp_path):
    rows = [f"{person},{answer}" for person in "ab" for answer in ("hit", "miss", "cr", "fa", "NA")]
    (tmp_path / "data.csv").write_text("\n".join(["participant,answer", *rows]))
    trials = '"data.csv", trials = { category = "answer", drop_missing = true }'
    (tmp_path / "plan.toml").write_text(QUICK.format(1).replace('"data.csv"', trials))
    mpt.run_plan(tmp_path / "plan.toml", output=tmp_path / "out")
    stored = json.loads((tmp_path / "out/results.json").read_text())
    assert [entry["number"] for entry in stored["left_out"]] == [2]


def test_an_overwrite_that_fails_at_any_step_changes_nothing(tmp_path, monkeypatch):
    def files():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def failing(real):
        def step(*arguments):
            if next(steps) == 0:
                raise PermissionError(13, "In use")
            return real(*arguments)

        return step

    run_quickly(tmp_path, 1)
    before = files()
    for name in ("write_bytes", "replace"):
        monkeypatch.setattr(Path, name, failing(getattr(Path, name)))
    monkeypatch.setattr("mptbayes.plans.running.report_of", lambda *_: Report("", "", []))
    # Three files are written, three step aside, and three move in.
    for last in range(9):
        steps = iter(range(-last, 99))
        with pytest.raises(mpt.MPTError, match=r"Cannot write .*(fit|report|results)\..*In use"):
            run_quickly(tmp_path, 2)
        assert files() == before
    run_quickly(tmp_path, 2)
    assert {name for name, content in files().items() if content != before[name]} == set(before)
