import torch

from bp_torch.nn.output_codes import create_class_codes, decode_classes


def test_create_class_codes_puts_the_most_significant_bit_first():
    assert create_class_codes(5, "binary").tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [1, 0, 0]]


def test_decode_classes_returns_the_nearest_valid_code():
    outputs = torch.tensor([[0.9, 0.6, 0.1], [0.6, 0.9, 0.9]])
    assert decode_classes(outputs, create_class_codes(5, "binary")).tolist() == [4, 3]
