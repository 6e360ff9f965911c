"""`mptbayes test` and `sample-size`, which ask a saved fit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mptbayes.cli import options as o

SavedFit = Annotated[Path, Argument(help="A fit that `fit --output` or `run` saved.")]


def test(
    fit: SavedFit,
    hypotheses: Annotated[o.Texts, Argument(help="Such as 'D[young] > D[old]'.")] = None,
    derive: o.Derive = None,
    effect_scale: o.EffectScale = None,
) -> None:
    """Test each hypothesis on a saved fit. Without any, print its effects."""
    import mptbayes as mpt

    found = mpt.load_fit(fit)
    options = o.parse_effect_scale(effect_scale, found.estimator)
    o.show(*(found.test(text, **options) for text in hypotheses or ()))
    if derive:
        o.show(found.derive(**o.expressions(derive)))
    elif not hypotheses:
        o.show(found.effects(**options))


def sample_size(
    fit: SavedFit,
    hypothesis: Annotated[str, Argument(help="Such as 'D[young] > D[old]' or 'D ~ group:depth'.")],
    power: Annotated[float, Option(help="The chance of success to aim at.")] = 0.8,
    uncertainty: Annotated[bool, Option(help="Allow for the pilot's uncertainty.")] = True,
    items: Annotated[int | None, Option(help="Trials by tree, if not the pilot's.")] = None,
    seed: o.Seed = None,
) -> None:
    """Find how many participants the next study needs, from the fit of a pilot."""
    import mptbayes as mpt

    pilot = mpt.load_fit(fit)
    o.show(
        mpt.sample_size(
            pilot, hypothesis, power=power, uncertainty=uncertainty, items=items, seed=seed
        )
    )
