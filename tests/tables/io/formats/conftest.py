import pytest

from bp_torch.tables.dataset import load_dataset
from bp_torch.tables.io.file_formats import load_table
from bp_torch.tables.settings import TableSettings


@pytest.fixture
def load_file():
    """A function that loads a file as a dataset, with settings as keyword arguments."""
    return lambda path, **settings: load_dataset(path, TableSettings(**settings))


@pytest.fixture
def read_file():
    """A function that reads a file as a table, for training or for a model's schema."""
    return lambda path, schema=None, **settings: load_table(path, TableSettings(**settings), schema)
