"""Input that is almost something else is refused, never read as that."""

import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.examples import BODY

H = "hit,miss,fa,cr"
PEOPLE = f"name,{H}\na,8,2,3,7\nb,6,4,1,9\nc,7,3,2,8\n"


def rows(template, *axes):
    return "".join(template.format(*key) + ",8,2,3,7\n" for key in pd.MultiIndex.from_product(axes))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (PEOPLE + "Total,21,9,6,24\nMean,7,3,2,8\n", {}, "summary row"),
        (PEOPLE + "Total young,30,9,6,24\n", {}, "summary row"),
        (f"name,cond,{H}\n" + rows("{},{}", list("abcdef"), [1, 2])[:-12], {}, "within="),
        (f"name,a,b,{H}\n" + rows("{},{},{}", list("abcdef"), [1, 2], [1, 2]), {}, "within="),
        ("s1,young,8,2,,\ns2,old,6,4,1,9\n", {"columns": ["id", "g", *H.split(",")]}, "missing"),
        ("id;hit;miss;fa;cr\n1;1.000;200;300;900\n", {}, "thousands"),
        (
            "workerId,category\na,hit\na,cr\nb,hit\nb,fa\n",
            {"function": mpt.read_trials},
            "workerId",
        ),
        ("id,name,category\n1,a,hit\n2,a,cr\n", {"function": mpt.read_trials}, "participant="),
        ("vp,category,n_responses\n1,hit,8\n1,cr,3\n", {"function": mpt.read_trials}, "count="),
    ],
)
def test_tables(read, text, options, message):
    with pytest.raises(mpt.MPTError, match=message):
        read(text, **options)


def test_a_sparse_first_row_is_data_and_numeric_labels_stay_apart(read):
    text = "s1,1.1,f,de,,8,2,3,7\ns2,1.10,m,de,x,6,4,1,9\n"
    assert list(
        read(text, columns=["id", "g", "a", "b", "c", *H.split(",")]).sample.groups("g")
    ) == ["1.1", "1.10"]


def test_covariate_files(read, tmp_path):
    def joined(source):
        if isinstance(source, str):
            (tmp_path / "c.csv").write_text(source)
        return read(
            PEOPLE,
            participant="name",
            covariates=tmp_path / "c.csv" if isinstance(source, str) else source,
        )

    for text in ('"","x"\n"1",0.5\n"2",0.25\n"3",1.5\n', "x\n0,5\n0,25\n1,5\n"):
        assert joined(text).to_frame()["x"].tolist() == [0.5, 0.25, 1.5]
    for source in ("code,x\nc,1\na,2\nb,3\n", pd.DataFrame({"x": [1, 2, 3]}, list("cab"))):
        with pytest.raises(mpt.MPTError, match="another order"):
            joined(source)


@pytest.mark.parametrize("head", ["8\nLure yes b\nlure no (1-b)\n", "old hit Dx*g\n"])
def test_stray_first_branches(head):
    with pytest.raises(mpt.MPTError, match="sum to 1"):
        mpt.parse_model(head + BODY)


def test_formulas(recognition, two_groups):
    for formula in ("D ~ age group", "D ~ (1|item) age"):
        with pytest.raises(mpt.MPTError, match=r"Put \+"):
            mpt.LatentTrait(recognition, formulas=formula)
    frame = two_groups.to_frame().assign(
        school=lambda f: f.index // 10, participant=lambda f: f.index % 10
    )
    data = mpt.read_data(
        frame.assign(padded=[f"{k:02}" for k in range(40)], sex=["f", "m", "NA", "f"] * 10),
        recognition,
        participant=["school", "participant"],
    )

    def design(formula):
        return mpt.LatentTrait(recognition, formulas=formula)._analysis(data.sample).design

    assert len(design("D ~ (1 | school)").crossed) == 1
    assert design("D ~ padded").predictors["padded"].centre == 19.5
    with pytest.raises(mpt.MPTError, match="'NA'"):
        design("D ~ sex")


def test_a_null_that_fixes_a_parameter_drops_what_was_said_about_it(recognition):
    planned = mpt.LatentTrait(
        recognition,
        common="g",
        formulas=["D + g ~ age", "g ~ x"],
        priors=mpt.Priors(mu={"g": mpt.Normal()}),
    )
    null = planned._restricted(["g = 0.5"], [], ["D ~ age + x", "g ~ age + x"])
    assert (null.common, null.model.parameters) == ((), ("D",))
    assert null.formulas == ("D ~ age + x", "D ~ 1")


def test_a_long_order_is_not_mistaken_for_one_that_cannot_hold():
    names = [f"p{k}" for k in range(9)]
    model = mpt.parse_model("".join(f"t{p} {p}y {p}\nt{p} {p}n (1-{p})\n" for p in names))
    counts = {f"{p}y": [100 * k + 100] for k, p in enumerate(names)}
    counts |= {f"{p}n": [900 - 100 * k] for k, p in enumerate(names)}
    fit = mpt.NonHierarchical(model).fit(pd.DataFrame(counts), seed=1)
    assert fit.probability(" < ".join(names))["probability"].item() > 0.99


def test_wrong_arguments(recognition, two_groups, trait_fit):
    for call in (
        lambda: two_groups.exclude("fa / (fa + cr) > 0,5"),
        lambda: trait_fit.probability("D > 0"),
        lambda: trait_fit.prior_sensitivity(priors="treebugs"),
        lambda: recognition.for_conditions(2),
        lambda: mpt.read_data(two_groups.to_frame(), recognition, columns=4),
        lambda: mpt.MaximumLikelihood(recognition).fit(two_groups).check_fit(power="2/3"),
        lambda: mpt.power(recognition, "g = 0", values={"D": 0.5, "g": 0.1}, items=100, target=0.8),
    ):
        with pytest.raises(mpt.MPTError):
            call()
