"""What libraries that build on scikit-learn's SVMs do to them: subclass, bag, edit and pickle."""

import pickle
import pickletools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import BaggingClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score

import dualsvm
from dualsvm import SVC, SVCCV, SVR, InputError, LinearSVC, LinearSVR, c_path, leave_one_out, load, save
from dualsvm.constraints import Bounds

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR", "SVCCV", "SVRCV"]
X, Y = (each[::3] for each in load_iris(return_X_y=True))

pytestmark = pytest.mark.filterwarnings("ignore:The best score is on the edge")


@pytest.mark.parametrize("name", NAMES)
def test_a_subclass_with_other_parameters_and_keywords(name):
    base = getattr(dualsvm, name)

    class Own(base):
        def __init__(self, nickname="own", degree_of_care=-1, **kwargs):
            super().__init__(**kwargs)
            self.nickname, self.degree_of_care = nickname, degree_of_care

    small = {"Cs": 2, "gammas": 2, "cv": 2} if name.endswith("CV") else {}
    model = Own(tol=1e-7, **small).fit(X, Y)
    assert clone(model).get_params() == {"nickname": "own", "degree_of_care": -1}
    assert model.certificate_.tol == 1e-7
    assert_allclose(model.predict(X), base(**small).fit(X, Y).predict(X))


class OnMatrices(SVC):
    """Takes a square matrix for each row, and sets its kernel in fit."""

    def __init__(self, width=1.0, C=1.0):
        super().__init__(C=C)
        self.width = width

    def between(self, left, right):
        return rbf_kernel(left.reshape(len(left), -1), right.reshape(len(right), -1), gamma=self.width)

    def fit(self, X, y):
        self.classes_, self.kernel = np.unique(y), self.between
        super().fit(X, y)
        self.fitted_rows_ = len(X)
        return self


def test_a_subclass_that_sets_its_kernel_in_fit():
    ours, plain, matrices = OnMatrices(0.3, C=5), SVC(gamma=0.3, C=5), X.reshape(-1, 2, 2)
    assert_allclose(cross_val_score(ours, matrices, Y), cross_val_score(plain, X, Y))
    assert_allclose(leave_one_out(ours, matrices, Y).decision, leave_one_out(plain, X, Y).decision, atol=1e-7)
    (model,) = c_path(ours, matrices, Y, [2])
    assert model.fitted_rows_ == len(X)
    assert_allclose(model.alpha_, plain.set_params(C=2).fit(X, Y).alpha_, atol=1e-7)
    assert ours.kernel == "rbf"


def test_the_list_of_parameter_names_is_the_callers_own():
    SVC._get_param_names().remove("kernel")
    assert "kernel" in SVC().get_params()


def test_bags_that_miss_a_rare_class():
    rows, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 3
    bagged = BaggingClassifier(LinearSVC(), max_samples=0.2, random_state=0).fit(rows, y)
    assert any(not y[bag].any() for bag in bagged.estimators_samples_)
    assert bagged.decision_function(rows).shape == (100,)


def test_a_constant_model_has_a_zero_w_and_a_warning():
    random = np.random.default_rng(0)
    rows = random.normal(size=(300, 3))
    y = rows[:, 0] + 2 * random.normal(size=300) > 3
    with pytest.warns(UserWarning, match="model is constant.*class_weight='balanced'"):
        model = SVC(kernel="linear").fit(rows, y)
    assert not model.coef_.any()
    assert set(model.decision_function(rows)) == {-1}
    with pytest.warns(UserWarning, match="model is constant"):
        SVC(kernel="precomputed").fit(rows @ rows.T, y)
    with pytest.warns(UserWarning, match="model is constant.*Lower epsilon"):
        SVR(epsilon=10).fit(rows, rows[:, 0])
    with warnings.catch_warnings(action="error"):
        assert model.set_params(class_weight="balanced").fit(rows, y).coef_.all()
        assert SVC(kernel="linear", C=1e-10).fit(X, Y).coef_.all()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LinearSVC(), "coef_"),
        (LinearSVR(), "coef_"),
        (SVC(), "intercept_"),
        (SVC(), "dual_coef_"),
        (SVR(), "support_vectors_"),
    ],
)
def test_an_edit_works_and_voids_the_proof(model, name, tmp_path):
    model = clone(model).fit(X, Y)
    scores = getattr(model, "decision_function", model.predict)
    before = scores(X)
    getattr(model, name)[...] *= 0.5
    assert abs(scores(X) - before).max() > 0.01
    save(model, tmp_path / "model")
    for each in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_allclose(getattr(each, scores.__name__)(X), scores(X))
        assert "changed after the fit" in each.certificate_.reason
        assert not any(each.certificates_)
        assert each.fit_status_ == 1
    assert model.fit(X, Y).certificate_.certified


def test_the_proof_survives_what_changes_no_number():
    model = LinearSVC().fit(X, Y)
    model.intercept_ += 0
    assert model.sparsify().certificate_.certified
    assert model.densify().certificate_.certified


@pytest.mark.parametrize(
    "model",
    [
        SVC(probability=True),
        SVC(kernel="linear", constraints=[Bounds(lower=0)]),
        dualsvm.OneClassSVM(),
        LinearSVR(),
        SVCCV(Cs=2, gammas=2),
    ],
    ids=repr,
)
def test_a_pickle_names_only_public_classes(model):
    stored = pickle.dumps(clone(model).fit(X, Y))
    modules = {text for _, text, _ in pickletools.genops(stored) if str(text).startswith("dualsvm")}
    assert modules <= {"dualsvm", "dualsvm.constraints"}
    assert pickle.loads(stored).certificate_.certified


def test_a_pickle_of_a_later_version_is_refused():
    state = SVC().fit(X, Y).__getstate__()
    state["_fitted"]["version"] += 1
    with pytest.raises(InputError, match="later version"):
        SVC().__setstate__(state)
