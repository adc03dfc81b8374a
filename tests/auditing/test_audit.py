import copy
import json

import numpy as np
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dualsvm
from dualsvm import InputError, audit
from dualsvm.constraints import Bounds, Linear, Parity

IRIS, SPECIES = load_iris(return_X_y=True)
EXAMPLE, SIGNS = IRIS[:100, :2], np.repeat([-1, 1], 50)
RNG = np.random.RandomState(0)
X = np.tile(RNG.randn(45, 3), (2, 1))  # Each row twice, with another target.
TARGET = X[:, 0] - X[:, 1] + 0.6 * RNG.randn(90)
CLASSES = np.array([7, -2, 30])[np.digitize(TARGET, [-0.6, 0.6])]
MODELS = [
    ("SVC", {"class_weight": "balanced", "C": 5}, CLASSES),
    ("SVC", {}, np.where(TARGET > 0, "b", "a")),
    ("NuSVC", {"nu": 0.7}, CLASSES),
    ("SVR", {}, TARGET),
    ("NuSVR", {}, TARGET),
    ("NuSVR", {"nu": 1}, TARGET),
    ("OneClassSVM", {}, None),
]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("name", "params", "y"), MODELS, ids=range(len(MODELS)))
def test_sound_models_pass_and_spoilt_ones_fail(name, params, y, kernel):
    weight = np.random.RandomState(1).randint(name != "SVR", 4, 90).astype(float)
    rows = sparse.csr_matrix(X + 1) if kernel == "linear" else X
    theirs = getattr(svm, name)(kernel=kernel, **params)
    assert audit(theirs.fit(rows, y), rows, y).certified
    assert audit(theirs.set_params(tol=1e-7).fit(rows, y, weight), rows, y, weight, tol=1e-4).certified
    assert not audit(theirs, rows, y, 3 * weight[::-1] + 1, time_limit=5).certified

    ours = getattr(dualsvm, name)(kernel=kernel, **params).fit(rows, y, weight)
    assert audit(ours, rows, y, weight, tol=1e-9).certified
    ours.intercept_ = ours.intercept_ + 0.5 * (1 + np.abs(ours.intercept_))
    result = audit(ours, rows, y, weight)
    assert not result.certified
    assert result.w_distance < 1e-6 < result.b_distance


def test_scikit_learn_is_exposed_on_unscaled_data():
    rows, y = load_breast_cancer(return_X_y=True)
    # The whole fit takes long, and ends no better than this start of it.
    with pytest.warns(Warning, match="terminated early"):
        model = svm.SVC(kernel="linear", C=100, max_iter=1_000_000).fit(rows, y)
    result = audit(model, rows, y)
    assert not result.certified
    assert result.optimum == pytest.approx(2892.0885, abs=1e-4)
    assert result.primal > 5 * result.optimum


