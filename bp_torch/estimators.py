"""`Classifier` and `Regressor`: the table models of `train`, as scikit-learn estimators."""

from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from bp_torch.applications import SETTING_DECLARATIONS, validate_settings
from bp_torch.errors import require
from bp_torch.io.migrations import migrate_pickled_classifier
from bp_torch.io.schemas import TableSchema
from bp_torch.runs.inference import compute_outputs
from bp_torch.runs.request import RunRequest
from bp_torch.runs.run import run_task
from bp_torch.tables import application
from bp_torch.tables.columns.type_inference import is_numeric_column
from bp_torch.tables.evaluation.intervals import compute_intervals
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.io.frames import get_column_names
from bp_torch.tables.preprocessing.features import encode_table
from bp_torch.tables.settings import TableSettings
from bp_torch.training.data import validate_weights


class _TableEstimator(BaseEstimator):
    """The parameters, input validation and training that both estimators share."""

    def __init__(
        self,
        *,
        hidden: Any = None,
        activation: str | None = None,
        optimizer: str | None = None,
        lr: float | None = None,
        epochs: int | None = None,
        weight_decay: float | str | None = None,
        dropout: float | None = None,
        random_state: Any = 0,
        device: str = "cpu",
    ) -> None:
        self.hidden = hidden
        self.activation = activation
        self.optimizer = optimizer
        self.lr = lr
        self.epochs = epochs
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.random_state = random_state
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_inputs(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a DataFrame. `reset` records its feature names and count instead of checking them."""
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        if isinstance(X, list | tuple):
            X = np.array(X, object)
        dtype = None if _has_strings(X) else [np.float64, np.float32]
        array = validate_data(self, X, reset=reset, dtype=dtype, ensure_all_finite="allow-nan")
        return pd.DataFrame(array).add_prefix("x").infer_objects()

    def _fit_table(self, inputs: pd.DataFrame, targets: pd.DataFrame, sample_weight: Any, task_type: str) -> None:
        """Train the model, and set `predictor_`, `metrics_` and `notes_`. `task_type` is "classify" or "regress"."""
        check_consistent_length(inputs, targets)
        require(len(inputs) > 1, f"X has {len(inputs)} sample(s), expected at least 2")
        table = pd.concat([inputs.reset_index(drop=True), targets], axis=1)
        column_names = get_column_names(table)
        table.columns = column_names
        self._input_names = column_names[: inputs.shape[1]]
        target_names = column_names[inputs.shape[1] :]

        weights = None
        if sample_weight is not None:
            weights = validate_weights(np.asarray(sample_weight, float), "sample weights", len(table), "sample")
            positive_mask = weights > 0
            table, weights = table[positive_mask.numpy()], weights[positive_mask]
            weights = (weights / weights.mean()).float()

        request = RunRequest(table, self._build_overrides(table, target_names, task_type), SETTING_DECLARATIONS)
        task = application.load(table, request.overrides, resume_state=None)
        task.sample_weights = weights
        run = run_task(task.select_training_task(request), request, location=None, verbose=False)
        if run.history.stopped == "interrupted":
            raise KeyboardInterrupt
        require(run.history.stopped != "diverged", f"training diverged with lr={run.metrics.get('lr')}; use a lower lr")

        # In float32, rounding would make a row's prediction depend on the other rows in its batch.
        self.predictor_: Any = run.model.double()
        self.metrics_ = run.metrics
        # That note lists the class indices that `Classifier.fit` passes, not the user's labels.
        self.notes_ = [note for note in run.notes if not note.startswith("Classifying")]

    def _build_overrides(self, table: pd.DataFrame, target_names: list[str], task_type: str) -> dict[str, Any]:
        overrides = {name: value for name, value in self.get_params().items() if value is not None}
        overrides.pop("random_state", None)
        overrides |= {"seed": self._resolve_seed(), "task": task_type, "target": target_names, "test": "none"}
        # Like other estimators, use numeric columns as they are: detect no IDs, missing-value codes or time order.
        numeric_names = [name for name in table.columns if is_numeric_column(name, table[name])]
        overrides |= {"keep": numeric_names, "split": "random"}
        return validate_settings(overrides)

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _encode_inputs(self, X: Any) -> torch.Tensor:
        """Return the raw features of `X`, which `predictor_` takes."""
        check_is_fitted(self)
        frame = self._validate_inputs(X, reset=False).set_axis(self._input_names, axis=1)
        schema = self.predictor_.metadata.get_schema(TableSchema)
        table = load_table(frame, TableSettings(), schema)
        return torch.from_numpy(encode_table(table, schema).features)

    def _compute_outputs(self, X: Any) -> np.ndarray:
        features = self._encode_inputs(X)
        return compute_outputs(self.predictor_, features).numpy()


class Classifier(ClassifierMixin, _TableEstimator):
    """A scikit-learn classifier that trains a cross-validated ensemble of small networks.

    It accepts arrays, and DataFrames with text, dates and missing values. Setting any of `hidden`, `activation`,
    `optimizer`, `lr`, `epochs`, `weight_decay` and `dropout` trains a single network instead, as those settings do for
    `train`; the ones left at `None` are then chosen automatically.

    Args:
        hidden: The hidden layer sizes, such as `16` or `"16x16"`.
        activation: The name of the hidden activation function, such as `"relu"`.
        optimizer: The name of the update rule, such as `"momentum"`, `"adam"` or `"lm"`.
        lr: The learning rate.
        epochs: The maximum number of epochs.
        weight_decay: The L2 penalty, or `"auto"` for Bayesian regularization with `optimizer="lm"`.
        dropout: The dropout probability of the hidden units.
        random_state: The seed, or a `numpy.random.RandomState` or `None` from which a seed is drawn.
        device: The device to train on, such as `"cpu"` or `"cuda"`.

    Attributes:
        classes_: The sorted class labels.
        predictor_: The trained `Predictor`, in float64.
        metrics_: The run's metrics. For an ensemble, they include the cross-validated scores and `importance`.
        notes_: Messages on how the columns were interpreted and which model was trained.
        n_features_in_: The number of columns of `X` in `fit`.
        feature_names_in_: The column names of `X` in `fit`, if it was a DataFrame with string column names.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model on all rows.

        Args:
            X: An array or DataFrame of shape (samples, columns).
            y: The class labels, of shape (samples,).
            sample_weight: Non-negative weights of shape (samples,). Rows with a weight of 0 are dropped.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If a parameter is invalid, `y` contains NaN or only one class, or training diverges.
        """
        inputs = self._validate_inputs(X, reset=True)
        labels = column_or_1d(y, warn=True)
        missing_count = int(pd.isna(labels).sum())
        require(missing_count == 0, f"y contains NaN in {missing_count} row(s); remove the rows without a class label")
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        require(len(self.classes_) > 1, f"y has only one class, {self.classes_.tolist()}; expected at least 2 classes")

        (target_name,) = _get_target_names(y, 1)
        self._fit_table(inputs, pd.DataFrame({target_name: class_indices}), sample_weight, "classify")

        # Map the class indices back to labels. A class whose rows all have a weight of 0 has no output.
        self._trained_class_indices = self.predictor_.classes
        self.predictor_.classes = self.classes_[self._trained_class_indices].tolist()
        if recalls := self.metrics_.get("cv_recall"):
            self.metrics_["cv_recall"] = {str(self.classes_[int(index)]): recall for index, recall in recalls.items()}
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict the class probabilities.

        Args:
            X: An array or DataFrame with the same columns as in `fit`.

        Returns:
            An array of shape (samples, classes), with the classes in the order of `classes_`.
        """
        outputs = self._compute_outputs(X)
        probabilities = np.zeros((len(outputs), len(self.classes_)))
        # With optimizer="lm" the outputs are independent sigmoids, which need normalizing.
        probabilities[:, self._trained_class_indices] = outputs / outputs.sum(1, keepdims=True)
        return probabilities

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_pickled_classifier(state))

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Args:
            X: An array or DataFrame with the same columns as in `fit`.

        Returns:
            The class labels, of shape (samples,).
        """
        class_indices = self.predict_proba(X).argmax(1)
        return self.classes_[class_indices]


class Regressor(RegressorMixin, _TableEstimator):
    """A scikit-learn regressor for one or more targets that trains a cross-validated ensemble of small networks.

    It accepts arrays, and DataFrames with text, dates and missing values. Setting any of `hidden`, `activation`,
    `optimizer`, `lr`, `epochs`, `weight_decay` and `dropout` trains a single network instead, as those settings do for
    `train`; the ones left at `None` are then chosen automatically.

    Args:
        hidden: The hidden layer sizes, such as `16` or `"16x16"`.
        activation: The name of the hidden activation function, such as `"relu"`.
        optimizer: The name of the update rule, such as `"momentum"`, `"adam"` or `"lm"`.
        lr: The learning rate.
        epochs: The maximum number of epochs.
        weight_decay: The L2 penalty, or `"auto"` for Bayesian regularization with `optimizer="lm"`.
        dropout: The dropout probability of the hidden units.
        random_state: The seed, or a `numpy.random.RandomState` or `None` from which a seed is drawn.
        device: The device to train on, such as `"cpu"` or `"cuda"`.

    Attributes:
        predictor_: The trained `Predictor`, in float64.
        metrics_: The run's metrics. For an ensemble, they include the cross-validated scores and `importance`.
        notes_: Messages on how the columns were interpreted and which model was trained.
        n_features_in_: The number of columns of `X` in `fit`.
        feature_names_in_: The column names of `X` in `fit`, if it was a DataFrame with string column names.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the model on all rows.

        Args:
            X: An array or DataFrame of shape (samples, columns).
            y: The target values, of shape (samples,) or (samples, targets).
            sample_weight: Non-negative weights of shape (samples,). Rows with a weight of 0 are dropped.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If a parameter is invalid, `y` is `None`, or training diverges.
        """
        inputs = self._validate_inputs(X, reset=True)
        require(y is not None, "Regressor requires y to be passed, but the target y is None")
        values = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._target_shape = values.shape[1:]
        values = values.reshape(len(values), -1)
        targets = pd.DataFrame(values, columns=_get_target_names(y, values.shape[1]))
        self._fit_table(inputs, targets, sample_weight, "regress")
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the target values.

        Args:
            X: An array or DataFrame with the same columns as in `fit`.

        Returns:
            An array of shape (samples,) or (samples, targets), like `y` in `fit`.
        """
        return self._compute_outputs(X).reshape(-1, *self._target_shape)

    def predict_interval(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """Predict a 90% prediction interval for each target value.

        Args:
            X: An array or DataFrame with the same columns as in `fit`.

        Returns:
            The lower and upper bounds, each with the shape of `predict(X)`.

        Raises:
            InputError: If the model is a single network, which has no intervals.
        """
        features = self._encode_inputs(X)
        require(
            self.predictor_.metadata.intervals,
            "predict_interval requires an ensemble, but the model is a single network; see notes_ for the reason",
        )
        predictions = compute_outputs(self.predictor_, features).numpy()
        low, high = compute_intervals(self.predictor_, predictions, features)
        return low.reshape(-1, *self._target_shape), high.reshape(-1, *self._target_shape)


def _get_target_names(y: Any, target_count: int) -> list[Any]:
    if isinstance(y, pd.DataFrame):
        return list(y.columns)
    return [getattr(y, "name", None) or "y"] * target_count


def _has_strings(X: Any) -> bool:
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "OU":
        return False
    return any(isinstance(value, str) for value in X.flat)
