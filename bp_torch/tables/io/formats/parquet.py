"""Read a Parquet file."""

from pathlib import Path

import pandas as pd

from bp_torch.errors import InputError, require
from bp_torch.tables.columns.table import Table
from bp_torch.tables.io.frames import create_table
from bp_torch.tables.io.limits import validate_byte_count, validate_shape
from bp_torch.tables.io.read_options import ReadOptions

BATCH_ROW_COUNT = 4096


def read_parquet(path: Path, options: ReadOptions) -> Table:
    import pyarrow as pa

    try:
        frame = _read_frame(path, options)
    except InputError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is a corrupt or unsupported Parquet file ({reason}); save it again") from None

    # pandas stores its index in the file. A named index, such as a date, is a column of the user's.
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return create_table(frame.reset_index(index_names) if index_names else frame, str(path))


def _read_frame(path: Path, options: ReadOptions) -> pd.DataFrame:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as source, ParquetFile(source) as file:
        metadata = file.metadata
        validate_shape(path, metadata.num_rows, metadata.num_columns)
        row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        validate_byte_count(path, sum(row_group.total_byte_size for row_group in row_groups))

        nested_names = [field.name for field in file.schema_arrow if pa.types.is_nested(field.type)]
        for name in nested_names:
            require(
                options.schema or name in options.settings.ignore,
                f"{path}: column `{name}` has lists or records; save each element as a column, or --ignore it",
            )

        # The metadata counts a repeated string once, so the decoded size is checked too.
        batches, byte_count = [], 0
        for batch in file.iter_batches(BATCH_ROW_COUNT):
            byte_count += batch.nbytes
            validate_byte_count(path, byte_count, "decompresses to at least")
            batches.append(batch)
        frame = pa.Table.from_batches(batches, file.schema_arrow).to_pandas()
    for name in nested_names:
        frame[name] = frame[name].map(str)  # lists are not hashable
    return frame
