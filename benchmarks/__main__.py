"""python -m benchmarks [SECTION...]: time the package, and print Markdown tables."""

import sys
import tempfile
from pathlib import Path

from benchmarks import measures
from benchmarks.features import features
from benchmarks.limits import near_limits
from benchmarks.tables import print_table
from benchmarks.wider_models import response_times, wider_models

SECTIONS = {
    section.__name__: section
    for section in (
        measures.sampling,
        measures.other_models,
        measures.against_jags,
        measures.new_process,
        measures.overheads,
        measures.scaling,
        measures.maximum_likelihood,
        measures.reading,
        measures.analyses,
        features,
        wider_models,
        response_times,
        near_limits,
        measures.convergence,
    )
}


def main(sections: list[str]) -> None:
    if not set(sections) <= set(SECTIONS):
        sys.exit(f"Choose sections from: {', '.join(SECTIONS)}")
    for name in sections or SECTIONS:
        print(f"\n## {name}\n")
        with tempfile.TemporaryDirectory() as folder:
            print_table(SECTIONS[name](Path(folder)))


main(sys.argv[1:])
