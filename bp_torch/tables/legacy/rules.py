"""How release 0.2.0 recognized class labels, IDs and time columns."""

import re

import numpy as np
import pandas as pd

CLASS_NAME_PATTERN = re.compile(
    r"(?!.*[ _](per|in|of)[ _])(.*[ _])?(class|label|category)([ _]?(id|no|code))?", re.IGNORECASE
)
# Integer targets are class IDs if each has enough rows, and they are either very few, or few and densely spaced.
MIN_MEAN_ROWS_PER_CLASS = 3
MAX_SPARSE_CLASS_IDS = 5
MAX_DENSE_CLASS_IDS = 20
MAX_MEAN_CLASS_ID_SPACING = 3

ID_NAME_PATTERN = re.compile(
    r"""
    (?i:
        (.*[ _.-])? (id|uuid)                                           # ID, customer_id
      | index | idx | key | row | no\.? | nr\.? | \# | serial | 编号 | 序号
      | column[ ]1 | unnamed:[ ]0                                       # an unnamed first column
    )
    | .*[a-z] I[dD]                                                     # customerId
    """,
    re.VERBOSE,
)
TIME_NAME_PATTERN = re.compile(
    r"""
    (?: (?:.*[ _])? (?:year|yr|date|datetime|timestamp|jahr|年|年份|日期)    # year, order_date
      | (?:(?:elapsed|start|unix|epoch)[ _])? time | (?-i:t)               # but not a duration such as cook_time
      | (?P<cyclic> day|week|month )
    )
    (?: \ ?[(\[].* | _(?:s|ms|secs?|seconds|min|h|utc) )?                   # Time (s), time_ms
    """,
    re.IGNORECASE | re.VERBOSE,
)
MIN_ID_ROWS = 10
MIN_ID_UNIQUE_FRACTION = 0.9
MIN_REGULAR_STEP_FRACTION = 0.8
MAX_STEP_RATIO = 4


def are_class_labels(name: str, values: np.ndarray) -> bool:
    """Return whether the finite `values` of the target `name` are class labels."""
    levels = pd.unique(values)
    if len(levels) <= 2:
        return True
    if not (levels % 1 == 0).all():
        return False
    if CLASS_NAME_PATTERN.fullmatch(name):
        return True
    is_dense = len(levels) <= MAX_DENSE_CLASS_IDS and np.ptp(levels) < MAX_MEAN_CLASS_ID_SPACING * len(levels)
    return bool(
        len(values) >= MIN_MEAN_ROWS_PER_CLASS * len(levels) and (len(levels) <= MAX_SPARSE_CLASS_IDS or is_dense)
    )


def is_row_id(name: str, has_header: bool, values: np.ndarray, targets: np.ndarray) -> bool:
    if len(values) < MIN_ID_ROWS or not (values % 1 == 0).all():
        return False
    unique_count = len(pd.unique(values))
    if has_header and ID_NAME_PATTERN.fullmatch(name):
        return unique_count > MIN_ID_UNIQUE_FRACTION * len(values)
    if unique_count < len(values) or TIME_NAME_PATTERN.fullmatch(name):
        return False
    steps = np.diff(np.sort(values))
    regular_fraction = (steps == np.median(steps)).mean()
    if _is_monotonic(values) and _are_targets_sorted(targets):
        has_small_steps = steps.max() <= MAX_STEP_RATIO * np.median(steps)
        return bool(regular_fraction >= MIN_REGULAR_STEP_FRACTION / 2 or has_small_steps)
    return bool(regular_fraction >= MIN_REGULAR_STEP_FRACTION)


def _is_monotonic(values: np.ndarray) -> bool:
    differences = np.diff(values)
    return bool((differences >= 0).all() or (differences <= 0).all())


def _are_targets_sorted(targets: np.ndarray) -> bool:
    """Return whether each class is contiguous, or the first regression target is monotonic."""
    if targets.ndim == 1:  # class indices
        return bool(np.count_nonzero(np.diff(targets)) < len(np.unique(targets)))
    return _is_monotonic(targets[:, 0])
