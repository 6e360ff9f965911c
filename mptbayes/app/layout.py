"""The page. Its fields are named for what they become in a plan."""

from typing import Any

from shiny import ui

from mptbayes.app.draft import ESTIMATORS, OWN_MODEL, TABLE_ENDINGS, constants_of
from mptbayes.library import builtin_models
from mptbayes.output.reports.page import style

FIRST_MODEL = "2ht"
NO_COLUMN = {"": "(none)"}
_STYLE = """
body { max-width: 80rem; margin: auto; }
.step > h2 { font-size: 1.5rem; border-bottom: 2px solid #0072b2; margin: 2rem 0 1rem; }
.step .shiny-input-container { width: 100%; }
.step textarea { font-family: monospace; }
.step img { max-width: 100%; }
.step pre { white-space: pre-wrap; }
.problem { border: 2px solid #d55e00; background: #fff3ea; padding: 0.6rem; }
.step { overflow-wrap: anywhere; }
.scroll { overflow-x: auto; }
.btn { margin: 0 0.4rem 0.6rem 0; }
.irs-line:focus-visible, .btn-file:focus-within { outline: 3px solid #0072b2; }
"""


def _step(title: str, fields: list[Any], shown: list[Any]) -> Any:
    columns = ui.layout_columns(
        ui.div(*fields), ui.div(*shown), col_widths=(4, 8), fill=False, fillable=False
    )
    return ui.tags.section(ui.h2(title), columns, class_="step")


def _lines(name: str, label: str, example: str, rows: int = 2, value: str = "") -> Any:
    return ui.input_text_area(
        name, label, value, placeholder=example, rows=rows, spellcheck="false", resize="vertical"
    )


def _live(name: str) -> Any:
    return ui.div(ui.output_ui(name), aria_live="polite")


def _model() -> Any:
    titles = builtin_models()
    with_constants = [name for name in titles if constants_of(name)]
    fields = [
        ui.input_select(
            "model",
            "Model",
            {OWN_MODEL: "My own: type or upload it"} | titles,
            selected=FIRST_MODEL,
        ),
        ui.panel_conditional(
            f"{with_constants}.includes(input.model)",
            ui.input_text("constants", "The design's constants"),
        ),
        ui.panel_conditional(
            f"input.model == '{OWN_MODEL}'",
            ui.input_file("model_file", "A model file (.eqn, .txt, .mpt)"),
            _lines(
                "equations",
                "Tree, category and branch on each line",
                "old hit D\nold hit (1-D)*g",
                8,
            ),
        ),
        _lines(
            "restrictions",
            "Restrictions, which hold for everyone",
            "a = b\ng = 0.5",
            value="Do = Dn",
        ),
        _live("model_status"),
        ui.output_ui("sliders"),
    ]
    return _step("1. Model", fields, [ui.output_ui("tree")])


def _data() -> Any:
    layouts = {
        "counts": "Counts, with a column for each category",
        "trials": "A row for each trial",
    }
    orders = {"": "By their names", "model": "In the model's order", "sorted": "In MPTinR's order"}
    hidden = {"": "Ask if there are any", "keep": "Keep them", "drop": "Leave them out"}
    fields = [
        ui.input_file(
            "table_file", "A table (CSV, Excel, SPSS, R, multiTree)", accept=list(TABLE_ENDINGS)
        ),
        ui.input_action_button("example", "Use a simulated example"),
        ui.input_radio_buttons("layout", "The table has", layouts),
        ui.panel_conditional(
            "input.layout == 'trials'",
            ui.input_select("stimulus", "Column of stimulus types", NO_COLUMN),
            ui.input_select("response", "Column of responses or categories", NO_COLUMN),
            _lines(
                "mapping", "Their categories, unless named as in the model", "old, yes = hit", 4
            ),
            ui.input_checkbox("drop_missing", "Leave out trials without a response"),
        ),
        ui.input_select("participant", "Column of participants", NO_COLUMN),
        ui.input_checkbox_group("within", "Columns of conditions within participants", []),
        _lines("exclude", "Leave out participants for whom", "fa >= hit"),
        ui.tags.details(
            ui.tags.summary("More ways to read the table"),
            ui.input_select("columns", "Find the categories' columns", orders),
            ui.input_text("sheet", "Sheet of a workbook, or table of an R file"),
            ui.input_select("hidden_rows", "Hidden rows of a workbook", hidden),
        ),
    ]
    return _step("2. Data", fields, [_live("data_status"), ui.output_ui("preview")])


def _analysis() -> Any:
    fields = [
        ui.input_select(
            "estimator", "Estimator", {name: own[0] for name, own in ESTIMATORS.items()}
        ),
        ui.input_select("group", "Column of independent groups", NO_COLUMN),
        ui.panel_conditional(
            "input.within.length > 0 && !input.formulas.trim()",
            ui.input_checkbox_group("shared", "Parameters that the conditions share", []),
        ),
        ui.tags.details(
            ui.tags.summary("Covariates, seed and title"),
            _lines(
                "formulas", "Formulas. With any, conditions count only if one names them", "D ~ age"
            ),
            ui.input_numeric("seed", "Seed", 1, min=0, step=1),
            ui.input_text("title", "Title of the report", "MPT analysis"),
        ),
    ]
    buttons = [
        ui.input_action_button("fit", "Fit", class_="btn-primary"),
        ui.input_action_button("cancel", "Cancel"),
    ]
    return _step("3. Analysis", fields, [_live("analysis_status"), *buttons, _live("fit_status")])


def _results() -> Any:
    question = [
        _lines(
            "hypotheses",
            "Hypotheses about the population, one on each line",
            "D[young] > D[old]\ng = 0.5",
        ),
        ui.input_action_button("test", "Test"),
        _live("test_status"),
    ]
    parts = [*question, ui.output_ui("downloads"), ui.output_ui("findings")]
    return ui.tags.section(ui.h2("4. Results"), *parts, class_="step")


def page() -> Any:
    steps = ui.tags.main(
        ui.h1("mptbayes", class_="mt-3"), _model(), _data(), _analysis(), _results()
    )
    return ui.page_fluid(
        ui.tags.style(ui.HTML(_STYLE + style())), steps, title="mptbayes", lang="en"
    )