def test_a_dual_that_lost_its_equality_is_exposed():
    # Only the last row is in the equality, so the rest is the model with no intercept.
    wrong = dualsvm.SVC(C=1000, kernel="linear", fit_intercept=False).fit(EXAMPLE[:-1], SIGNS[:-1])
    assert wrong.certificate_.dual == pytest.approx(3984.91, abs=0.01)
    result = audit(svm.SVC(C=1000, kernel="linear"), EXAMPLE, SIGNS, alpha=np.r_[wrong.alpha_, 0], b=-1.452)
    assert "equality" in result.reason
    assert result.optimum == pytest.approx(12200 / 361)
    assert result.b_distance == pytest.approx(329 / 19 - 1.452)
    assert "broken" in str(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["certified"] is False


def test_bare_answers():
    problem, alpha = dualsvm.SVC(C=1000, kernel="linear"), np.zeros(100)
    alpha[[36, 41, 57, 84]] = np.array([5740, 6460, 5920, 6280]) / 361
    exact = {"alpha": alpha, "b": -329 / 19, "tol": 1e-9}
    assert audit(problem, EXAMPLE, SIGNS, **exact).certified
    assert audit(problem, EXAMPLE, SIGNS, **exact, w=[120 / 19, -100 / 19]).certified
    assert "w = " in audit(problem, EXAMPLE, SIGNS, **exact, w=[6, -5]).reason
    assert "α ≤ u" in audit(problem, EXAMPLE, SIGNS, **exact, C=10).reason
    assert not audit(problem, EXAMPLE, SIGNS, alpha=alpha * np.nan, b=0).certified
    soft = dualsvm.SVC(C=0.2, kernel="linear").fit(EXAMPLE, SIGNS)
    averaged = audit(soft, EXAMPLE, SIGNS, alpha=soft.alpha_, b=-3.5308, tol=1e-6)
    assert averaged.b_distance == pytest.approx(47 / 13 - 3.5308)
    for model in (dualsvm.SVC(kernel="linear"), dualsvm.SVR(kernel="linear")):
        model.fit(IRIS, SPECIES)
        assert audit(
            model, IRIS, SPECIES, alpha=model.alpha_, b=model.intercept_, w=model.coef_, tol=1e-9
        ).certified


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (dualsvm.SVC(kernel="linear", constraints=[Bounds(-0.2, 0.3), Linear([1, 1, 1], 0.3, 0.3)]), CLASSES),
        (dualsvm.SVR(kernel="linear", constraints=[Bounds(lower=0), Parity(0.1)]), TARGET),
        (dualsvm.SVC(constraints=[Parity(0.1)]), TARGET > 0),
        (dualsvm.SVR(constraints=[Parity(0)]), -TARGET),
    ],
    ids=range(4),
)
def test_side_constraints_are_audited(model, y):
    extra = {"sensitive": X[:, 0] > 0} if "Parity" in repr(model) else {}
    assert audit(model.fit(X, y, **extra), X, y, tol=1e-8, **extra).certified
    assert not audit(copy.copy(model).set_params(C=0.1), X, y, **extra).certified


