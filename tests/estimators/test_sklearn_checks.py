"""scikit-learn's own estimator checks, with none excused."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from dualsvm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM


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
