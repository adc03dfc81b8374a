"""Run the installed scikit-learn's own SVM tests with dualsvm's estimators in place of its own.

A test must pass unless it is listed here, and a listed test must fail with the listed message. With ``--local``,
the estimators default to ``indefinite="local"``, and every test of the sigmoid kernel must pass.
"""

import os
import re
import sys

import pytest
import sklearn.svm

import dualsvm
from dualsvm.estimators.declarations import with_parameters

KERNEL_MODELS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
LEAST_PASSES = {False: 230, True: 32}

PRIVATE, WORDING, DOCUMENTED = "a private name", "a message's wording", "see docs/differences.md"

# The tests' names and their failure, as patterns; the kind of reason; and the reason.
EXPECTED = [
    ("test_tweak_params", "Arrays are not equal", PRIVATE, "it sets _dual_coef_"),
    ("test_gamma_scale", "'_gamma'", PRIVATE, "it reads _gamma"),
    ("test_svc_raises_error_internal_representation", "'_n_support'", PRIVATE, "it changes _n_support"),
    ("test_svc_nonfinite_params", "variance overflows", WORDING, "the data is refused before there are coefficients"),
    ("test_linear_svm_convergence_warnings", "DID NOT WARN", DOCUMENTED, "two iterations prove the optimum"),
    (r".*-sigmoid-X_train[012]", "kernel is indefinite", DOCUMENTED, "an indefinite kernel is refused by default"),
    (
        r"test_negative_weight(s_svc_leave_two_labels|_equal_coeffs)\[partial-mask-label-1",
        "negative sample_weight", DOCUMENTED, "a negative weight is an error",
    ),
    ("test_svr_errors", "returned shape", DOCUMENTED, "a kernel function's result is checked in fit too"),
    (
        r"test_custom_kernel_not_array_input\[SVC", "assert 0.8 == 1.0", DOCUMENTED,
        "its kernel is right only for A = B, and predict gives it only the support vectors as B",
    ),
    ("test_bad_input", "DID NOT RAISE", DOCUMENTED, "a model of dense rows predicts sparse ones"),
    ("test_sparse_precomputed", "DID NOT RAISE", DOCUMENTED, "a sparse precomputed kernel is accepted"),
    (r"test_n_iter_libsvm\[42-4-NuSVC", "nu is too small", DOCUMENTED, "a margin of zero is an error"),
    (
        "test_probability_raises_futurewarning|test_svc_nusvc_probA_probB_deprecated", "DID NOT WARN",
        DOCUMENTED, "probability is not deprecated",
    ),
    (r"test_linearsvc_parameters\[42-False-l2-hinge", "DID NOT RAISE", DOCUMENTED, "dual=False suits every loss"),
    (
        r"test_linearsvc\[42\]|test_linearsvc_parameters\[42-False-l1-squared|test_.*_liblinear_intercept_handling"
        r"|test_linearsvm_liblinear_sample_weight\[42-LinearSVC-params0",
        "penalty='l1'", DOCUMENTED, "there is no penalty='l1'",
    ),
    (".*crammer_singer", "multi_class='crammer_singer'", DOCUMENTED, "there is no multi_class='crammer_singer'"),
]  # fmt: skip


class Strict:
    """A pytest plugin that holds the outcomes to a list, and counts the passes."""

    def __init__(self, expected):
        self.expected, self.unused, self.passes = expected, {names for names, *_ in expected}, 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if call.when != "call":
            return report
        self.passes += report.passed
        for names, failure, kind, reason in self.expected:
            if not re.match(names, item.name):
                continue
            self.unused.discard(names)
            if report.passed:
                report.outcome, report.longrepr = "failed", f"It passes, but is listed because {reason}."
            elif report.failed and re.search(failure, str(call.excinfo.value)):
                report.outcome, report.wasxfail = "skipped", f"{reason} ({kind})"
        return report


def main(local):
    for name in (*KERNEL_MODELS, "LinearSVC", "LinearSVR"):
        model = getattr(dualsvm, name)
        if local and name in KERNEL_MODELS:
            model = with_parameters(type(name, (model,), {"indefinite": "local"}))
        setattr(sklearn.svm, name, model)
    strict, tests = Strict([] if local else EXPECTED), f"{sklearn.svm.__path__[0]}/tests"
    options = ["-q", "-rfx", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    options += ["-c", os.devnull]  # Without this project's settings, which turn a warning into an error.
    options += ["--rootdir", tests, "--confcutdir", sklearn.__path__[0], *["-k", "sigmoid"] * local]
    if status := pytest.main([*options, f"{tests}/test_svm.py", f"{tests}/test_sparse.py"], [strict]):
        return status
    if strict.unused:
        return f"No test has these listed names: {sorted(strict.unused)}"
    return 0 if strict.passes >= LEAST_PASSES[local] else f"Only {strict.passes} tests pass."


if __name__ == "__main__":
    sys.exit(main("--local" in sys.argv))
