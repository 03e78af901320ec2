"""A trained network with the feature scaling and the class names of its data."""

from collections.abc import Callable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor, nn

from bp_torch.io.migrations import migrate_pickled_predictor
from bp_torch.io.predictor_metadata import PredictorMetadata
from bp_torch.io.schemas import CharacterFormat, TableSchema
from bp_torch.nn.ensemble import Ensemble
from bp_torch.nn.output_codes import compute_code_similarity, create_class_codes

# Inverse softmax temperature. An exactly matched code scores e⁴ ≈ 55 times as high as one that differs in one bit.
CODE_SHARPNESS = 8
# The import path of the transform for each kind of schema. It is resolved lazily, because the imports are slow.
TRANSFORM_CLASSES = {
    CharacterFormat: "bp_torch.characters.transform:CharacterTransform",
    TableSchema: "bp_torch.tables.transform:TableTransform",
}


class Predictor(nn.Module):
    """A network with its preprocessing: maps raw features to class scores, or to values in the targets' units.

    A missing feature (NaN) is replaced by its training mean; an `Ensemble` also receives a missing-value indicator.
    The scaling is stored in buffers, so `to`, `state_dict` and ONNX export include it.

    Args:
        net: The network: a module with a `sizes` attribute, such as an `MLP` or an `Ensemble`.
        classes: The class names in the order of the scores, or None for regression.
        code: How the outputs of `net` encode a class: "one-hot" or "binary".
        source: JSON-serializable metadata to save with the model, such as the `source` of a trained predictor.
        per_sample: Whether to scale each sample to [0, 1] by its own range, as the textbook's program does.
        stage: A module applied to the final scores, such as `Lateral`.
        input_limit: If not None, each scaled feature is clamped to [−`input_limit`, `input_limit`].
        nonnegative_targets: For each regression target, whether a negative prediction is replaced by 0.

    Attributes:
        net: The network.
        classes: The class names, or None for regression.
        metadata: Internal: the typed form of `source`.
        input_mean: The offset subtracted from each feature.
        input_scale: The divisor of each feature.
        target_mean: The offset added to each regression output.
        target_scale: The multiplier of each regression output.
        codes: The binary code of each class, of shape (classes, outputs), or None unless `code` is "binary".
    """

    input_mean: Tensor
    input_scale: Tensor
    target_mean: Tensor
    target_scale: Tensor
    codes: Tensor | None

    def __init__(
        self,
        net: Any,
        classes: Sequence[Any] | None = None,
        code: str = "one-hot",
        source: Mapping[str, Any] | PredictorMetadata | None = None,
        per_sample: bool = False,
        stage: nn.Module | None = None,
        input_limit: float | None = None,
        nonnegative_targets: Sequence[bool] | None = None,
    ) -> None:
        super().__init__()
        self.net = net
        self.classes = None if classes is None else list(classes)
        self.code = code
        self.metadata = source if isinstance(source, PredictorMetadata) else PredictorMetadata.from_dict(source or {})
        self.per_sample = per_sample
        self.stage = stage
        self.input_limit = input_limit
        self.nonnegative_targets = None if nonnegative_targets is None else list(nonnegative_targets)
        input_count, output_count = net.sizes[0], net.sizes[-1]
        self.register_buffer("input_mean", torch.zeros(input_count))
        self.register_buffer("input_scale", torch.ones(input_count))
        self.register_buffer("target_mean", torch.zeros(output_count))
        self.register_buffer("target_scale", torch.ones(output_count))
        self.register_buffer("codes", None)
        if classes is not None and code == "binary":
            self.codes = create_class_codes(len(classes), code)

    @property
    def source(self) -> dict[str, Any]:
        """The metadata as JSON data: `"columns"` describes the features of a table, and `"form"` those of an image.

        Each access returns a copy. To change the metadata, assign a dictionary.
        """
        return self.metadata.to_dict()

    @source.setter
    def source(self, source: Mapping[str, Any]) -> None:
        self.metadata = PredictorMetadata.from_dict(source)

    @property
    def transform(self) -> Callable[..., Any] | None:
        """The preprocessing that produces the raw features, or None unless `train` created this predictor.

        For characters, it maps one Pillow image, tensor or array to shape (features,), also in a `Compose`. For a
        table, it maps a DataFrame to shape (rows, features).
        """
        schema = self.metadata.schema
        return None if schema is None else resolve_name(TRANSFORM_CLASSES[type(schema)])(schema)

    def forward(self, x: Tensor) -> Tensor:
        """Predict from raw features.

        Args:
            x: The unscaled features, of shape (N, features). A missing value is NaN.

        Returns:
            The class scores, of shape (N, classes), or the predicted values, of shape (N, targets).
        """
        outputs = self.net(self.scale_inputs(x))
        if self.codes is not None:  # the nearest code gets the highest score
            outputs = (CODE_SHARPNESS * compute_code_similarity(outputs, self.codes)).softmax(-1)
        elif self.classes is None:
            outputs = self.unscale_targets(outputs)
        return outputs if self.stage is None else self.stage(outputs)

    def set_scaling(self, buffers: Mapping[str, Tensor]) -> None:
        """Replace scaling buffers.

        Args:
            buffers: The new values by buffer name, such as `{"input_mean": mean}`. A scalar is broadcast.
        """
        for name, values in buffers.items():
            setattr(self, name, values.expand_as(getattr(self, name)).clone())

    def scale_inputs(self, x: Tensor) -> Tensor:
        """Convert raw features to the inputs of `net`.

        Args:
            x: The unscaled features, of shape (N, features).

        Returns:
            The scaled features, in the dtype of `net`.
        """
        # Subtract before casting, so that large values with a small variance keep the precision of the input dtype.
        x = ((x - self.input_mean) / self.input_scale).to(next(self.net.parameters()).dtype)
        if not isinstance(self.net, Ensemble):
            x = torch.where(x.isnan(), 0.0, x)
        if self.input_limit is not None:
            x = x.clamp(-self.input_limit, self.input_limit)
        if self.per_sample:  # the range always includes 0, as in the textbook's program
            minimum = x.amin(-1, keepdim=True).clamp(max=0)
            maximum = x.amax(-1, keepdim=True).clamp(min=0)
            x = (x - minimum) / torch.where(maximum > minimum, maximum - minimum, 1.0)
        return x

    def scale_targets(self, values: Tensor) -> Tensor:
        """Convert regression targets to the scale of the outputs of `net`.

        Args:
            values: The targets in their original units, of shape (N, targets).

        Returns:
            The scaled targets.
        """
        return (values - self.target_mean) / self.target_scale

    def unscale_targets(self, outputs: Tensor) -> Tensor:
        """Convert the outputs of `net` to predicted values.

        Args:
            outputs: The outputs of `net`, of shape (N, targets).

        Returns:
            The values in the targets' units, with 0 for a negative value of one of the `nonnegative_targets`.
        """
        values = outputs * self.target_scale + self.target_mean
        if self.nonnegative_targets is None:
            return values
        is_nonnegative = torch.tensor(self.nonnegative_targets, device=values.device)
        return torch.where(is_nonnegative & (values < 0), 0.0, values)

    def config(self) -> dict[str, Any]:
        """Return the constructor arguments that `save` stores."""
        names = ("net", "classes", "code", "source", "per_sample", "stage", "input_limit", "nonnegative_targets")
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(migrate_pickled_predictor(state))
