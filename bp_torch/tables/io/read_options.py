"""The arguments that the readers of all file formats share."""

from dataclasses import dataclass

from bp_torch.io.schemas import TableSchema
from bp_torch.tables.settings import TableSettings


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `load_table`, which describes them."""

    settings: TableSettings
    schema: TableSchema | None  # None for the training table
    keep_raw_cells: bool
    is_legacy: bool
