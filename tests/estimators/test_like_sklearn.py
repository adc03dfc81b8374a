"""The same attributes, shapes, signs and scores as ``sklearn.svm``, and the same place in its tools."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn
from known import ALL_IRIS, IRIS, NOISY, noisy
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import datasets, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

import dualsvm
from dualsvm import SVC, SVR, DualSVMError, InfeasibleError, NuSVC, NuSVR, TooLargeError

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def bundled(name, rows=None):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return scale(X[:rows]), scale(y[:rows]) if name == "diabetes" else y[:rows]


def both(name, X, y, **parameters):
    return getattr(dualsvm, name)(**parameters).fit(X, y), getattr(svm, name)(tol=1e-10, **parameters).fit(
        X, y
    )


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (dualsvm, svm))
    for parameter in set(theirs) - {"probability", "tol"}:
        assert ours[parameter].default == theirs[parameter].default


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("SVC", "wine"),
        ("SVC", "breast_cancer"),
        ("NuSVC", "wine"),
        ("SVR", "diabetes"),
        ("NuSVR", "diabetes"),
        ("OneClassSVM", "wine"),
    ],
)
def test_attributes_and_scores(name, data, kernel):
    X, y = bundled(data, 200)
    X = X + (name == "OneClassSVM")  # Around the origin, its linear optimum is w = 0.
    ours, theirs = both(name, X, y, kernel=kernel)
    for attribute in (
        "support_",
        "n_support_",
        "support_vectors_",
        "shape_fit_",
        "fit_status_",
        "classes_",
        "class_weight_",
    ):
        if hasattr(theirs, attribute):
            assert_array_equal(getattr(ours, attribute), getattr(theirs, attribute), err_msg=attribute)
    assert hasattr(ours, "coef_") == hasattr(theirs, "coef_")
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    # LIBSVM keeps its kernel in float32, which is what limits the match.
    for attribute in ("dual_coef_", "intercept_", "coef_", "offset_"):
        if hasattr(theirs, attribute):
            expected = getattr(theirs, attribute)
            assert_allclose(
                getattr(ours, attribute), expected, atol=3e-4 * np.abs(expected).max(), strict=True
            )
    for method in ("predict",) if "SVR" in name else ("decision_function", "score_samples"):
        if hasattr(theirs, method):
            expected = getattr(theirs, method)(X)
            assert_allclose(
                getattr(ours, method)(X), expected, atol=2e-5 * np.abs(expected).max(), strict=True
            )


@pytest.mark.parametrize(
    "options", [{}, {"break_ties": True}, {"decision_function_shape": "ovo"}, {"class_weight": "balanced"}]
)
def test_votes_among_many_classes(options):
    random = np.random.RandomState(0)
    X, labels, grid = (
        random.randn(80, 2),
        np.array(list("abcde"))[random.randint(5, size=80)],
        random.randn(500, 2),
    )
    ours, theirs = both("SVC", X, labels, gamma=2.0, C=5.0, **options)
    assert_array_equal(ours.predict(grid), theirs.predict(grid))
    assert_allclose(ours.decision_function(grid), theirs.decision_function(grid), atol=1e-5)
    assert ours.alpha_.shape == (10, 80)
    assert ours.certificate_ in ours.certificates_


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_sparse_input_gives_sparse_attributes(kernel):
    X, y = bundled("wine")
    ours, theirs = both("SVC", sparse.csr_matrix(X), y, kernel=kernel)
    for attribute in ["dual_coef_", "support_vectors_"] + ["coef_"] * (kernel == "linear"):
        assert_allclose(getattr(ours, attribute).toarray(), getattr(theirs, attribute).toarray(), atol=1e-5)
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_precomputed_and_callable_kernels_equal_the_named_one():
    X, y = ALL_IRIS
    expected = SVC(kernel="linear").fit(X, y).decision_function(X[::7] + 0.01)
    precomputed = SVC(kernel="precomputed").fit(X @ X.T, y)
    assert_allclose(precomputed.decision_function((X[::7] + 0.01) @ X.T), expected, atol=1e-9)
    assert_allclose(
        SVC(kernel=lambda A, B: A @ B.T).fit(X, y).decision_function(X[::7] + 0.01), expected, atol=1e-9
    )
    assert_allclose(cross_val_score(precomputed, X @ X.T, y), cross_val_score(SVC(kernel="linear"), X, y))


def test_a_kernel_on_strings():
    def shared_letters(some, others):
        return np.array([[len(set(one) & set(other)) for other in others] for one in some])

    model = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "xyw"], [0, 0, 1, 1])
    assert_array_equal(model.predict(["ab", "zyx"]), [0, 1])


def test_pipeline_grid_search_calibration_and_pickle():
    frame, y = datasets.load_iris(return_X_y=True, as_frame=True)

    def search(model):
        pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), model)
        return GridSearchCV(pipeline, {"svc__C": [0.1, 10]}, cv=3).fit(frame, y)

    ours, theirs = search(SVC()), search(svm.SVC(tol=1e-9))
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_array_equal(ours.best_estimator_[-1].feature_names_in_, frame.columns)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(frame), theirs.predict(frame))
    ours, theirs = (CalibratedClassifierCV(model, cv=3).fit(*NOISY) for model in (SVC(), svm.SVC(tol=1e-9)))
    assert_allclose(ours.predict_proba(NOISY[0]), theirs.predict_proba(NOISY[0]), atol=1e-4)


def test_metadata_routing_carries_weights():
    weight = np.arange(60) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(SVC().set_fit_request(sample_weight=True)).fit(*NOISY, sample_weight=weight)
    assert_allclose(routed[-1].alpha_, SVC().fit(*NOISY, sample_weight=weight).alpha_)


def test_class_pairs_in_parallel():
    X, y = noisy(120)[0], np.arange(120) % 6
    assert_allclose(SVC(n_jobs=2).fit(X, y).dual_coef_, SVC().fit(X, y).dual_coef_, atol=1e-10)


def test_regression_alpha_and_tube():
    X, y = bundled("diabetes", 80)
    free = NuSVR(nu=0.4).fit(X, y)
    assert free.alpha_.shape == (2, 80)
    assert_allclose(free.alpha_.sum(axis=1), 0.4 * 80 / 2)
    assert_allclose(SVR(epsilon=free.epsilon_).fit(X, y).predict(X), free.predict(X), atol=1e-9)


def test_an_infeasible_nu_is_an_error_unless_some_pair_can_take_it():
    X, y = ALL_IRIS[0][40:], ALL_IRIS[1][40:]
    with pytest.raises(InfeasibleError, match="nu is infeasible"):
        NuSVC().fit(X[:60], y[:60])
    with pytest.warns(UserWarning, match="2 of 3 class pairs"):
        model = NuSVC(decision_function_shape="ovo").fit(X, y)
    pair = NuSVC(gamma=1 / (4 * X.var())).fit(X[10:], y[10:])
    assert_allclose(model.decision_function(X)[:, 2], -pair.decision_function(X), atol=1e-9)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"C": 0}, {}, "'C' parameter"),
        ({"C": float("nan")}, {}, "'C' parameter"),
        ({"gamma": "large"}, {}, "'gamma' parameter"),
        ({"kernel": "gauss"}, {}, "'kernel' parameter"),
        ({"kernel": "precomputed"}, {}, "square"),
        ({"kernel": lambda A, B: A}, {}, "returned shape"),
        ({"kernel": "poly", "degree": 900, "gamma": 9.0}, {}, "overflows"),
        ({"class_weight": {7: 2}}, {}, r"names \[7\]"),
        ({"class_weight": {0: -1}}, {}, "class weight"),
        ({}, {"sample_weight": -np.ones(100)}, "negative"),
        ({}, {"X": np.full((100, 2), np.nan)}, "NaN"),
        ({}, {"y": np.zeros(100)}, "two classes"),
        ({}, {"y": np.linspace(0, 1, 100)}, "continuous"),
    ],
)
def test_bad_input_is_named(parameters, arguments, message):
    with pytest.raises(DualSVMError, match=message) as caught:
        SVC(**parameters).fit(**{"X": IRIS[0], "y": IRIS[1], **arguments})
    assert isinstance(caught.value, ValueError)


def test_too_many_classes():
    with pytest.raises(TooLargeError, match="1,001 classes"):
        SVC().fit(noisy(3003)[0], np.arange(3003) % 1001)
