import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bp_torch.characters.ocr.detection import Detection
from bp_torch.characters.ocr.lines import find_lines


@given(st.floats(-0.4, 0.4), st.integers(1, 5), st.integers(4, 12), st.integers(0, 99))
def test_find_lines_orders_a_rotated_grid_of_characters(angle, row_count, column_count, seed):
    rng = np.random.default_rng(seed)
    grid = np.array([(16 * column, 32 * row) for row in range(row_count) for column in range(column_count)], float)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    centers = grid @ rotation + rng.uniform(-1, 1, grid.shape)
    detections = [Detection(*centers[index], height=20, source_index=index) for index in rng.permutation(len(centers))]

    lines = find_lines(detections)

    indices = [[detection.source_index for segment in line for detection in segment.detections] for line in lines]
    assert indices == np.arange(row_count * column_count).reshape(row_count, column_count).tolist()
