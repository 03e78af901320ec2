from bp_torch.noise.models.pretrained import WEIGHTS_DIRECTORY


def test_pretrained_weights_total_under_6_megabytes():
    assert sum(path.stat().st_size for path in WEIGHTS_DIRECTORY.iterdir()) < 6_000_000
