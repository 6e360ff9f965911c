"""Small models and tables that several test files use."""

import mptbayes as mpt

BODY = "old hit D\nold hit (1-D)*g\nold miss (1-D)*(1-g)\nnew fa g\nnew cr (1-g)"
CLEAN = (
    "id,group,age,hit,miss,cr,fa\n"
    "007,NA,21.5,8,2,7,3\n"
    "08,None,30.25,6,4,9,1\n"
    "x,jünger,44.5,10,0,5,5\n"
)

TRIALS = (
    "vp,word,type,said,cat,sex\n"
    "1,a,old,yes,hit,f\n"
    "1,b,new,yes,fa,f\n"
    "2,a,new,no,cr,m\n"
    "2,b,old,no,miss,m\n"
    "1,c,old,yes,hit,f\n"
)
TABLE_1 = {"a": [0.2, 0.2, 0.8, 0.8], "b": [0.2, 0.8, 0.2, 0.8], "c": [0.2, 0.8, 0.8, 0.2]}


def pairs_model(n_lines=7):
    return mpt.parse_model(
        "\n".join(mpt.builtin_model("pair_clustering").to_eqn().splitlines()[:n_lines])
    )
