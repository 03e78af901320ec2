"""Loss functions of the text recognizer and the text detector."""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, ctc_loss, smooth_l1_loss

from bp_torch.characters.ocr.detector import TextDetector
from bp_torch.characters.ocr.recognizer import TextRecognizer
from bp_torch.characters.ocr.synthetic.samples import DetectorSample, RecognizerSample
from bp_torch.devices import copy_to_device


def compute_recognizer_loss(recognizer: TextRecognizer, samples: Sequence[RecognizerSample]) -> Tensor:
    """Return the CTC loss per character: −log of each text's probability, summed over all its frame alignments."""
    groups = groupby(samples, key=lambda sample: sample.image.shape)  # consecutive images of one width form a batch
    total_loss = torch.stack([_sum_ctc_losses(recognizer, list(group)) for _, group in groups]).sum()
    return total_loss / max(sum(len(sample.text) for sample in samples), 1)


def _sum_ctc_losses(recognizer: TextRecognizer, samples: Sequence[RecognizerSample]) -> Tensor:
    device = next(recognizer.parameters()).device
    images = torch.stack([copy_to_device(sample.image, device) for sample in samples])
    log_probabilities = recognizer(images[:, None]).log_softmax(2).transpose(0, 1)  # (frames, N, symbols)

    targets, target_lengths = recognizer.encode([sample.text for sample in samples])
    targets = targets.to(device)
    frame_counts = torch.full((len(samples),), len(log_probabilities))
    return ctc_loss(log_probabilities, targets, frame_counts, target_lengths, reduction="sum", zero_infinity=True)


def compute_detector_loss(detector: TextDetector, samples: Sequence[DetectorSample]) -> Tensor:
    """Return the cross-entropy of the center map plus, at the center cells, the offset, height and polarity losses."""
    device = next(detector.parameters()).device
    images = torch.stack([copy_to_device(sample.image, device) for sample in samples])
    targets = torch.stack([copy_to_device(sample.targets, device) for sample in samples])
    is_center, x_offsets, y_offsets, log_heights, polarities, classification_mask, regression_mask = targets.unbind(1)

    output = detector(images[:, None].contiguous(memory_format=torch.channels_last))
    center_loss = binary_cross_entropy_with_logits(output.logits, is_center, classification_mask, reduction="none")
    regression_loss = (
        0.2 * smooth_l1_loss(output.x_offsets, x_offsets, reduction="none", beta=0.3)
        + 0.4 * smooth_l1_loss(output.y_offsets, y_offsets, reduction="none", beta=0.3)
        + 2 * smooth_l1_loss(output.log_heights, log_heights, reduction="none", beta=0.05)
        + 0.5 * binary_cross_entropy_with_logits(output.polarity_logits, polarities, reduction="none")
    )
    # This normalization gives a sample with one character nearly the weight of a full page.
    center_cell_counts = regression_mask.sum((1, 2))
    sample_losses = (center_loss + regression_mask * regression_loss).sum((1, 2))
    return (sample_losses / (center_cell_counts + 10).sqrt()).mean()
