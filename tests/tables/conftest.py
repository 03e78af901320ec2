import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def linear_table():
    """A table with y = 100a + 10b + c plus unit Gaussian noise, for inputs from 1 to 9."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 9, (300, 3)), columns=["a", "b", "c"])
    return frame.assign(y=frame @ [100, 10, 1] + rng.normal(0, 1, 300)).round(2)


@pytest.fixture
def sales_table():
    """A table that needs no cleaning, in which both inputs affect `sales` and neither determines it."""
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"temp": rng.uniform(10, 30, 400), "wind": rng.normal(5, 2, 400)})
    return frame.assign(sales=2 * frame.temp - 3 * frame.wind + rng.normal(0, 1, 400)).round(2)
