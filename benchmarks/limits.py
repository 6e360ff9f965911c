"""Input just below each limit of docs/files.md: the time and memory to read it and to fit it."""

import copy
import io
import itertools
import re
import resource
import time
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import rdata
from javaobj import v3 as java

import mptbayes as mpt
from benchmarks.slow_cases import RECOGNITION, Calls, warm_up
from benchmarks.tables import Rows
from benchmarks.workloads import SHARED, simulated
from mptbayes import limits


def _fits(label: str, model: mpt.Model, items: int = 40, *kinds: Any) -> Calls:
    data = simulated("", model, 30, items).data
    for kind in kinds or (mpt.MaximumLikelihood, mpt.LatentTrait):
        yield f"{label}: {kind.__name__}", partial(_summarised, kind(model), data)


def _summarised(estimator: Any, data: mpt.Data) -> Any:
    (fit := estimator.fit(data, seed=1)).summary()
    return fit


def _chain(length: int) -> mpt.Model:
    """Up to `length` attempts, which alternate between two processes."""
    failures = [f"(1-{'ab'[k % 2]})" for k in range(length)]
    lines = [f"t c{k} {'*'.join([*failures[:k], 'ab'[k % 2]])}" for k in range(length)]
    return mpt.parse_model("\n".join([*lines, f"t none {'*'.join(failures)}"]))


def _copies(count: int, **options: Any) -> mpt.Model:
    return RECOGNITION.for_conditions([f"c{k}" for k in range(count)], **options)


def _many_branches(suffix: str = "") -> str:
    names = [f"{'abcd'[j % 4]}{suffix}" for j in range(13)]
    ways = itertools.product(*((name, f"(1-{name})") for name in names))
    return "\n".join(f"t c{k // 512} {'*'.join(way)}" for k, way in enumerate(ways))


