"""scikit-learn's own estimator checks, with none excused."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from dualsvm import SVC, SVCCV, SVR, SVRCV, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM


@parametrize_with_checks(
    [
        SVC(),
        NuSVC(),
        SVR(),
        NuSVR(),
        OneClassSVM(),
        SVC(kernel="linear"),
        SVR(kernel="linear"),
        LinearSVC(),
        LinearSVR(),
    ]
)
def test_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:The best score is on the edge")
@parametrize_with_checks(
    [SVCCV(Cs=[1, 10], gammas=["scale"], cv=2), SVRCV(Cs=[10], gammas=2, epsilons=[0.1], cv=2)]
)
def test_check_of_a_search(estimator, check):
    check(estimator)
