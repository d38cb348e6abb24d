import pytest

from octseg import OctsegError
from octseg.configs.sources import PRESETS_DIRECTORY, find_bundled_configs, parse_assignments
from octseg.core.training.setup.settings import collect_setting_sources, resolve_new_settings


def resolve_settings(config=None, assignments=(), **flags):
    return resolve_new_settings(collect_setting_sources(config, flags, parse_assignments(assignments)))


def test_precedence_is_defaults_file_flags_set(tmp_path):
    config_path = tmp_path / "custom.toml"
    config_path.write_text(
        '\ufeffdata = "scans"\nseed = 1\nsteps = 5\nsize = "64x64"\n[optimizer]\nlr = 0.5\n', "utf-8"
    )
    settings = resolve_settings(config_path, ["seed=3", "optimizer.warmup=7"], seed=2, steps=9)
    assert (settings.seed, settings.steps, settings.size, settings.data) == (3, 9, (64, 64), str(tmp_path / "scans"))
    assert (settings.optimizer.lr, settings.optimizer.warmup, settings.optimizer.weight_decay) == (0.5, 7, 0.01)


def test_method_and_budget_flags_replace_preset_values():
    settings = resolve_settings("tcus-paper", method="cps", minutes=2)
    assert (settings.method.option_values, settings.steps, settings.minutes, settings.optimizer.lr) == (
        {"weight": 1.5},
        None,
        2,
        1e-4,
    )


def test_nested_override_keeps_sibling_defaults():
    psi = resolve_settings(assignments=["method.psi.rotation=20"], method="tcus").method.option_values["psi"]
    assert (psi["rotation"], psi["scale"]) == (20, 0.1)


def test_presets_match_published_values():
    assert set(find_bundled_configs(PRESETS_DIRECTORY)) == {"tcus-paper", "usls-paper"}
    tcus, usls = resolve_settings("tcus-paper"), resolve_settings("usls-paper")
    assert (tcus.size, sum(tcus.batch), tcus.loss.dice, tcus.uncertainty.name) == ((248, 248), 12, 0, "variance")
    assert (usls.batch, usls.optimizer.lr, usls.augment.rotation, usls.uncertainty.name) == (
        (1, 1),
        1e-5,
        15,
        "entropy",
    )


def test_pretrained_is_enabled_except_in_demo():
    assert resolve_settings(data="scans").backbone.option_values["pretrained"]
    assert not resolve_settings().backbone.option_values["pretrained"]


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("method.treshold=0.2", "Unknown setting 'method.treshold'.*threshold"),
        ("optimiser.lr=1", "Unknown setting 'optimiser'.*optimizer"),
        ("method.psi.zoom=1", "Unknown setting 'method.psi.zoom'.*scale"),
        ("method.threshold=high", "method.threshold = 'high'"),
        ("optimizer.lr=nan", "optimizer.lr"),
        ("optimizer=3", "optimizer"),
        ("size=256", "256x384"),
        ("size=8x8", "between 32"),
        ("batch=0+4", "1 to 1024 labeled"),
        ("labeled=0.1", "10%"),
        ("steps=0", "steps"),
        ("method=tucs", "no method named 'tucs'.*tcus"),
        ("uncertainty.passes=3", "Unknown setting 'uncertainty.passes'"),
        ("threshold", "KEY=VALUE"),
    ],
)
def test_invalid_setting_is_named_in_error(assignment, message):
    with pytest.raises(OctsegError, match=message):
        resolve_settings(assignments=[assignment], method="tcus")


def test_method_without_estimator_rejects_uncertainty():
    assert resolve_settings(method="tcus", uncertainty="entropy").uncertainty.name == "entropy"
    with pytest.raises(OctsegError, match="'cps' uses no uncertainty estimator"):
        resolve_settings(method="cps", uncertainty="entropy")
