"""What the Bayesian estimators share, and the two that have no predictors."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pandas as pd

from mptbayes import limits
from mptbayes.data.identity import Names, as_names
from mptbayes.data.sample import Sample
from mptbayes.data.trials import with_trial_columns
from mptbayes.dataset import Data, sample_of, seed_of
from mptbayes.design.formulas import targets
from mptbayes.errors import MPTError, listing, one_of, whole_number
from mptbayes.estimators.estimator import Estimator, Listing
from mptbayes.estimators.methods_text import POOLING, scales_in_words
from mptbayes.estimators.options import checked_settings
from mptbayes.families.beta import BetaFamily
from mptbayes.families.family import Family
from mptbayes.families.fixed import Fixed
from mptbayes.hypotheses import cells
from mptbayes.observations.contaminants import SHARE
from mptbayes.populations.simulation import Items, blank_sample
from mptbayes.posterior.analysis import Analysis
from mptbayes.priors.choices import Priors
from mptbayes.progress import Progress

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from mptbayes.estimators.bayesian_fit import BayesianFit

Common = Annotated[Names, "A parameter that all participants share."]

_NO_CONTAMINANTS = {f"{SHARE} = 0"}


@dataclass(frozen=True, repr=False)
class BayesianEstimator(Estimator):
    """`priors` is "default", "treebugs", or a `Priors` object that overrides single entries."""

    _samples = True

    _: KW_ONLY
    priors: Annotated[Priors | str | None, "The priors: default or treebugs."] = "default"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.priors, Priors):
            base = self.priors.lower() if isinstance(self.priors, str) else self.priors
            self._set("priors", Priors(base=base or "default"))

    @property
    def _priors(self) -> Priors:
        assert isinstance(self.priors, Priors)
        return self.priors

    @abstractmethod
    def _family(self) -> Family:
        """The model of participants' parameters, with every prior filled in."""

    def _priors_in_force(self) -> dict[str, Any]:
        base = {} if self._priors.base == "default" else {"base": self._priors.base}
        return self._family().priors(bool(self._structure().get("formulas"))) | base

    def _structure(self) -> dict[str, Any]:
        return {}

    def _analysis(self, sample: Sample) -> Analysis:
        """This estimator applied to a sample, in the form that the lower layers work on."""
        common: dict[str, Any] = {
            "group": self.group,
            "shared": self._shared,
            "allow_unidentified": self.allow_unidentified,
        }
        sample = with_trial_columns(sample, self._columns())
        return Analysis(sample, self._family(), **common, **self._structure())

    def _factors(self, sample: Sample) -> cells.Factors:
        return self._analysis(sample).cells

    def _restricted(
        self, rules: Sequence[str], shared: Sequence[str], formulas: Iterable[str]
    ) -> "BayesianEstimator":
        """With these restrictions, less what it says about the parameters that they fix.

        The other parameters keep their `formulas`, as these were fitted.
        """
        model = self.model.restrict([rule for rule in rules if rule not in _NO_CONTAMINANTS])
        fixed = {name for name, value in model.forest.restricted if not isinstance(value, str)}
        fixed |= {SHARE} if _NO_CONTAMINANTS.intersection(rules) else set()

        def free(names: Iterable[str]) -> list[str]:
            return [name for name in names if name not in fixed]

        entries: dict[str, Any] = {
            key: {name: entry[name] for name in free(entry)}
            for key, entry in self._priors.entries.items()
            if isinstance(entry, Mapping)
        }
        choices, kept = self._choices(), [text for text in formulas if free(targets(text))]
        changes = {
            "equal_across_groups": [*free(self._shared), *shared],
            "common": free(choices.get("common", ())),
            "contaminants": choices.get("contaminants") and SHARE not in fixed,
            "formulas": [*kept, f"{' + '.join(model.parameters)} ~ 1"] if kept else (),
        }
        choices |= {name: value for name, value in changes.items() if name in choices}
        return replace(self, model=model, priors=replace(self._priors, **entries), **choices)

    def _checked(self, data: Data | pd.DataFrame) -> Analysis:
        analysis = self._analysis(sample_of(data, self.model.forest))
        if analysis.family.has_population:
            analysis.refuse_too_many_effects(limits.VARYING_PARAMETERS)
        analysis.refuse_unidentified()
        return analysis

    def fit(
        self,
        data: Data | pd.DataFrame,
        *,
        seed: int | None = None,
        draws: int | None = None,
        chains: int = 4,
        progress: bool = True,
        max_draws: int = 64_000,
        target_accept: float | None = None,
        converge_on: Names = None,
        engine: Literal["fast", "pymc"] | None = None,
    ) -> "BayesianFit":
        """Sample the posterior with NUTS.

        With `draws`, each chain makes exactly that many. Without, sampling goes on until the fit
        has converged or a chain has made `max_draws`, with smaller steps while too many diverge.
        `target_accept` is at first 0.8, or 0.7 for a large model on the fast engine.
        `converge_on` names what to wait for, such as "sigma" or "theta_median d"; `converged`
        still judges everything. `engine` is by default the fast one, or PyMC where that does not
        apply. Both sample the same posterior.
        """
        analysis, seed = self._checked(data), seed_of(seed)
        from mptbayes.engines.choice import engine_for
        from mptbayes.estimators.bayesian_fit import BayesianFit
        from mptbayes.posterior.quantities import SUMMARISED

        length = {"chains": chains, "draws": draws, "max_draws": max_draws}
        judged = tuple(as_names(converge_on)) or SUMMARISED
        settings = checked_settings(
            {**length, "target_accept": target_accept, "judged": judged, "engine": engine}
        )
        with Progress(progress) as bar:
            posterior = engine_for(analysis, engine).fit(analysis, settings, seed, bar)
        return BayesianFit(self, Data(analysis.sample), seed, posterior=posterior)

    def _restored(self, groups: "dict[str, xr.Dataset]", data: Data, seed: int) -> "BayesianFit":
        from mptbayes.estimators.bayesian_fit import BayesianFit, stored_posterior

        posterior = stored_posterior(self._analysis(data.sample), groups)
        return BayesianFit(self, Data(posterior.analysis.sample), seed, posterior=posterior)

    def to_pymc(self, data: Data | pd.DataFrame) -> "pm.Model":
        """The same posterior as a PyMC model, with the observed variable `counts`.

        Extend it, sample it, and bring the trace back with `from_pymc`.
        """
        from mptbayes.engines.pymc import build_pymc

        return build_pymc(self._checked(data))

    def from_pymc(
        self, trace: "xr.DataTree", data: Data | pd.DataFrame, *, seed: int | None = None
    ) -> "BayesianFit":
        """The fit for a trace of `to_pymc(data)`, with any variables that you added.

        It refuses what needs the whole model, such as a Bayes factor. `seed` serves its checks.
        """
        from mptbayes.engines.pymc import posterior_from
        from mptbayes.estimators.bayesian_fit import BayesianFit

        analysis = self._checked(data)
        posterior = posterior_from(analysis, trace)
        return BayesianFit(self, Data(analysis.sample), seed_of(seed), posterior=posterior)

    def sample_prior(
        self,
        data: Data | pd.DataFrame | None = None,
        *,
        draws: int = 1000,
        participants: int = 1,
        items: Items = 20,
        seed: int | None = None,
    ) -> "xr.DataTree":
        """Draws from the priors (`prior`) and the counts that they predict (`prior_predictive`).

        `data` lends its groups, predictors and numbers of trials, and its responses are ignored.
        Without it there is one group of `participants`, each with `items` trials by tree.
        """
        import xarray as xr

        from mptbayes.posterior.prior import prior_predictive

        forest = self.model.forest
        if data is not None:
            analysis = self._analysis(sample_of(data, forest))
        else:
            blank = blank_sample(forest, whole_number("participants", participants, 1), items)
            alone = replace(self, group=None, equal_across_groups=())
            analysis = replace(alone._analysis(blank), formulas=(), factors=())
        rng = np.random.default_rng(seed_of(seed))
        return xr.DataTree.from_dict(
            prior_predictive(analysis, whole_number("draws", draws, 1), rng)
        )

    def describe_priors(self) -> list[str]:
        """Every prior in words, defaults included."""
        structure = self._structure()
        common = structure.get("common", ())
        varying = [name for name in self.model.parameters if name not in common]
        lines = self._family().describe(varying, common, bool(structure.get("formulas")))
        return lines + scales_in_words(self.model.forest)

    def _details(self) -> list[str]:
        return [f"Priors ({self._priors.base}):", *(f"  {line}" for line in self.describe_priors())]


