"""The public API's numpydoc docstrings agree with its signatures and with `Settings`."""

import ast
import dataclasses
import doctest
import inspect
import re

import pytest

import napari_ihmrf
from napari_ihmrf import Segmentation, Settings, segment_graph, segment_volume
from napari_ihmrf.phantoms import Phantom, make_phantom
from napari_ihmrf.results.fit import Method, Parameters
from napari_ihmrf.results.lesions import Lesion
from napari_ihmrf.results.quality import Quality
from napari_ihmrf.table import Segment

PUBLIC = [getattr(napari_ihmrf, name) for name in napari_ihmrf.__all__]
PUBLIC += [make_phantom, Phantom, Lesion, Method, Parameters, Quality, Segment]
FUNCTIONS = list(filter(inspect.isfunction, PUBLIC))
CLASSES = [each for each in PUBLIC if inspect.isclass(each) and not issubclass(each, Exception)]
RECORDS = [each for each in CLASSES if each not in (Segmentation, Settings)]
METHODS = [
    member
    for each in CLASSES
    for name, member in vars(each).items()
    if inspect.isfunction(member) and not name.startswith("_")
]


def name_of(documented):
    return documented.__qualname__


def section(documented, title):
    found = re.search(rf"(?s)\n{title}\n-+\n(.*?)(\n\n|$)", inspect.getdoc(documented))
    return found[1] if found else ""


def entries(documented, title):
    """Each name in a section, with its type and its description."""
    found = re.findall(r"(?m)^\**(\w+)(?: : (.*))?((?:\n {4}.*)+)", section(documented, title))
    return {name: (kind, " ".join(text.split())) for name, kind, text in found}


@pytest.mark.parametrize("documented", FUNCTIONS + METHODS + RECORDS, ids=name_of)
def test_every_parameter_has_its_type_and_its_true_default(documented):
    parameters = dict(inspect.signature(documented).parameters)
    parameters.pop("self", None)
    described = entries(documented, "Parameters")
    found = described or entries(documented, "Attributes")
    assert list(found) == list(parameters)
    for name, parameter in parameters.items():
        kind, _, default = found[name][0].partition(", default ")
        assert kind or parameter.kind is parameter.VAR_KEYWORD
        if described:
            assert (ast.literal_eval(default) if default else parameter.empty) == parameter.default


@pytest.mark.parametrize("function", FUNCTIONS + METHODS, ids=name_of)
def test_every_function_says_what_it_returns(function):
    assert section(function, "Returns")
    assert function in METHODS or ">>>" in section(function, "Examples")


@pytest.mark.parametrize("documented", CLASSES, ids=name_of)
def test_every_property_starts_with_its_type(documented):
    for name, member in vars(documented).items():
        if not name.startswith("_") and type(member).__name__.endswith("property"):
            assert re.match(r"[^:\n]+: ", member.__doc__), name


def test_every_attribute_of_a_result_is_described(result):
    attributes = {name for name in vars(result) if name[0] != "_"} - set(vars(Segmentation))
    assert attributes == set(entries(Segmentation, "Attributes"))


@pytest.mark.parametrize("setting", dataclasses.fields(Settings), ids=lambda each: each.name)
def test_a_setting_is_described_with_its_limits(setting):
    kind, text = entries(segment_volume, "Parameters")[setting.name]
    if "choices" in setting.metadata:
        assert ast.literal_eval(kind.partition(", default")[0]) == set(setting.metadata["choices"])
    if "range" in setting.metadata:
        low, high = setting.metadata["range"]
        assert f"from {low} {'up' if high > 2**32 else f'to {high}'}" in text.lower()


def test_a_graph_lists_the_settings_that_need_no_image():
    listed = set(re.findall(r"`(\w+)`", entries(segment_graph, "Parameters")["settings"][1]))
    unlisted = {each.name for each in dataclasses.fields(Settings)} - listed
    # `features` is the name of the graph's own first argument.
    for name in unlisted - {"features"}:
        with pytest.raises(napari_ihmrf.InputError, match="is for images"):
            segment_graph([], [], **{name: getattr(Settings, name)})


@pytest.mark.parametrize("documented", [e for e in PUBLIC if ">>>" in e.__doc__], ids=name_of)
def test_the_examples_give_what_they_show(documented):
    names = dict(vars(inspect.getmodule(documented)))
    examples = doctest.DocTestParser().get_doctest(documented.__doc__, names, "", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(examples).failed == 0
