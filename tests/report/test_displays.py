import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualsvm import SVC, SVR, InputError, LinearSVC, NuSVR, OneClassSVM
from dualsvm.plot import MarginDisplay, PathDisplay

pytest.importorskip("matplotlib").use("agg")
pyplot = pytest.importorskip("matplotlib.pyplot")

FLOWERS, SPECIES = load_iris(return_X_y=True)
X, y = FLOWERS[:100, :2], SPECIES[:100]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def drawn(model, X, y=None, **options):
    return MarginDisplay.from_estimator(model.fit(X, y), X, y, **options)


def boundary(display, which=0):
    vertices = display.boundaries_[which].get_paths()[0].vertices
    assert len(vertices)
    return vertices


def places(scatter):
    return np.asarray(scatter.get_offsets())


def test_the_worked_example_shows_its_exact_lines_and_support_vectors():
    ax = pyplot.subplots()[1]
    display = drawn(SVC(C=1000, kernel="linear"), X, y, ax=ax)
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert boundary(display) @ [120, -100] == pytest.approx(329)
    dashed = [each for each in ax.collections if list(getattr(each, "levels", [])) == [1]]
    levels = [each.get_paths()[0].vertices @ [120, -100] - 329 for each in dashed]
    assert levels == [pytest.approx(-19), pytest.approx(19)]
    assert places(display.free_) == pytest.approx(X[[36, 41, 57, 84]])
    assert not len(places(display.bounded_))
    assert f"margin width {38 / np.hypot(120, 100):.3g}" in ax.get_title()


def test_a_pipeline_is_drawn_in_the_units_of_its_input():
    frame = pd.DataFrame(X, columns=["length", "width"])
    pipeline = make_pipeline(StandardScaler(), SVC())
    display = drawn(pipeline, frame, y)
    on_line = pd.DataFrame(boundary(display), columns=frame.columns)
    assert pipeline.decision_function(on_line) == pytest.approx(0, abs=1e-3)
    assert places(display.bounded_) == pytest.approx(X[pipeline[-1].alpha_ == 1])
    assert display.ax_.get_xlabel() == "length"


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_many_features_put_the_score_across(form):
    rows, labels = FLOWERS[50:], SPECIES[50:]
    data = {"dense": rows, "sparse": sparse.csr_matrix(rows), "precomputed": rows @ rows.T}[form]
    display = drawn(SVC(kernel="precomputed" if form == "precomputed" else "linear"), data, labels)
    reference = SVC(kernel="linear").fit(rows, labels)
    assert places(display.points_)[:, 0] == pytest.approx(reference.decision_function(rows))
    assert np.abs(places(display.free_)[:, 0]) == pytest.approx(1)
    assert f"width {2 / np.linalg.norm(reference.coef_):.3g}" in display.ax_.get_title()
    assert "score from all features" in display.ax_.texts[0].get_text()


def test_a_slice_is_exact_for_data_that_lies_in_a_plane():
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 2)))[0]
    display = drawn(SVC(gamma=1), FLOWERS[:, 2:] @ turn.T + 3, SPECIES)
    flat = SVC(gamma=1).fit(places(display.points_), SPECIES)
    view = display.view
    grid = np.stack(np.meshgrid(view.across, view.up), axis=-1)
    for label, field in enumerate(view.fields):
        assert set(flat.predict(grid[field > 1e-6])) == {label}
    assert "slice through 5 features" in display.note


@pytest.mark.parametrize("count", [3, 4])
def test_one_class_against_the_rest_draws_each_class_its_own_lines(count):
    rows, labels = make_blobs(
        120, centers=[[0, 0], [6, 0], [0, 6], [7, 7]][:count], cluster_std=2, random_state=1
    )
    display = drawn(model := LinearSVC(), rows, labels)
    grid = np.stack(np.meshgrid(display.view.across, display.view.up), axis=-1).reshape(-1, 2)
    np.testing.assert_allclose(
        display.view.fields.reshape(count, -1).T, model.decision_function(grid), atol=1e-8
    )
    for own in range(count):
        assert model.decision_function(boundary(display, own))[:, own] == pytest.approx(0, abs=1e-8)
    assert "from the rest" in display.note
    margin, _, weights = PathDisplay.from_estimator(model, rows, labels, [0.1, 1]).ax_
    assert [each.get_text() for each in margin.get_legend().get_texts()] == list(map(str, range(count)))
    assert "for each class" in weights.get_title()


def test_regression_draws_its_curve_or_its_predictions():
    target = FLOWERS[:, 3]
    model = NuSVR()
    curve = boundary(drawn(model, FLOWERS[:, 2:3], target))
    assert curve[:, 1] == pytest.approx(model.predict(curve[:, :1]), abs=1e-3)
    prediction, actual = places(drawn(SVR(epsilon=0.2), FLOWERS[:, :3], target).free_).T
    assert np.abs(prediction - actual) == pytest.approx(0.2)


def test_one_class_draws_its_boundary():
    model = OneClassSVM(nu=0.2)
    line = boundary(drawn(model, X))
    assert model.decision_function(line) == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("rows", [X[:, :1], np.ones((100, 3)), np.column_stack([X[:, 0], np.zeros(100)])])
def test_flat_data_is_drawn_whole(rows):
    display = drawn(SVC(kernel="linear"), rows, y)
    display.figure_.canvas.draw()
    low, high = np.transpose([display.ax_.get_xlim(), display.ax_.get_ylim()])
    assert ((low < places(display.points_)) & (places(display.points_) < high)).all()


def test_a_large_set_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr("dualsvm.plot.MOST_ROWS", 30)
    display = drawn(SVC(), X, y)
    assert len(places(display.points_)) == 30
    assert "30 random rows of 100" in display.note


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (SVC(), {"view": "score"}, "needs one score"),
        (SVC(), {"view": "side"}, "must be one of"),
        (SVR(), {"view": "plane"}, "only with one feature"),
        (SVC(), {"feature_names": ["a"]}, "has 1 names"),
    ],
)
def test_a_picture_that_cannot_be_drawn_says_why(model, options, message):
    with pytest.raises(InputError, match=message):
        drawn(model, FLOWERS, SPECIES, **options)


def test_the_path_holds_the_exact_answers():
    display = PathDisplay.from_estimator(SVC(kernel="linear"), X, y, [1000, 0.001, 0.2])
    w = np.array([[0.0465, -0.0329], [20 / 13, -20 / 13], [120 / 19, -100 / 19]])
    margin, counts, weights = ([line.get_ydata() for line in ax.lines] for ax in display.ax_)
    assert margin[0] == pytest.approx(2 / np.linalg.norm(w, axis=1))
    assert np.transpose(weights[1:]) == pytest.approx(w)
    assert np.array(counts)[:, [0, 2]].tolist() == [[100, 4], [100, 0], [0, 4]]


@pytest.mark.parametrize("kind", [SVC, SVR])
def test_a_kernel_path_measures_w_in_the_kernel_s_norm(kind):
    linear = PathDisplay(kind(kernel="linear"), FLOWERS, SPECIES, [0.1, 1])
    gram = PathDisplay.from_estimator(kind(kernel="precomputed"), FLOWERS @ FLOWERS.T, SPECIES, [0.1, 1])
    assert gram.norms == pytest.approx(linear.norms)
    assert len(gram.ax_) == 2