@dataclass(frozen=True, repr=False)
class Hierarchical(BayesianEstimator):
    _: KW_ONLY
    common: Common = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._resolve("common")
        if self.common == self.model.parameters:
            raise MPTError(
                "With every parameter in common=, nothing varies. Use NonHierarchical for that."
            )
        self._family()

    def _structure(self) -> dict[str, Any]:
        return {"common": self.common}

    def _methods(self, sample: Sample) -> list[str]:
        common = f"All participants shared one value of {', '.join(as_names(self.common))}."
        return super()._methods(sample) + [common] * bool(self.common)


@dataclass(frozen=True, repr=False)
class BetaMPT(Hierarchical):
    """Each parameter follows its own beta distribution across participants (Smith & Batchelder,
    2010).

    `common` lists parameters with one value for all participants. `priors="treebugs_cpp"` is
    TreeBUGS's prior without the truncation of α and β at 1.

    Example:
    >>> mpt.BetaMPT(model, group="group").fit(data, seed=1).summary()
    """

    _listing = Listing(
        family="beta",
        kind="beta",
        words="a hierarchical beta-MPT model (Smith & Batchelder, 2010)",
        reference="Smith, J. B., & Batchelder, W. H. (2010). Beta-MPT: Multinomial processing tree"
        " models for addressing individual differences. Journal of Mathematical Psychology, 54,"
        " 167–183.",
        extras=("aggregation",),
    )

    def _family(self) -> Family:
        if self._priors.base != "default" and set(self._shared) - set(as_names(self.common)):
            raise MPTError(
                "TreeBUGS's priors are on α and β, so they cannot give groups one mean. Use the "
                "default priors with equal_across_groups."
            )
        return BetaFamily.of(self.model.forest, self._priors)


