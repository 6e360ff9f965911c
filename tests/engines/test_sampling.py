"""How long an engine samples and with what steps, on chains that follow a script."""

import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

import mptbayes as mpt
from mptbayes.engines.sampling import Batch, Engine, Run, Settings, _until_converged
from mptbayes.posterior.convergence import shortfall
from mptbayes.progress import Progress


class ScriptedRun(Run):
    """All quantities are independent draws, but for the slow `sigma g` and any stuck `sigma D`."""

    def __init__(self, *arguments, divergent, stuck):
        super().__init__(*arguments)
        self.share, self.stuck, self.calls = divergent, stuck, []

    def sample(self, draws, stage, positions):
        self.calls.append((self.target_accept, draws))
        median, sigma = self.rng.normal(size=(2, self.chains, 500 + draws, 2))
        sigma[..., 1] = lfilter([1], [1, -0.95], sigma[..., 1])
        sigma[0, :, 0] += 10 * self.stuck
        dims = ("chain", "draw", "parameter")
        quantities = xr.Dataset(
            {"theta_median": (dims, median[:, 500:]), "sigma": (dims, sigma[:, 500:])},
            {"parameter": ["D", "g"]},
        )
        effects = np.zeros((self.chains, draws, self.analysis.design.n_participants, 2), np.float32)
        divergences = round(self.share.get(self.target_accept, 0) * self.chains * draws)
        statistics = {"diverging": np.zeros((self.chains, draws), dtype=bool)}
        return Batch([quantities], [effects], statistics, divergences, None)


@pytest.fixture
def sample(recognition, two_groups):
    """The posterior, and the acceptance target and the length of each batch that was sampled."""
    analysis = mpt.LatentTrait(recognition)._analysis(two_groups.sample)

    def run(divergent=None, stuck=False, **options):
        settings, progress = Settings(**options), Progress(False)
        rng = np.random.default_rng(0)
        own = ScriptedRun(analysis, settings, rng, progress, divergent=divergent or {}, stuck=stuck)

        class Scripted(Engine):
            name = "scripted"

            def runs(self, *_):
                return [own]

        return Scripted().fit(analysis, settings, 0, progress), own.calls

    return run


@pytest.mark.parametrize(
    ("first", "divergent", "rungs"),
    [
        (0.8, {0.8: 0.001}, [0.8]),
        (0.8, {0.8: 0.002}, [0.8, 0.9]),
        (0.8, {0.8: 0.01, 0.9: 0.01, 0.95: 0.002}, [0.8, 0.9, 0.95, 0.98]),
        (0.8, {0.8: 0.03}, [0.8, 0.95]),
        (0.8, {0.8: 0.5, 0.95: 0.5, 0.995: 0.5}, [0.8, 0.95, 0.995]),
        (0.93, {0.93: 0.01}, [0.93, 0.95]),
        (0.98, {0.98: 0.5}, [0.98, 0.995]),
        (0.999, {0.999: 0.5}, [0.999]),
    ],
)
def test_divergent_draws_are_discarded_and_the_steps_made_smaller(sample, first, divergent, rungs):
    posterior, calls = sample(divergent, target_accept=first, judged=("theta_median",))
    assert calls == [(rung, 1000) for rung in rungs]
    assert posterior.shape == (4, 1000)
    notes = posterior.statistics.attrs
    assert notes["target_accept"] == rungs[-1]
    assert notes["largest_divergent_share"] == divergent.get(rungs[-1], 0)


def test_a_fixed_number_of_draws_is_taken_once(sample):
    posterior, calls = sample({0.8: 0.1}, draws=300)
    assert calls == [(0.8, 300)]
    assert posterior.statistics.attrs["divergences"] == 120


@pytest.mark.parametrize("judged", [("theta_median",), ("sigma D",), ("sigma D", "theta_median g")])
def test_sampling_does_not_wait_for_what_is_not_judged(sample, judged):
    assert sample(judged=judged)[1] == [(0.8, 1000)]


@pytest.mark.parametrize("options", [{}, {"judged": ("sigma",)}, {"judged": ("sigma g",)}])
def test_sampling_waits_for_what_is_judged(sample, options):
    """The slow quantity has an effective draw in every 39, so 400 take 3,900 draws a chain."""
    posterior, calls = sample(**options)
    assert posterior.shape[1] == sum(draws for _, draws in calls) > 3000
    assert shortfall(posterior.diagnosed) <= 1


def test_a_slow_group_is_thinned_and_the_other_is_spared(recognition, two_groups):
    analysis = mpt.LatentTrait(recognition)._analysis(two_groups.sample)
    settings, progress = Settings(judged=("sigma D",), max_draws=8000), Progress(False)
    quick, slow = (
        ScriptedRun(analysis, settings, np.random.default_rng(k), progress, divergent={}, stuck=k)
        for k in (0, 1)
    )
    _until_converged([quick, slow], settings, progress)
    assert [(run.draws, run.thin) for run in (quick, slow)] == [(1000, 1), (1000, 8)]


def test_sampling_ends_at_max_draws(sample):
    posterior, _ = sample(max_draws=1500)
    assert 1000 < posterior.shape[1] <= 1500
    assert shortfall(posterior.diagnosed) > 1


def test_chains_in_separate_modes_do_not_use_up_the_budget(sample):
    assert sample(stuck=True, judged=("sigma D",))[0].shape[1] == 16_000


def test_converge_on_reaches_the_engine_but_the_verdict_covers_everything(recognition, two_groups):
    estimator = mpt.LatentTrait(recognition)
    fit = estimator.fit(two_groups, seed=1, converge_on="theta_median D", max_draws=1000)
    assert fit.posterior.diagnosed.index.tolist() == [("theta_median", "D")]
    assert ("sigma", "g") in fit.posterior.convergence.table.index
    with pytest.raises(mpt.MPTError, match=r"converge_on.*sigma x"):
        estimator.fit(two_groups, seed=1, converge_on="sigma x", max_draws=200)
