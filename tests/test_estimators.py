import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bp_torch as bp

EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "repeating rows changes the folds and the batches"
}


@parametrize_with_checks(
    [bp.Classifier(), bp.Regressor()], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS, xfail_strict=False
)
def test_estimator_passes_scikit_learn_check(estimator, check, monkeypatch):
    monkeypatch.setattr("bp_torch.tables.ensemble.task.DEFAULT_EPOCHS", 5)  # the checks call fit a few hundred times
    check(estimator)


@pytest.fixture
def sales_dataset():
    """X and y with text, dates, a descending index, and missing values that determine the target."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.uniform(10, 90, 200), "town": rng.choice(["Ayr", "Bath", "Cork"], 200)})
    frame["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, 200), "D")
    sales = frame["size"] + 40 * (frame["town"] == "Bath")
    missing_mask = rng.random(200) < 0.15
    frame.loc[missing_mask, "size"] = np.nan
    return frame.set_axis(range(900, 700, -1)), sales.mask(missing_mask, 200).rename("sales")


def test_regressor_accepts_dataframe_with_text_dates_and_missing_values(sales_dataset, capfd):
    X, y = sales_dataset
    model = pickle.loads(pickle.dumps(bp.Regressor().fit(X[:150], y[:150])))
    new_rows = pd.DataFrame({"size": [50, 50, None], "town": ["Ayr", "Bath", "Cork"], "opened": X["opened"].iloc[0]})
    assert model.predict(new_rows) == pytest.approx([50, 90, 200], abs=5)

    low, high = model.predict_interval(X[150:])
    assert y[150:].between(low, high).mean() > 0.75
    assert np.median(high - low) < 15
    assert model.metrics_["importance"]["size"] > 0.5
    assert model.metrics_["importance"]["opened"] < 0.5
    assert capfd.readouterr() == ("", "")
    assert list(Path().iterdir()) == []


def test_classifier_does_not_clean_labels_or_numeric_columns():
    """`train` would merge the two spellings, drop the ID column and treat −999 as missing."""
    X = pd.DataFrame({"id": np.arange(60), "x": np.where(np.arange(60) % 7, np.arange(60) % 5, -999)})
    y = np.where(X["id"] < 45, "flint", "Flint")
    model = bp.Classifier().fit(X, y)
    assert model.score(X, y) > 0.95
    assert model.predictor_.classes == ["Flint", "flint"]
    assert set(model.metrics_["cv_recall"]) == {"Flint", "flint"}
    assert [column["missing_codes"] for column in model.predictor_.source["columns"]] == [[], []]
    bp.export(model, "model.c")
    assert '"Flint",' in Path("model.c").read_text()


def test_classifier_notes_omit_internal_class_indices(stone_table):
    model = bp.Classifier(epochs=1, weight_decay=0).fit(stone_table[["length", "mass"]], stone_table["kind"])
    assert "`0`" not in " ".join(model.notes_)


@pytest.mark.parametrize("options", [{}, {"hidden": 8}])
def test_classifier_probabilities_follow_sample_weights_for_uninformative_inputs(options):
    X, y = np.random.default_rng(0).normal(size=(120, 1)), np.arange(120) % 3
    model = bp.Classifier(**options).fit(X, y, sample_weight=np.array([0, 1, 9])[y])
    assert model.predict_proba(X).mean(0) == pytest.approx([0, 0.1, 0.9], abs=0.05)


def test_classifier_works_in_pipeline_and_grid_search(stone_table):
    pipeline = make_pipeline(StandardScaler(), bp.Classifier())
    search = GridSearchCV(pipeline, {"classifier__hidden": [None, 4]}, cv=2, error_score="raise")
    search.fit(stone_table[["length", "mass"]], stone_table["kind"])
    assert search.cv_results_["mean_test_score"].min() > 0.95


def test_regressor_accepts_multiple_targets_and_array_with_strings():
    X = np.array([[x, side] for x in np.linspace(0, 1, 20) for side in ("left", "right")], object)
    y = np.column_stack([X[:, 0] * 3, X[:, 1] == "left"]).astype(float)
    model = bp.Regressor().fit(X, y)
    assert model.predict(X.tolist()) == pytest.approx(y, abs=0.01)
    low, _ = model.predict_interval(X)
    assert low.shape == (40, 2)


@pytest.mark.parametrize("dtype", [object, str])
def test_regressor_keeps_row_with_outlier_in_non_numeric_dtype(dtype):
    values = np.append(np.random.default_rng(0).normal(size=99), 1e4)
    X, y = pd.DataFrame({"x": values}).astype(dtype), np.arange(100) % 7
    model = bp.Regressor(epochs=1).fit(X, y, sample_weight=np.ones(100))
    assert any("on 100 samples" in note for note in model.notes_)
