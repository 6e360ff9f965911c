"""Write docs/library.md and its figures, from the built-in models."""

from pathlib import Path

import mptbayes as mpt
from mptbayes.library import builtin_texts, example_constants

DOCS = Path(__file__).resolve().parents[1] / "docs"
OPENING = """# The built-in models

`mpt.builtin_model(name)` gives a model, `print(model)` says what its parameters and categories
mean, and `mpt.example_data(model)` shows a table for it. On the command line,
`mptbayes models NAME` does both. `python -m reproductions.gallery` writes this page.

Restrictions are never applied for you: `model.restrict(model.usual_restrictions)` does that.
[Methods](methods.md#built-in-models) says what each model was checked against.
"""


def models() -> dict[str, tuple[mpt.Model, str]]:
    """By name, with the call that gives each."""
    found = {}
    for name, text in builtin_texts().items():
        constants = example_constants(text)
        keywords = "".join(f", {key}={value:g}" for key, value in constants.items())
        found[name] = mpt.builtin_model(name, **constants), f'builtin_model("{name}"{keywords})'
    return found


def page() -> str:
    parts = [OPENING]
    for name, (model, call) in models().items():
        title, source, restrictions, *_ = model.description
        usual = f" It is usually identified with `{restrictions}`." * bool(restrictions)
        parts.append(
            f"## {title}\n\n`{call}`.{usual}\n\n{source}\n\n![The trees](library/{name}.png)\n"
        )
    return "\n".join(parts)


if __name__ == "__main__":
    (DOCS / "library").mkdir(exist_ok=True)
    (DOCS / "library.md").write_text(page(), encoding="utf-8")
    for name, (model, _) in models().items():
        model.plot().savefig(DOCS / "library" / f"{name}.png", dpi=80)
