"""``help()`` on an estimator or a public function is complete, and its examples are right."""

import doctest
import inspect
import re

import pytest

import dualsvm

ESTIMATORS = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "SVCCV", "SVRCV"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_parameter_is_listed_with_its_default(name):
    kind = getattr(dualsvm, name)
    arguments = inspect.getdoc(kind).partition("Args:")[2].partition("Attributes:")[0]
    listed = dict(re.findall(r"^    (\w+) \(.*?Default:\s+``(.*?)``", arguments, re.MULTILINE | re.DOTALL))
    assert {each: eval(text) for each, text in listed.items()} == kind().get_params()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", [*ESTIMATORS, "c_path", "leave_one_out"])
def test_the_example_gives_what_it_shows(name):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(getattr(dualsvm, name)), {}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > failed == 0
