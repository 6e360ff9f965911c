"""Random models and damaged files for property-based tests."""

from hypothesis import strategies as st

NAMES = ["a", "A", "ab", "a.1", "d_2", "e1", "lambda", "ü"]


@st.composite
def model_texts(draw):
    lines = []

    def grow(tree, factors, depth):
        if depth == 0 or (factors and draw(st.booleans())):
            lines.append(f"t{tree} t{tree}c{draw(st.integers(0, 3))} {'*'.join(factors)}")
            return
        name = draw(st.sampled_from(NAMES + ["0.25", "(1/3)"] * bool(factors)))
        grow(tree, [*factors, name], depth - 1)
        grow(tree, [*factors, f"(1-{name})"], depth - 1)

    for tree in range(draw(st.integers(1, 3))):
        grow(tree, [], 4)
    return "\n".join(lines)


def naive_probabilities(text, values):
    """Straight from the text of `model_texts`, with none of the package's code."""
    known, cells = {**values, "0.25": 0.25, "(1/3)": 1 / 3}, {}
    for line in text.splitlines():
        _, category, equation = line.split()
        product = 1
        for factor in equation.split("*"):
            product = product * (
                1 - known[factor[3:-1]] if factor.startswith("(1-") else known[factor]
            )
        cells[category] = cells.get(category, 0) + product
    return cells


@st.composite
def mutations(draw, original):
    content = bytearray(original)
    pieces = [
        b"(",
        b")",
        b"*",
        b"-",
        b"^99",
        b"=",
        b"<",
        b"\n",
        b" ",
        b"1e999",
        b"/0",
        b'"',
        b"\x7f\xff\xff\xff",
        b"\x00",
        b"===\n",
        b",",
    ]
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        insert = draw(st.one_of(st.sampled_from(pieces), st.binary(max_size=4)))
        content[start : start + draw(st.sampled_from([0, 1, len(insert), 30, 10_000]))] = insert
    return bytes(content)
