"""Run the installed scikit-learn's own SVM tests with dualsvm's estimators in place of its own.

A test must pass unless it is listed here, and a listed test must fail with the listed message.
"""

import os
import re
import sys

import pytest
import sklearn.svm

import dualsvm

MODELS = ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR")
LEAST_PASSES = 260

PRIVATE, WORDING, DOCUMENTED = "a private name", "a message's wording", "see docs/differences.md"

# The tests' names and their failure, as patterns; the kind of reason; and the reason.
EXPECTED = [
    ("test_tweak_params", "Arrays are not equal", PRIVATE, "it sets _dual_coef_"),
    ("test_svc_raises_error_internal_representation", "'_n_support'", PRIVATE, "it changes _n_support"),
    ("test_svc_nonfinite_params", "variance overflows", WORDING, "the data is refused before there are coefficients"),
    ("test_linear_svm_convergence_warnings", "DID NOT WARN", DOCUMENTED, "two iterations prove the optimum"),
    (
        r"test_negative_weight(s_svc_leave_two_labels|_equal_coeffs)\[partial-mask-label-1",
        "negative sample_weight", DOCUMENTED, "a negative weight is an error",
    ),
    ("test_svr_errors", "returned shape", DOCUMENTED, "a kernel function's result is checked in fit too"),
    (
        r"test_custom_kernel_not_array_input\[SVC", "assert 0.8 == 1.0", DOCUMENTED,
        "its kernel is right only for A = B, and predict gives it only the support vectors as B",
    ),
    (
        "test_svc_ovr_tie_breaking", "assert not", DOCUMENTED,
        "a pair's score of 0 votes for the same class in predict and in decision_function",
    ),
    ("test_bad_input", "DID NOT RAISE", DOCUMENTED, "a model of dense rows predicts sparse ones"),
    ("test_sparse_precomputed", "DID NOT RAISE", DOCUMENTED, "a sparse precomputed kernel is accepted"),
    (r"test_n_iter_libsvm\[42-4-NuSVC", "nu is too small", DOCUMENTED, "a margin of zero is an error"),
    (
        "test_probability_raises_futurewarning|test_svc_nusvc_probA_probB_deprecated", "DID NOT WARN",
        DOCUMENTED, "probability is not deprecated",
    ),
    (r"test_linearsvc_parameters\[42-False-l2-hinge", "DID NOT RAISE", DOCUMENTED, "dual=False suits every loss"),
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


def main():
    for name in MODELS:
        setattr(sklearn.svm, name, getattr(dualsvm, name))
    strict, tests = Strict(EXPECTED), f"{sklearn.svm.__path__[0]}/tests"
    options = ["-q", "-rfx", "--tb=short", "--disable-warnings", "-p", "no:cacheprovider"]
    options += ["-c", os.devnull]  # Without this project's settings, which turn a warning into an error.
    options += ["--rootdir", tests, "--confcutdir", sklearn.__path__[0]]
    if status := pytest.main([*options, f"{tests}/test_svm.py", f"{tests}/test_sparse.py"], [strict]):
        return status
    if strict.unused:
        return f"No test has these listed names: {sorted(strict.unused)}"
    return 0 if strict.passes >= LEAST_PASSES else f"Only {strict.passes} tests pass."


if __name__ == "__main__":
    sys.exit(main())
