"""python -m mptbayes.app.worker FOLDER: run the plan there, in a process that can be cancelled.

It prints a line of JSON for its progress and for an error, and writes its results beside the plan.
"""

import json
import sys
from pathlib import Path
from typing import Any

from mptbayes.errors import MPTError
from mptbayes.progress import listening

FIT, FINDINGS, REPORTS = "fit.nc", "findings.html", ("report.html", "report.docx", "report.xlsx")


def _say(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def _work(folder: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from mptbayes.app.draft import PLAN
    from mptbayes.estimators.loading import load_fit
    from mptbayes.formats.files import write_together
    from mptbayes.output.reports.page import as_page
    from mptbayes.output.reports.saving import content_for
    from mptbayes.plans.running import carried_out, plan_report
    from mptbayes.plans.schema import read_plan
    from mptbayes.plans.specification import Specification

    specification = Specification(read_plan(folder / PLAN), folder / PLAN)
    earlier = load_fit(folder / FIT) if (folder / FIT).exists() else None
    found = carried_out(specification, fit=earlier)
    report = plan_report(found, specification, specification.data_fingerprints())
    files = {name: content_for(name, report) for name in REPORTS}
    files |= {FIT: found.fit._as_netcdf(), FINDINGS: as_page(report, whole=False).encode()}
    write_together({folder / name: content for name, content in files.items()})


if __name__ == "__main__":
    try:
        with listening(lambda share, text: _say(share=share, text=text)):
            _work(Path(sys.argv[1]))
    except MPTError as error:
        _say(error=str(error))
