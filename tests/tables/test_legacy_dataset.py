"""Tests that a resumed run of release 0.2.0 gets the samples that it started with."""

import numpy as np
import pandas as pd
import pytest

from bp_torch.runs.split import compute_crc32
from bp_torch.tables.legacy.dataset import load_legacy_dataset
from bp_torch.tables.settings import TableSettings


def create_table():
    """Return a table on which each rule of release 0.2.0 differs from the current one."""
    index = np.arange(600)
    return pd.DataFrame(
        {
            "sweep": 20 + 5 * index,
            "jaar": 1990 + index // 20,
            "coded": np.where(index % 9 == 0, -999, index * 37 % 101),
            "typo": np.where(index == 7, 90_000, index * 53 % 97),
            "town": [f"town-{value}-a" for value in index * 7 % 90],
            "price": np.where(index % 11 == 0, 9999, index * 29 % 103),
            "level": np.array([0, 10, 50])[index % 3],
            "answer": np.array(["yes", "no", "NA"])[index * index % 7 % 3],
        }
    )


# The checksums were computed by release 0.2.0.
@pytest.mark.parametrize(
    ("target", "expected_checksum"), [("price", 313856), ("level", 4204895492), ("answer", 482998946)]
)
def test_load_legacy_dataset_reproduces_released_samples(target, expected_checksum):
    create_table().to_csv("table.csv", index=False)
    dataset = load_legacy_dataset("table.csv", TableSettings(target=target))
    assert compute_crc32([*dataset.train, *dataset.test]) == expected_checksum
    assert dataset.full_data is None
