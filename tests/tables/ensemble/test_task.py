import ast
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bp_torch as bp


def test_train_selects_single_network_for_network_setting(stone_table):
    assert bp.train(stone_table, hidden=7).model.net.sizes == [2, 7, 3]


def test_train_selects_single_network_for_too_few_rows(stone_table):
    assert isinstance(bp.train(stone_table[:9]).model.net, bp.MLP)


def test_train_selects_ensemble_for_shared_settings(stone_table):
    assert not isinstance(bp.train(stone_table, seed=1, balance=True, device="cpu").model.net, bp.MLP)


@pytest.mark.parametrize("options", [{"split": "ordered", "ignore": "session"}, {"group": "session"}])
def test_train_selects_single_network_when_each_class_is_in_one_fold(options):
    labels = np.arange(200) // 40
    noise = np.random.default_rng(0).normal(0, 0.1, 200)
    frame = pd.DataFrame({"x": labels + noise, "session": labels, "class": labels})
    run = bp.train(frame, test="none", **options)
    assert (bp.predict(run, frame).prediction == labels).mean() > 0.95
    assert "needs folds" in " ".join(run.notes)


def test_train_selects_single_network_when_one_group_has_most_rows(sales_table):
    run = bp.train(sales_table.assign(shop=np.arange(400).clip(min=380)), target="sales", group="shop", test="none")
    assert isinstance(run.model.net, bp.MLP)
    assert "too unequal" in " ".join(run.notes)


def test_ensemble_package_is_imported_only_by_the_application_module():
    """The ensemble builds on the other modules of `tables`, so an import from one of them would create a cycle."""
    tables_directory = Path(bp.__file__).parent / "tables"
    importers = set()
    for path in tables_directory.rglob("*.py"):
        relative_path = path.relative_to(tables_directory)
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("bp_torch.tables.ensemble"):
                importers.add(relative_path.parts[0])
    assert importers == {"application.py", "ensemble"}
