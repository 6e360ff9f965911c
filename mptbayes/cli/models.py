"""`mptbayes models`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mptbayes.cli import options as o


def models(
    name: Annotated[
        str | None, Argument(help="Show this model, as in 2ht or lineup:size=6.")
    ] = None,
    example: Annotated[
        Path | None, Option(help="Write its simulated example table to this CSV file.")
    ] = None,
    overwrite: o.Overwrite = False,
) -> None:
    """List the built-in models, or show one with an example of the table that it reads."""
    import mptbayes as mpt
    from mptbayes.formats.files import write_text
    from mptbayes.library import builtin_from_text, builtin_texts, example_constants

    if name is None:
        titles = mpt.builtin_models()
        width = max(map(len, titles))
        o.show("\n".join(f"{own:<{width}}  {title}" for own, title in titles.items()))
        o.show("mptbayes models NAME shows one.")
        return
    o.refuse_to_replace(example, overwrite)
    constants = example_constants(builtin_texts().get(name, ""))
    model = mpt.builtin_model(name, **constants) if constants else builtin_from_text(name)
    table = mpt.example_data(model).to_frame()
    preview = table.head(3).to_csv(index=False, lineterminator="\n")
    o.show(model, "A table for it, with SIMULATED counts:", preview)
    if example is not None:
        write_text(example, table.to_csv(index=False))
