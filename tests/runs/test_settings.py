from bp_torch.runs.settings import resolve_settings


def test_resolve_settings_prefers_overrides_then_preset_then_task_defaults():
    settings = resolve_settings({"preset": "listing", "lr": 3}, {"hidden": "7", "momentum": 0.5, "lr": 1})
    assert settings.fit.lr == 3  # the override
    assert settings.network.hidden == "7"  # the task default
    # The rest come from the preset.
    assert settings.fit.momentum == 0.1
    assert not settings.fit.shuffle
    assert not settings.network.bias
    assert settings.network.per_sample
