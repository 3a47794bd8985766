"""docs/sdk.md has every public name of `dynwf`, with the signature that it really has."""

import inspect
import re
from typing import get_type_hints

import pytest

import dynwf
from dynwf.commands import CommandOptions
from dynwf.step import StepOptions
from tests.interfaces.test_docs import PAGES

SECTIONS = {title.strip("`"): text for title, text in re.findall(r"^#+ (.*)\n((?:(?!#).*\n)*)", PAGES["sdk.md"], re.M)}
PUBLIC = {name: getattr(dynwf, name) for name in dynwf.__all__}
FAILURES = {name: each for name, each in PUBLIC.items() if isinstance(each, type) and issubclass(each, Exception)}
CLASSES = {name: each for name, each in PUBLIC.items() if isinstance(each, type) and name not in FAILURES}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}


def spelled(name, function):
    parameters = [
        each.replace(annotation=each.empty, default={} if repr(each.default) == "<factory>" else each.default)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return name + str(inspect.Signature(parameters)).replace("'", '"')


def members(cls):
    """Each method as it is called, and each field by its name."""
    names = {name for name in (*vars(cls), *inspect.get_annotations(cls)) if not name.startswith("_")}
    if issubclass(cls, dict):
        return names
    return {spelled(name, each) if inspect.isroutine(each := getattr(cls, name, None)) else name for name in names}


def quoted(text):
    return set(re.findall(r"`([^`]+)`", text))


def first_column(section):
    return quoted(" ".join(re.findall(r"^\| (.*?) \|", SECTIONS[section], re.M)))


def test_every_name_has_its_place():
    assert PUBLIC.keys() - FAILURES.keys() - FUNCTIONS.keys() <= SECTIONS.keys()
    assert first_column("Functions") == {spelled(name, each) for name, each in FUNCTIONS.items()}
    assert first_column("Failures") == FAILURES.keys()


@pytest.mark.parametrize("name", sorted(CLASSES.keys() - {"Env"}))
def test_a_class_is_described_whole(name):
    said, real = {each.removeprefix(f"{name}.") for each in quoted(SECTIONS[name])}, members(CLASSES[name])
    for constructor in (each for each in list(said) if each.startswith(f"{name}(")):
        assert constructor == spelled(name, CLASSES[name])
        said |= inspect.signature(CLASSES[name]).parameters.keys()
    assert first_column(name) <= real <= said


def test_every_binding_is_described_whole():
    bindings = get_type_hints(dynwf.Env).items()
    assert first_column("Env") == {f"{name}.{call}" for name, binding in bindings for call in members(binding)}


@pytest.mark.parametrize(("section", "options"), [("Step options", StepOptions), ("Command options", CommandOptions)])
def test_every_option_is_listed(section, options):
    assert {each.partition("=")[0] for each in first_column(section)} == options.__optional_keys__
