"""Look up the names of a predictor's features and outputs."""

from bp_torch.io.schemas import TableSchema
from bp_torch.nn.predictor import Predictor


def get_feature_names(predictor: Predictor) -> list[str]:
    """Return the feature names of a table model, or an empty list for any other model."""
    schema = predictor.metadata.schema
    if not isinstance(schema, TableSchema):
        return []
    names = []
    for column in schema.columns:
        names += column.feature_names
    return names


def get_output_names(predictor: Predictor) -> list[str]:
    """Return the class labels or the target names, or an empty list if the predictor has neither."""
    schema = predictor.metadata.schema
    target_names = schema.targets if isinstance(schema, TableSchema) else ()
    return [str(name) for name in predictor.classes or target_names]
