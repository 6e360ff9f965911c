"""The tests mirror the package, and share code only through tests/support and fixtures."""

import ast

from tests.support.paths import ROOT

TESTS = ROOT / "tests"


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                yield from f"{getattr(node, 'module', '')}.{alias.name}".split(".")


def test_no_test_module_is_imported():
    modules = {path.stem for path in TESTS.rglob("test_*.py")} | {"conftest"}
    found = {path: modules.intersection(imported_names(path)) for path in TESTS.rglob("*.py")}
    assert not {path: names for path, names in found.items() if names}


def test_each_folder_of_tests_is_one_of_the_package():
    folders = {path.parent.relative_to(TESTS).as_posix() for path in TESTS.rglob("test_*.py")}
    assert {name for name in folders if not (ROOT / "mptbayes" / name).is_dir()} == {"product"}