def test_pipelines_other_orders_and_other_kernels():
    pipeline = make_pipeline(StandardScaler(), svm.SVC()).fit(IRIS, SPECIES)
    assert audit(pipeline, IRIS[::-1], SPECIES[::-1]).certified
    assert audit(svm.SVC(kernel="precomputed").fit(X @ X.T, CLASSES), X @ X.T, CLASSES).certified
    assert audit(svm.SVC(kernel=lambda a, b: a @ b.T).fit(X, CLASSES), X, CLASSES).certified
    with pytest.warns(UserWarning, match="ignores class_weight"):
        assert audit(svm.NuSVC(class_weight={0: 3}).fit(IRIS, SPECIES), IRIS, SPECIES).certified


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: audit(model, IRIS + 1, SPECIES), "match no row"),
        (lambda model: audit(model, IRIS[:, :2], SPECIES), "4 features"),
        (lambda model: audit(model, IRIS, SPECIES[1:]), "inconsistent"),
        (lambda model: audit(model, IRIS), "y should be"),
        (lambda model: audit(model, IRIS, SPECIES, nu=0.5), "no use for --nu"),
        (lambda model: audit(model, IRIS, SPECIES, tol=0), "tol"),
        (lambda model: audit(clone(model), IRIS, SPECIES), "Give a fitted model"),
        (lambda model: audit(model, IRIS, SPECIES, alpha=[1], b=0), "shape"),
        (lambda _: audit(svm.LinearSVC(), IRIS, SPECIES), "Give it fitted"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call(svm.SVC().fit(IRIS, SPECIES))


@pytest.fixture
def train(tmp_path):
    libsvm = pytest.importorskip("libsvm.svmutil")

    def run(rows, y, options):
        libsvm.svm_save_model(str(tmp_path / "model"), libsvm.svm_train(y, rows, f"-q {options}"))
        return tmp_path / "model"

    return run


@pytest.mark.parametrize("kernel", range(3))
@pytest.mark.parametrize(
    ("options", "y", "parameters"),
    [
        ("-c 3", CLASSES, {"C": 3}),
        ("-c 3", -np.sign(TARGET), {"C": 3}),
        ("-s 1 -n 0.8", CLASSES, {"nu": 0.8}),
        ("-s 2 -n 0.3", CLASSES, {"nu": 0.3}),
        ("-s 3 -c 2 -p 0.3", TARGET, {"C": 2, "epsilon": 0.3}),
        ("-s 4 -c 2 -n 0.4", TARGET, {"C": 2, "nu": 0.4}),
    ],
    ids=range(6),
)
def test_libsvm_files_with_rounded_and_repeated_rows(options, y, parameters, kernel, train):
    rows = X + 1.5
    path = train(rows, y, f"{options} -t {kernel}")
    result = audit(path, rows[::-1], y[::-1])
    assert result.certified
    assert result.inferred == pytest.approx(parameters, rel=1e-2)
    name, value = next(iter(parameters.items()))
    assert not audit(path, rows, y, **parameters | {name: value / 2}).certified


def test_c_is_asked_for_where_the_file_does_not_settle_it(train):
    with pytest.raises(InputError, match="Give -C"):
        audit(path := train(EXAMPLE, SIGNS, "-t 0 -c 1000"), EXAMPLE, SIGNS)
    assert audit(path, EXAMPLE, SIGNS, C=1000).certified
    with pytest.raises(InputError, match="--class-weight"):
        audit(path := train(X, CLASSES, "-w7 5"), X, CLASSES)
    assert audit(path, X, CLASSES, C=1, class_weight={7: 5}).certified


def test_an_audit_is_true_only_if_certified():
    model = svm.SVC(kernel="linear").fit(EXAMPLE, SIGNS)
    assert (bool(audit(model, EXAMPLE, SIGNS)), bool(audit(model, EXAMPLE, SIGNS, C=100))) == (True, False)


def test_a_bare_w_may_be_sparse_as_scikit_learn_gives_it():
    model = dualsvm.SVC(kernel="linear").fit(EXAMPLE, SIGNS)
    answer = {"alpha": model.alpha_, "b": model.intercept_, "w": sparse.csr_matrix(model.coef_)}
    assert audit(model, EXAMPLE, SIGNS, **answer).dual == pytest.approx(10.49344)


@pytest.mark.parametrize(
    ("arguments", "words"), [({"kernel": "rbf"}, "no argument 'kernel'"), ({"alpha": "x", "b": 0}, "'x'")]
)
def test_a_bad_argument_is_an_input_error(arguments, words):
    with pytest.raises(InputError, match=words):
        audit(svm.SVC(), EXAMPLE, SIGNS, **arguments)


def test_two_classes_whose_vectors_are_in_the_order_of_the_rows():
    """scikit-learn-intelex does not group them by class."""
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2))
    y = X[:, 0] + random.normal(size=60) > 0
    model = svm.SVC().fit(X, y)
    order = np.argsort(model.support_)
    model.support_, model.support_vectors_ = model.support_[order], model.support_vectors_[order]
    model.dual_coef_ = model.dual_coef_[:, order]
    assert audit(model, X, y)


@pytest.mark.parametrize("by_count", [False, True])
def test_balanced_weights_follow_scikit_learns_version(monkeypatch, by_count):
    """Up to version 1.6, LinearSVC balanced the classes by their rows and not by their weights."""
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 2))
    y, weight = (X[:, 0] + random.normal(size=60) > 0.5) * 1, 1 + 5.0 * (X[:, 0] > 0)
    totals = np.bincount(y, None if by_count else weight)
    model = svm.LinearSVC(class_weight=dict(enumerate(totals.mean() / totals))).fit(X, y, weight)
    monkeypatch.setattr("sklearn.__version__", "1.6.1" if by_count else "1.7.0")
    assert audit(model.set_params(class_weight="balanced"), X, y, weight)


def test_a_model_with_weights_from_a_column(cli, tmp_path):
    (tmp_path / "w.csv").write_text("x,w,y\n0,1,a\n2,5.5,a\n1,3,b\n3,1,b\n")
    cli("fit w.csv --weights w -o m.json")
    assert [cli(f"audit m.json w.csv {flag}").code for flag in ("--weights w", "", "--weights y")] == [
        0,
        0,
        2,
    ]
    (tmp_path / "w.csv").write_text("x,w,y\n0,1,a\n2,1,a\n1,1,b\n3,1,b\n")
    assert cli("audit m.json w.csv").code == 1
