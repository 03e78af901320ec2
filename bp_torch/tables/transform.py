"""The preprocessing of a table model, as a callable."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from bp_torch.io.data_files import use_python_strings
from bp_torch.io.schemas import TableSchema
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.preprocessing.features import encode_table
from bp_torch.tables.settings import TableSettings


@dataclass(frozen=True)
class TableTransform:
    """Converts a DataFrame, or anything else that `predict` takes, to the (rows, features) input of a `Predictor`."""

    schema: TableSchema

    @use_python_strings()
    def __call__(self, data: Any) -> Tensor:
        table = load_table(data, TableSettings(), self.schema)
        return torch.from_numpy(encode_table(table, self.schema).features)