@dataclass(frozen=True, repr=False)
class NonHierarchical(BayesianEstimator):
    """Beta priors on one set of parameters for each group, or with `pooling="none"` each
    participant.

    Where a group has several participants, its means allow for their differences. With
    `errors="multinomial"` they are the textbook posterior, which is then too narrow. Order
    restrictions cut the priors to the region that they leave.

    Example:
    >>> mpt.NonHierarchical(model, pooling="none").fit(data, seed=1).participants()
    """

    _listing = Listing("nonhierarchical", "non-hierarchical", "a non-hierarchical Bayesian model")

    _: KW_ONLY
    pooling: Annotated[Literal["complete", "none"], "The pooling of participants."] = "complete"
    errors: Annotated[Literal["clustered", "multinomial"], "The kind of errors."] = "clustered"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("pooling", self.pooling, "complete", "none")
        one_of("errors", self.errors, "clustered", "multinomial")
        self._family()
        if self._shared and self.pooling == "none":
            raise MPTError("equal_across_groups needs pooling='complete'.")
        if ratios := set(self._shared) & set(self.model.forest.ratios):
            raise MPTError(
                f"For groups to share {listing(ratios)}, write the order as a product, as in"
                " 'a = a_ratio * b'."
            )

    def _analysis(self, sample: Sample) -> Analysis:
        analysis = super()._analysis(sample)
        several = max(map(len, analysis.groups.values())) > 1
        return replace(analysis, clustered=several and self.errors == "clustered")

    def _priors_in_force(self) -> dict[str, Any]:
        return super()._priors_in_force() | {"theta": self._family().theta}  # the ratios' too

    def _family(self) -> Fixed:
        return Fixed.of(self.model.forest, self._priors, self.pooling == "complete")

    def _methods(self, sample: Sample) -> list[str]:
        return [POOLING[self.pooling], *super()._methods(sample)]
