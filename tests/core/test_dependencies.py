"""pyproject.toml and constraints.txt say what the code really imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
FOR_USERS = [*PROJECT["dependencies"], *(line for name in EXTRAS if name != "dev" for line in EXTRAS[name])]

NEEDED_WITHOUT_AN_IMPORT = {
    "python-multipart": "Starlette reads uploads with it",
    "scikit-image": "the starter dataset is made from its photographs",
    "torchvision": "transformers' image processors need it",
}


def requirements(lines):
    parsed = [Requirement(line) for line in lines if line and not line.startswith(("#", "sofake["))]
    return {canonicalize_name(each.name): each for each in parsed}


def modules_imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "require":  # for what is optional
            yield node.args[0].value


@pytest.fixture(scope="module")
def imported():
    """`imported(*folders)` names the packages that their files import. One that is not installed goes by its module."""
    packages = packages_distributions()

    def names(*folders):
        files = [file for folder in folders for file in (ROOT / folder).rglob("*.py")]
        modules = {module.split(".")[0] for file in files for module in modules_imported_by(file)}
        local = {"support", "so_fake", *(file.stem for file in ROOT.glob("benchmarks/**/*.py"))}
        foreign = modules - sys.stdlib_module_names - (local - packages.keys()) - {"sofake"}
        return {canonicalize_name(packages.get(module, [module])[0]) for module in foreign}

    return names


def test_the_dependencies_are_the_packages_that_the_product_imports(imported):
    needed = imported("src", "dataset_scripts", "evaluation", "hub_model") | NEEDED_WITHOUT_AN_IMPORT.keys()
    assert set(requirements(FOR_USERS)) == needed


def test_what_tests_and_benchmarks_import_is_declared(imported):
    assert imported("tests", "benchmarks") - requirements(FOR_USERS + EXTRAS["dev"]).keys() == set()


def test_every_direct_dependency_is_pinned_to_a_version_that_it_allows():
    declared = requirements(FOR_USERS + EXTRAS["dev"])
    pinned = requirements((ROOT / "constraints.txt").read_text().splitlines())
    assert set(pinned) == set(declared)
    for name, requirement in pinned.items():
        [pin] = requirement.specifier
        assert (pin.operator, pin.version in declared[name].specifier) == ("==", True), name
