"""What scikit-learn's users expect of any estimator, beyond its estimator checks."""

import inspect
import pickle

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency

import dualsvm
from dualsvm import SVC, SVCCV, SVR, LinearSVC, LinearSVR, load, save
from dualsvm.constraints import Parity

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"]
X, Y = load_iris(return_X_y=True)


@pytest.mark.filterwarnings("ignore:.*lie on the boundary")
@pytest.mark.parametrize("name", NAMES)
def test_feature_names(name):
    model = getattr(dualsvm, name)()
    check_dataframe_column_names_consistency(name, model)
    model.fit(load_iris(as_frame=True).data, Y)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize("model", [SVC(constraints=[Parity(0.1)]), SVR(constraints=[Parity(0.1)])])
def test_metadata_is_routed_through_a_search_and_a_pipeline(model, tmp_path):
    rows, y, weight, group = X[50:], Y[50:], 1 + np.arange(100) % 3, X[50:, 0] > 6
    expected = clone(model).fit(rows, y, weight, group)
    with sklearn.config_context(enable_metadata_routing=True):
        asking = clone(model).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        search = GridSearchCV(make_pipeline(FunctionTransformer(), asking), {}, cv=2, error_score="raise")
        found = search.fit(rows, y, sample_weight=weight, sensitive=group).best_estimator_[-1]
    assert_allclose(found.dual_coef_, expected.dual_coef_)
    save(found, tmp_path / "m")
    assert_allclose(load(tmp_path / "m").predict(rows), expected.predict(rows))


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="an older scikit-learn")
@pytest.mark.parametrize("given", [sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize(
    ("interface", "kind"), [("sparray", sparse.csr_array), ("spmatrix", sparse.csr_matrix)]
)
def test_sparse_attributes_follow_the_setting(given, interface, kind):
    with sklearn.config_context(sparse_interface=interface):
        model = SVC(kernel="linear").fit(given(X), Y)
        shown = model.coef_, model.dual_coef_, model.support_vectors_, LinearSVC().fit(X, Y).sparsify().coef_
    assert {type(each) for each in shown} == {kind}


@pytest.mark.skipif(
    not hasattr(sklearn.base.BaseEstimator, "_get_fitted_attr_html"), reason="no such table yet"
)
def test_the_notebook_shows_the_proof_and_reads_nothing_huge(monkeypatch):
    model = SVC(kernel="linear", class_weight={"<u>": 2}).fit(X, np.array(["<u>", "b", "c"])[Y])
    monkeypatch.setattr(
        SVC, "alpha_", property(lambda _: pytest.fail("α is dense, with a row for each pair"))
    )
    page = model._repr_html_()
    assert all(name in page for name in ("certificate_.certified", "certificate_.gap", "coef_", "support_"))
    assert "<u>" not in page
    assert "certificate_" not in SVC()._repr_html_()


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_a_kernel_models_weights_cannot_be_changed_in_vain(layout):
    model = SVC(kernel="linear").fit(layout(X), Y)
    with pytest.raises(ValueError, match="read-only"):
        model.coef_[0, 0] = 5


@pytest.mark.parametrize("model", [LinearSVC(), LinearSVR()])
def test_a_linear_model_predicts_with_the_weights_that_it_is_given(model):
    model = clone(model).fit(X, Y)
    model.coef_ = 2 * model.coef_
    assert_allclose(
        getattr(model, "decision_function", model.predict)(X), X @ model.coef_.T + model.intercept_
    )


def test_sparsify_shrinks_a_model_of_unused_features(tmp_path):
    wide = sparse.hstack([X, sparse.csr_array((150, 20_000))], format="csr")
    model = LinearSVC().fit(wide, Y)
    scores, size = model.decision_function(wide), len(pickle.dumps(model))
    assert len(pickle.dumps(model.sparsify())) < size / 10
    save(model, tmp_path / "m")
    assert_allclose(load(tmp_path / "m").decision_function(wide), scores)
    assert_allclose(dualsvm.to_sklearn(model).decision_function(wide), scores)
    assert_array_equal(model.densify().decision_function(wide), scores)


def test_constructors_take_what_their_declarations_say():
    assert (LinearSVC("l2", "hinge").loss, LinearSVC().loss) == ("hinge", "squared_hinge")
    assert not {"kernel", "gamma"} & {*LinearSVC().get_params(), *LinearSVR().get_params()}
    for model in SVC, SVCCV, LinearSVR:
        assert {each.kind for each in inspect.signature(model).parameters.values()} == {
            inspect.Parameter.KEYWORD_ONLY
        }


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (SVC(max_iter=1), "not certified"),
        (make_pipeline(FunctionTransformer(), SVC(max_iter=1)), "not certified"),
        (dualsvm.OneClassSVM(gamma=100), "on the boundary"),
        (SVC(kernel="sigmoid", indefinite="shift"), "raised its diagonal"),
        (SVCCV(Cs=[1e-3, 1e-2, 1], gammas=[0.1]), "edge of the grid"),
    ],
)
def test_a_warning_points_at_the_line_that_the_user_wrote(model, words):
    with pytest.warns(match=words) as caught:
        model.fit(X, Y)
    assert {each.filename for each in caught} == {__file__}


def test_a_text_column_is_named():
    frame = load_iris(as_frame=True).data.assign(city="York")
    with pytest.raises(dualsvm.InputError, match=r"text columns \['city'\]"):
        SVC().fit(frame, Y)
