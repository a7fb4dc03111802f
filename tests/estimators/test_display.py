"""The plot of score against K."""

import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError

from mrknn import KCurveDisplay, MRKNNClassifierCV


def legend_of(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_a_curve_and_a_band_for_each_weighting():
    model = MRKNNClassifierCV(12, cv=3, weights=["uniform", "distance"], scoring="f1_macro")
    results = model.fit(*load_iris(return_X_y=True)).cv_results_
    display = KCurveDisplay.from_estimator(model, ax=Figure().subplots())
    means, spreads = results["mean_test_score"][1::2], results["std_test_score"][1::2]
    assert_array_equal(display.lines_[1].get_data(), (range(1, 13), means))
    heights = display.fill_between_[1].get_paths()[0].vertices[:, 1]
    assert_allclose([heights.min(), heights.max()], [min(means - spreads), max(means + spreads)])
    best = f"best: K = {model.n_neighbors_} ({model.best_score_:.4g})"
    assert legend_of(display) == ["uniform", "distance", best]
    assert display.ax_.get_ylabel() == "F1 macro"


def test_plain_scores_on_a_new_figure():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    display = KCurveDisplay(ks=[1, 3, 5], scores=[0.5, 0.75, 0.75]).plot()
    assert (display.fill_between_, legend_of(display)) == ([], ["best: K = 3 (0.75)"])
    pyplot.close(display.figure_)


def test_the_model_must_be_fitted():
    with pytest.raises(NotFittedError):
        KCurveDisplay.from_estimator(MRKNNClassifierCV())
