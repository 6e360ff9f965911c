"""Steps 1 to 3 of a browser tab: its fields become a plan, and each problem shows at its step."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from shiny import reactive, render, req, ui
from shiny.types import SilentException

from mptbayes.app import draft, views
from mptbayes.app.layout import FIRST_MODEL, NO_COLUMN
from mptbayes.data.groups import checked_groups
from mptbayes.dataset import Data, sample_of
from mptbayes.errors import MPTError, counted
from mptbayes.estimators.bayesian import BayesianEstimator
from mptbayes.formats.table import distinct_labels
from mptbayes.library import builtin_from_text, builtin_texts
from mptbayes.model import Model
from mptbayes.simulation import example_data

_EXAMPLE = "simulated_example.csv"


class Fields:
    """Reading a field makes the reader depend on it alone."""

    def __init__(self, inputs: Any) -> None:
        self._inputs = inputs

    def __getitem__(self, name: str) -> Any:
        return self._inputs[name]()


def shown(folder: Path, view: Callable[[], Any]) -> Any:
    """The view, or the problem that prevents it."""
    try:
        return view()
    except MPTError as error:
        return views.problem(draft.for_readers(str(error), folder))


def earlier[T](step: Callable[[], T]) -> T:
    """An earlier step shows its own problem, and later ones wait for it."""
    try:
        return step()
    except MPTError:
        raise SilentException from None


def model_step(inputs: Any, folder: Path) -> Callable[[], tuple[dict[str, Any], Model]]:
    fields: Any = Fields(inputs)
    upload_error, names, positions = (
        reactive.value(""),
        reactive.value[tuple[str, ...]](()),
        dict[str, float](),
    )

    last = [FIRST_MODEL]

    def usual_restrictions(name: str) -> str:
        return "\n".join(builtin_from_text(f"{name}:{draft.constants_of(name)}").usual_restrictions)

    @reactive.calc
    def model() -> tuple[dict[str, Any], Model]:
        section = draft.model_section(fields)
        return section, draft.specified(folder, model=section).model

    @reactive.effect
    @reactive.event(inputs.model, ignore_init=True)
    def offer_restrictions() -> None:
        name, constants = inputs.model(), draft.constants_of(inputs.model())
        if name == draft.OWN_MODEL:
            # The model that was on show is a start for one's own.
            if not (inputs.equations().strip() or draft.constants_of(last[0])):
                ui.update_text_area("equations", value=builtin_texts()[last[0]])
            return
        last[0] = name
        ui.update_text("constants", value=constants)
        ui.update_text_area("restrictions", value=usual_restrictions(name))

    @reactive.effect
    @reactive.event(inputs.model_file)
    def take_file() -> None:
        (file,) = inputs.model_file()
        try:
            ui.update_text_area("equations", value=draft.model_text(Path(file["datapath"])))
            upload_error.set("")
            # Restrictions that were only offered belong to the model that this one replaces.
            if inputs.restrictions() == usual_restrictions(last[0]):
                ui.update_text_area("restrictions", value="")
        except MPTError as error:
            upload_error.set(str(error).replace(file["datapath"], file["name"]))

    @reactive.effect
    def follow_parameters() -> None:
        found = earlier(model)[1].parameters
        with reactive.isolate():
            if found != names():
                names.set(found)
                ui.update_checkbox_group(
                    "shared", choices=list(found), selected=list(inputs.shared())
                )

    @render.ui
    def model_status() -> Any:
        def view() -> Any:
            verdict = model()[1].identifiability()
            freedom = counted(verdict.df, "degree of freedom", "degrees of freedom")
            return ui.p(f"The model is identified, with {freedom}." if verdict else repr(verdict))

        return ui.div(views.problem(upload_error()) if upload_error() else "", shown(folder, view))

    @render.ui
    def sliders() -> Any:
        return views.sliders(names(), positions)

    @render.ui
    def tree() -> Any:
        own = earlier(model)[1]
        if len(own.parameters) > views.MOST_SLIDERS:
            return views.tree(own, None)
        values = {name: inputs[f"slider{k}"]() for k, name in enumerate(own.parameters)}
        positions.update(values)
        return shown(folder, lambda: views.tree(own, values))

    return model


def data_step(
    inputs: Any, folder: Path, model: Callable[[], tuple[dict[str, Any], Model]]
) -> Callable[[], tuple[dict[str, Any], Data]]:
    fields: Any = Fields(inputs)
    # A file that is loaded again may have changed, so its name comes with a count.
    file, upload_error = reactive.value(("", 0)), reactive.value("")

    def take(name: str, write: Callable[[Path], object]) -> None:
        write(folder / name)
        upload_error.set("")
        file.set((name, file()[1] + 1))

    @reactive.effect
    @reactive.event(inputs.table_file)
    def take_file() -> None:
        (own,) = inputs.table_file()
        try:
            take(draft.table_name(own["name"]), lambda path: shutil.copy(own["datapath"], path))
        except MPTError as error:
            upload_error.set(str(error))

    @reactive.effect
    @reactive.event(inputs.example)
    def take_example() -> None:
        table = example_data(earlier(model)[1]).to_frame()
        table.insert(1, "group", ["first", "second"] * (len(table) // 2))
        take(_EXAMPLE, lambda path: table.to_csv(path, index=False))
        ui.update_radio_buttons("layout", selected="counts")

    @reactive.calc
    def table() -> Any:
        return draft.table_at(folder / req(file()[0]), fields)

    @reactive.effect
    def offer_columns() -> None:
        names, categories = (
            list(dict.fromkeys(filter(None, earlier(table).names))),
            earlier(model)[1].categories,
        )
        choices = {name: name for name in names if name not in categories}
        with reactive.isolate():
            for field in ("participant", "stimulus", "response", "group"):
                none = {"": "(find it)"} if field == "participant" else NO_COLUMN
                kept = fields[field] if fields[field] in choices else ""
                ui.update_select(field, choices=none | choices, selected=kept)
            ui.update_checkbox_group("within", choices=choices, selected=list(fields["within"]))

    @reactive.calc
    def data() -> tuple[dict[str, Any], Data]:
        section = draft.data_section(fields, req(file()[0]))
        return section, draft.specified(folder, model=earlier(model)[0], data=section).data()

    @render.ui
    def data_status() -> Any:
        waiting = ui.p("Upload a table, or use the example to see the layout.")
        view = shown(folder, lambda: views.understood(data()[1])) if file()[0] else waiting
        return ui.div(views.problem(upload_error()) if upload_error() else "", view)

    @render.ui
    def preview() -> Any:
        return views.preview(earlier(table))

    return data


def editor(inputs: Any, folder: Path) -> Callable[[], dict[str, Any]]:
    """Gives the plan, once it can be fitted."""
    model = model_step(inputs, folder)
    data = data_step(inputs, folder, model)
    fields: Any = Fields(inputs)

    @reactive.calc
    def checked() -> tuple[dict[str, Any], list[str]]:
        section, counts = earlier(data)
        columns = counts.sample.others
        levels = {
            n: list(filter(None, distinct_labels(columns[n].to_numpy())[1]))
            for n in counts.sample.within
        }
        plan = draft.plan_of(fields, earlier(model)[0], section, levels)
        specification = draft.specified(folder, **plan)
        estimator = specification.estimator
        sample = sample_of(own := specification.data(), estimator.model.forest)
        if isinstance(estimator, BayesianEstimator):
            estimator._checked(own)
        elif not plan["estimator"].get("formulas"):
            checked_groups(sample, estimator.group, (), False)
        factors = estimator._factors(sample)
        cells = [
            f"{name}: {', '.join(own) or 'continuous'}" for name, own in factors.levels.items()
        ]
        summed = [f"Counts are added up over {name}." for name in factors.summed]
        return plan, [f"Parameters: {', '.join(factors.parameters)}", *cells, *summed]

    @render.ui
    def analysis_status() -> Any:
        return shown(
            folder,
            lambda: ui.div(ui.p("Ready to fit."), ui.tags.ul(list(map(ui.tags.li, checked()[1])))),
        )

    return lambda: earlier(checked)[0]