def model_files(folder: Path) -> Calls:
    text = _many_branches("_" * 14)
    (path := folder / "long.eqn").write_text(text.ljust(limits.MODEL_BYTES - 1))
    yield "A model file: read_model", partial(mpt.read_model, path)
    (rules := folder / "long.restr").write_text("Do = Dn\n" * (limits.MODEL_BYTES // 8))
    reading = partial(mpt.parse_model, mpt.builtin_model("2ht").to_eqn(), restrictions=rules)
    yield "A restriction file: parse_model", reading


def project(folder: Path) -> Calls:
    """A real one, whose data set gains lines of 12 bytes."""
    if SHARED.is_dir():
        saved = java.loads((SHARED / "jdm-strategies/jdm-TTB.mpt").read_bytes())
        lines = saved.data.elementData.data[0].elementData.data
        lines += [copy.copy(lines[-1]) for _ in range((limits.PROJECT_BYTES - 10_000) // 12)]
        (path := folder / "long.mpt").write_bytes(java.dumps(saved))
        yield "A multiTree project: read_model", partial(mpt.read_model, path)


def equations(_: Path) -> Calls:
    depth, power = limits.NESTING - 1, limits.EXPONENT
    nested = f"t yes {'a+(1-a)*(' * depth}b{')' * depth}\nt no (1-a)^{depth}*(1-b)"
    for label, text in [
        ("Nested brackets", f"{nested}\nu hit b\nu miss (1-b)"),
        ("An exponent", f"t all a^{power}\nt some 1-a^{power}\nu hit a\nu miss (1-a)"),
    ]:
        yield f"{label}: parse_model", partial(mpt.parse_model, text)
        yield from _fits(label, mpt.parse_model(text))
    yield from _fits("Factors in a branch", _chain(limits.FACTORS_IN_BRANCH))


def branches(_: Path) -> Calls:
    return _fits("8,192 branches", mpt.parse_model(_many_branches()))


def categories(_: Path) -> Calls:
    return _fits("Categories", _copies(limits.CATEGORIES // 4, shared=["D", "g"]), 10)


def parameters(_: Path) -> Calls:
    kinds = mpt.MaximumLikelihood, mpt.NonHierarchical
    return _fits("Parameters", _copies(limits.PARAMETERS // 2), 20, *kinds)


def small_tables(folder: Path) -> Calls:
    names = list("abcdefg")[: limits.OUTCOMES - 1]
    lines = [*(f"t c{name} {name}" for name in names), f"t rest (1-{'-'.join(names)})"]
    node = mpt.parse_model("\n".join(lines))
    counts = np.random.default_rng(1).poisson(8, (30, len(lines)))
    fitting = partial(mpt.LatentTrait(node).fit, pd.DataFrame(counts, None, node.categories))
    yield "Outcomes of a node: LatentTrait", partial(fitting, seed=1)
    yield from _fits("One count", RECOGNITION, limits.COUNT)
    sites = simulated("", RECOGNITION, 4 * limits.FACTOR_LEVELS, 40).data.to_frame()
    sites["site"] = [f"site{k // 4}" for k in range(len(sites))]
    by_site = mpt.LatentTrait(RECOGNITION, formulas="D ~ site")
    yield "Levels of a factor: LatentTrait", partial(by_site.fit, sites, seed=1)
    table = simulated("", RECOGNITION, 30, 40).data.to_frame()
    others = pd.DataFrame(np.ones((30, limits.COLUMNS - 10), int)).add_prefix("x")
    table.join(others).to_csv(wide := folder / "wide.csv", index=False)
    yield "Columns: read_data", partial(mpt.read_data, wide, RECOGNITION)


def _trials() -> Iterable[tuple[str, str, str, int]]:
    """400 for each participant, without end."""
    return (
        (f"participant{k // 400}", RECOGNITION.categories[k % 4], f"word{k % 400}", k % 997 + 300)
        for k in itertools.count()
    )


def _write_up_to(size: int, file: Any, lines: Iterable[str]) -> None:
    for batch in itertools.batched(lines, 1000, strict=False):
        if (size := size - len(content := "".join(batch).encode())) < 0:
            return
        file.write(content)


def data_file(folder: Path) -> Calls:
    lines = (f"{person},{category},{word},{rt}\r\n" for person, category, word, rt in _trials())
    with (path := folder / "long.csv").open("wb") as file:
        _write_up_to(limits.DATA_BYTES, file, itertools.chain(["id,category,word,rt\r\n"], lines))
    yield "A data file: read_trials", partial(mpt.read_trials, path, RECOGNITION)


def workbook(folder: Path) -> Calls:
    """Excel's million rows, as wide as the limit allows. A library would take minutes to write."""
    book, name = openpyxl.Workbook(), "xl/worksheets/sheet1.xml"
    book.active.append(["id", "hit", "miss", "fa", "cr", *"abcdefghijklmno"])
    book.save(empty := io.BytesIO())
    rows = (
        f'<row r="{row}">'
        + "".join(
            f'<c r="{letter}{row}"><v>{row % 29 + k if k else row}</v></c>'
            for k, letter in enumerate("ABCDEFGHIJKLMNOPQRST")
        )
        + "</row>"
        for row in itertools.count(2)
    )
    path = folder / "long.xlsx"
    with zipfile.ZipFile(empty) as parts, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as full:
        for other in set(parts.namelist()) - {name}:
            full.writestr(other, parts.read(other))
        start, *end = parts.read(name).partition(b"</sheetData>")
        with full.open(name, "w") as sheet:
            sheet.write(start)
            _write_up_to(limits.DATA_BYTES - 100_000, sheet, rows)
            sheet.write(b"".join(end))
    yield "A workbook: read_data", partial(mpt.read_data, path, RECOGNITION)


def mdt_file(folder: Path) -> Calls:
    blocks = (f"{k}\nhit {k % 29}\nmiss 12\nfa 5\ncr {k % 31}\n===\n" for k in itertools.count())
    with (path := folder / "long.mdt").open("wb") as file:
        _write_up_to(limits.MDT_BYTES, file, blocks)
    yield "An .mdt file: read_data", partial(mpt.read_data, path, RECOGNITION)


def r_file(folder: Path) -> Calls:
    """One row, whose texts and number of rows are then multiplied. The library writes slowly."""
    row = pd.DataFrame({"id": "one", "category": "hit", "word": "cat"}, range(1, 2), dtype=object)
    rdata.write_rds(path := folder / "long.rds", row, compression=None)
    rows = limits.TEXTS_IN_R_FILE // 3 - 10
    texts = re.compile(rb"\0\0\0\x01(.{4}\0\0\0\x03(one|hit|cat))", re.DOTALL)
    content = path.read_bytes().replace(b"\xff" * 4, (-rows).to_bytes(4, signed=True))
    path.write_bytes(texts.sub(lambda text: rows.to_bytes(4) + text[1] * rows, content))
    yield "Texts in an R file: read_trials", partial(mpt.read_trials, path, RECOGNITION)


def spss_file(folder: Path) -> Calls:
    """Rows of 40 bytes, repeated. The header's 81st byte starts their number."""
    rows, path = 100_000, folder / "long.sav"
    names = ["id", "category", "word", "rt"]
    pyreadstat.write_sav(pd.DataFrame(itertools.islice(_trials(), rows), columns=names), path)
    content, times = path.read_bytes(), limits.DATA_BYTES // (40 * rows) - 1
    with path.open("wb") as file:
        file.write(content[:80] + (rows * times).to_bytes(4, "little") + content[84 : -40 * rows])
        file.writelines([content[-40 * rows :]] * times)
    yield "An SPSS file: read_trials", partial(mpt.read_trials, path, RECOGNITION)


def cells(_: Path) -> Calls:
    model = _copies(100, shared=["D", "g"])
    shape = limits.CELLS // len(model.categories), len(model.categories)
    table = pd.DataFrame(np.random.default_rng(1).poisson(5, shape), None, model.categories)
    yield "Cells of counts: read_data", partial(mpt.read_data, table, model)
    yield (
        "Cells of counts: MaximumLikelihood",
        partial(_summarised, mpt.MaximumLikelihood(model), table),
    )


def timed_processes(_: Path) -> Calls:
    attempts = _chain(limits.TIMED_PROCESSES).with_process_times()
    data = mpt.example_data(attempts)
    yield "Timed processes: LatentTrait", partial(mpt.LatentTrait(attempts).fit, data, seed=1)


def timed_trials(_: Path) -> Calls:
    timed = RECOGNITION.with_process_times().restrict("tau_D_minus = 0")
    times = {
        "motor": 0.4,
        "motor_sd": 0.05,
        "tau_D_plus": 0.1,
        "tau_g_plus": 0.2,
        "tau_g_minus": 0.3,
    }
    people = mpt.Population.latent_trait(median={"D": 0.6, "g": 0.4} | times, sigma=0.1)
    many = mpt.simulate(
        timed, people, participants=limits.TIMED_TRIALS // 1000, items=500, unit="s", seed=1
    )
    yield "Trials with a time: MaximumLikelihood", partial(mpt.MaximumLikelihood(timed).fit, many)


CASES = (
    model_files,
    project,
    equations,
    branches,
    categories,
    parameters,
    small_tables,
    data_file,
    workbook,
    mdt_file,
    r_file,
    spss_file,
    cells,
    timed_processes,
    timed_trials,
)


def _measured(case: Callable[[Path], Calls], folder: Path) -> list[dict[str, Any]]:
    warm_up()
    rows = []
    for label, call in case(folder):
        start = time.process_time()
        converged = getattr(call(), "converged", True)
        rows.append({
            "case": label + ", not converged" * (not converged),
            "processor s": time.process_time() - start,
            "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        })  # fmt: skip
    return rows


def near_limits(folder: Path) -> Rows:
    """Each case has a new process, whose peak of memory is its own."""
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in CASES:
            yield from pool.submit(_measured, case, folder).result()
