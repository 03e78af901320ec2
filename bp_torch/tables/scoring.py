"""Implementation of `evaluate` for a table model."""

from collections.abc import Mapping
from typing import Any

from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import TableSchema
from bp_torch.nn.predictor import Predictor
from bp_torch.runs.evaluation import Evaluation
from bp_torch.tables.dataset import encode_labeled_table
from bp_torch.tables.evaluation.prediction_table import evaluate_coverage
from bp_torch.tables.formatting import truncate_notes
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.settings import TableSettings
from bp_torch.tables.task import TableTask


@use_python_strings()
def evaluate(predictor: Predictor, data: Any, overrides: Mapping[str, Any]) -> Evaluation:
    """Score `predictor` on a table. The baseline is that table's own majority class or mean."""
    settings = TableSettings.from_mapping(overrides)
    schema = predictor.metadata.get_schema(TableSchema)
    table = load_table(data, settings, schema)
    samples = encode_labeled_table(table, schema, predictor.classes)
    task = TableTask(
        name=table.name,
        train=samples,
        test=samples,
        schema=schema,
        defaults={},
        classes=predictor.classes,
        target_names=schema.targets,
        application_settings=settings,
        train_lines=table.frame.index,
        test_lines=table.frame.index,
    )
    result = task.evaluate(predictor)
    predictions = task.build_tables(predictor)["held_out"].drop(columns="fold")
    tables = {"held_out": predictions}
    if predictor.classes:
        tables["misclassified"] = predictions[predictions["actual"] != predictions["prediction"]]
    elif predictor.metadata.intervals:
        result |= evaluate_coverage(predictions)
    result = result._replace(tables=tables, figures=task.plot_figures(predictor))
    return Evaluation.from_result(result, truncate_notes(table.notes))
