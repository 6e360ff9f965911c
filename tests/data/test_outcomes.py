"""Reading response times, and the models that have them."""

import pandas as pd
import pytest

import mptbayes as mpt
from tests.support.timed import GPT, RECOGNITION, RT_MPT, family

TABLE = "id,category,rt\n1,hit,512\n1,miss,{}\n2,cr,640\n2,fa,150\n3,hit,90\n"


@pytest.fixture
def read(tmp_path):
    def reading(cell="700", text=TABLE, **options):
        (tmp_path / "t.csv").write_text(text.format(cell))
        return mpt.read_trials(
            tmp_path / "t.csv", RT_MPT, **{"outcome": "rt", "participant": "id"} | options
        )

    return reading


@pytest.mark.parametrize(
    ("cell", "remedy"),
    [
        ("0", "exclude_trials"),
        ("-99", "exclude_trials"),
        ("", "drop_missing"),
        ("slow", "no number"),
    ],
)
def test_a_bad_time_is_refused_with_its_place_and_a_remedy(read, cell, remedy):
    with pytest.raises(mpt.MPTError, match=rf"t.csv, line 3, column 'rt'.*{remedy}"):
        read(cell)


def test_trials_that_are_left_out_are_recorded(read):
    data = read("NA", drop_missing=True, exclude_trials="rt < 200")
    assert data.to_trials()["rt"].tolist() == [512, 640]
    assert data.left_out.to_numpy().tolist() == [
        [2, "trials for which rt < 200"],
        [1, "trial without a value of rt"],
    ]
    assert data.excluded["participant"].tolist() == ["3"]
    with pytest.raises(mpt.MPTError, match="every trial"):
        read(exclude_trials="rt > 3")


def test_the_unit_is_stated_and_never_guessed(read):
    with pytest.raises(mpt.MPTError, match="unit='ms' or unit='s'"):
        mpt.LatentTrait(RT_MPT).fit(read())
    with pytest.raises(mpt.MPTError, match="median would be 512 s"):
        read(unit="s")
    assert read(text=TABLE.replace("rt", "RT (ms)"), outcome="rt (ms)").sample.outcome.unit == "ms"
    assert read("-3", unit=100).sample.outcome.unit == 100


def test_decimal_commas_are_read_and_thousands_are_not_guessed(read):
    seconds = read(text="id;category;rt\n1;hit;0,512\n1;cr;1,2\n", unit="s")
    assert seconds.to_trials()["rt"].tolist() == [0.512, 1.2]
    with pytest.raises(mpt.MPTError, match="thousands"):
        read(text="id;category;rt\n1;hit;512\n1;cr;1,204\n", unit="ms")


def test_counts_alone_do_not_serve_a_model_of_times():
    with pytest.raises(mpt.MPTError, match="outcome='rt'"):
        mpt.MaximumLikelihood(RT_MPT).fit(mpt.example_data(RECOGNITION))
    with pytest.raises(mpt.MPTError, match="BetaMPT is for models of counts"):
        mpt.BetaMPT(RT_MPT)


def test_rtmpts_files_bring_responses_codes_and_unit():
    mdl = mpt.parse_model("d+(1-d)*g ; 0\n(1-d)*(1-g) ; 1\n\n(1-d)*g\nd+(1-d)*(1-g) ; 1")
    assert dict(mdl.description.responses) == {"1": "0", "2": "1", "3": "0", "4": "1"}
    eqn = mpt.parse_model("a;yes;p\na;no;(1-p)\nresp: a;no;1").with_process_times()
    assert {"motor_0", "motor_1"} < set(eqn.parameters)
    table = pd.DataFrame({"subj": 0, "group": 0, "tree": [0, 1, 1], "cat": [1, 2, 3], "rt": 500})
    data = mpt.read_trials(table, mdl, category="cat", outcome="rt")
    assert data.counts.iloc[0].tolist() == [0, 1, 1, 1]
    assert data.sample.outcome.unit == "ms"


def test_gpts_files_are_read_as_people_save_them():
    clean, text = family("exgauss")[0], GPT.format("mu, s, t1", "mu, s, t2")
    messy = "My model\r\nTree;Category;Branch;Latent\r\n\r\n" + text.replace("\n", "; # x\r\n")
    assert mpt.parse_model(messy, latent="ExGauss") == clean
    with pytest.raises(mpt.MPTError, match="latent="):
        mpt.parse_model(text)
    with pytest.raises(mpt.MPTError, match=r"line 1: normal takes 2 arguments \(mean, SD\)"):
        mpt.parse_model(text, latent="normal")
    with pytest.raises(mpt.MPTError, match="tau must be above 0"):
        clean.restrict("t1 = 0").identifiability()


def test_parameters_take_the_unit_of_their_argument():
    model = mpt.parse_model(GPT.format("m, s, t", "m + extra, k * s, t2"), latent="exgauss")
    model = model.define("t2 = t + more", positive="more")
    kinds = dict.fromkeys(["m", "s", "t", "more"], "time")
    assert dict(model.forest.definitions.links) == kinds | {"extra": "signed time", "k": "positive"}


def test_times_can_be_tied_and_suppressed():
    assert RT_MPT.forest.splits.withheld == ("tau_D_minus", "tau_g_plus", "tau_g_minus")
    suppressed = RT_MPT.restrict("tau_D_minus = 0", "g = 0.5", "tau_g_plus = tau_g_minus")
    assert set(suppressed.parameters) == {"D", "motor", "motor_sd", "tau_D_plus", "tau_g_plus"}
    assert not suppressed.forest.splits.withheld
    assert suppressed.probabilities({"D": 0.6})["hit"] == pytest.approx(0.8)


def test_times_identify_what_counts_cannot():
    text = "t; yes; p; m1, s\nt; yes; (1-p)*q; {}, s\nt; no; (1-p)*(1-q); m2, s"
    assert mpt.parse_model(text.format("m2"), latent="normal").identifiability()
    assert mpt.parse_model(text.format("m1"), latent="normal").identifiability().confounded == (
        "p",
        "q",
    )
