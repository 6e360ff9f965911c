"""Long labels stay inside the figure, and other scripts get a font."""

import warnings

import matplotlib.pyplot as plt
import pytest
from matplotlib import font_manager
from matplotlib.text import Text

import mptbayes as mpt
from mptbayes.output.plots import text

LONG = [
    f"{age} adults, {load} attention at test"
    for age in ("Younger", "Older")
    for load in ("full", "divided")
]
CJK = ["年轻组", "老年组"]
PLOTS = [
    "estimates",
    "posteriors",
    "populations",
    "participants",
    "correlations",
    "frequencies",
    "covariances",
    "fit_statistics",
]


def fitted(labels, detection, hit):
    model = mpt.parse_model(
        mpt.builtin_model("2ht")
        .restrict("Do = Dn")
        .rename(Do=detection)
        .to_eqn()
        .replace("hit", hit)
    )
    people = mpt.Population.latent_trait(median={detection: 0.6, "g": 0.4}, sigma=0.4)
    data = mpt.simulate(model, dict.fromkeys(labels, people), participants=8, items=30, seed=1)
    return mpt.LatentTrait(model, group="group").fit(data, draws=50, seed=1)


def drawn(figure):
    """A missing glyph and a collapsed layout are warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        figure.canvas.draw()
    box, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(box.x0, box.y0, width - box.x1, height - box.y1) > -0.02
    titles = [ax.title.get_window_extent() for ax in figure.axes if ax.get_title()]
    assert all(title.count_overlaps(titles) == 1 for title in titles)
    return " ".join(one.get_text() for one in figure.findobj(Text)).replace("\n", " ")


def figures(fit):
    yield from (getattr(fit.plot, name)() for name in PLOTS)
    yield fit.model.plot()


def test_long_labels_fit():
    fit = fitted(
        LONG, "detection_of_old_items_from_the_first_study_list", "old_item_called_old_" * 2
    )
    *shown, _ = map(drawn, figures(fit))
    assert all(label in words for label in LONG for words in shown)


def test_chinese_labels_are_drawn():
    if not any(text._has(path, "年") for path in font_manager.findSystemFonts()):
        pytest.skip("needs a Chinese font")
    *shown, tree = map(drawn, figures(fitted(CJK, "记忆", "命中")))
    assert all(label in words for label in CJK for words in shown)
    assert "命中" in tree


def test_characters_that_no_font_has_stay_distinct():
    fit = fitted(["a\U0010fff0", "a\U0010fff1"], "D", "hit")
    with pytest.warns(UserWarning, match="No installed font"):
        figure = fit.plot.estimates()
    assert "a<U+10FFF0> a<U+10FFF1>" in drawn(figure)


def test_a_users_figure_keeps_its_size(trait_fit):
    figure, ax = plt.subplots(figsize=(1, 1))
    trait_fit.plot.estimates(ax=ax)
    assert figure.get_size_inches().tolist() == [1, 1]
