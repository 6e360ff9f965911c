"""Models of recognition with response times, and simulated data for them."""

import numpy as np
from scipy import stats

import mptbayes as mpt

RECOGNITION = mpt.builtin_model("2ht").restrict("Do = Dn").rename(Do="D")
RT_MPT = RECOGNITION.with_process_times()
MEDIANS = {"D": 0.6, "g": 0.4, "motor": 450, "motor_sd": 60, "tau_D_plus": 120}
MEDIANS |= {"tau_D_minus": 100, "tau_g_plus": 200, "tau_g_minus": 260}
# The arguments for detection and for guessing, and their values in ms.
FAMILIES = {
    "normal": ("m, s", "m + extra, s", {"m": 600, "s": 90, "extra": 150}),
    "exgauss": ("mu, s, t1", "mu, s, t2", {"mu": 500, "s": 60, "t1": 120, "t2": 300}),
    "lognormal": ("m1, s, t0", "m2, s, t0", {"m1": 5.7, "m2": 6.2, "s": 0.5, "t0": 300}),
    "gamma": ("k, b1, t0", "k, b2, t0", {"k": 3, "b1": 100, "b2": 170, "t0": 300}),
    "wald": ("m1, k, t0", "m2, k, t0", {"m1": 300, "m2": 500, "k": 1200, "t0": 300}),
}
GPT = """old; hit; D; {0}
old; hit; (1-D)*g; {1}
old; miss; (1-D)*(1-g); {1}
new; cr; D; {0}
new; cr; (1-D)*(1-g); {1}
new; fa; (1-D)*g; {1}"""


def family(name):
    """The model, and its parameters' values."""
    detect, guess, values = FAMILIES[name]
    return mpt.parse_model(GPT.format(detect, guess), latent=name), {"D": 0.6, "g": 0.4} | values


def simulated(model, medians, participants=1, items=30, sigma=0.0, seed=1):
    population = mpt.Population.latent_trait(median=medians, sigma=sigma)
    return mpt.simulate(
        model, population, participants=participants, items=items, unit="ms", seed=seed
    )


def get_probits(forest, values):
    return np.array([forest.link(name).inverse(values[name]) for name in forest.parameters])


def get_scipy_family(name, v):
    """The distributions of detection and of guessing."""
    return {
        "normal": lambda k: stats.norm(v["m"] + v["extra"] * (k == "2"), v["s"]),
        "exgauss": lambda k: stats.exponnorm(v[f"t{k}"] / v["s"], v["mu"], v["s"]),
        "lognormal": lambda k: stats.lognorm(v["s"], v["t0"], np.exp(v[f"m{k}"])),
        "gamma": lambda k: stats.gamma(v["k"], v["t0"], v[f"b{k}"]),
        "wald": lambda k: stats.invgauss(v[f"m{k}"] / v["k"], v["t0"], v["k"]),
    }[name]
