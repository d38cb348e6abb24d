import signal

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy import stats

import octseg
from octseg import OctsegError
from octseg.cli.main import main
from octseg.configs.sources import COMPARISONS_DIRECTORY, find_bundled_configs
from octseg.core.data.entries import Entry
from octseg.core.evaluation.bootstrap import Bootstrap
from octseg.core.evaluation.comparison import Trial, score_arms
from octseg.core.evaluation.metrics import compute_mean_dice
from octseg.core.evaluation.scores import ScanCounts, SplitCounts
from octseg.core.training.setup import budget
from octseg.core.training.setup.settings import resolve_new_settings
from octseg.core.workflows.compare.plan import build_plan
from octseg.testing.runs import TINY_SETTINGS
from tests.helpers import make_banded_mask, read_rows, write_data_directory

TINY_ARGUMENTS = TINY_SETTINGS | {"settings": {"backbone.width": 4}}


def test_arms_use_identical_splits_and_resume_reproduces_results(phantom_manifest, tmp_path):
    arguments = TINY_ARGUMENTS | {"methods": ["fixmatch"], "labeled": ["50%", 4], "seeds": 2, "steps": 3}
    uninterrupted, training_events = octseg.compare(phantom_manifest, out=tmp_path / "a", **arguments), []

    def interrupt_at_seventh_step(progress):
        if progress.task == "Training":
            training_events.append(progress)
            if len(training_events) == 7:
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(octseg.Interrupted, match="same command"):
        octseg.compare(phantom_manifest, out=tmp_path / "b", progress=interrupt_at_seventh_step, **arguments)
    resumed = octseg.compare(phantom_manifest, out=tmp_path / "b", progress=interrupt_at_seventh_step, **arguments)
    assert resumed.arms == uninterrupted.arms
    assert len(training_events) == 8 * 3
    rows = read_rows(tmp_path / "a/runs.csv")
    assert [(row["arm"], row["labeled_scans"], row["seed"]) for row in rows] == [
        (arm, count, seed) for count in "24" for arm in ("supervised", "fixmatch") for seed in "01"
    ]
    run_paths = [tmp_path / f"a/runs/{arm}/labeled-50pct/seed-1" for arm in ("supervised", "fixmatch")]
    assert (run_paths[0] / "split.csv").read_text() == (run_paths[1] / "split.csv").read_text()
    assert float(rows[3]["mean_dice"]) == octseg.evaluate(run_paths[1], phantom_manifest).mean_dice
    assert f"{uninterrupted.arms[1].mean.gain:+.3f}" in (tmp_path / "a/table.md").read_text()
    assert Image.open(tmp_path / "a/dice.png").width > 500
    with pytest.raises(OctsegError, match="steps is 3, not 5"):
        octseg.compare(phantom_manifest, out=tmp_path / "a", **arguments | {"steps": 5})
    with pytest.raises(OctsegError, match=r"backbone.width is 4, not 16"):
        octseg.compare(phantom_manifest, out=tmp_path / "a", **arguments | {"settings": {}})


def test_arms_inherit_automatic_step_count_of_first_run(phantom_manifest, tmp_path, monkeypatch):
    step_counts = iter([3, 3, 7, 7])
    monkeypatch.setattr(budget, "compute_max_steps", lambda *_: next(step_counts))
    (tmp_path / "c.toml").write_text('[compare]\nseeds = 1\n[compare.arms]\n"=a|b" = { method = "mean-teacher" }')
    options = ["--backbone", "unet", "--set", "backbone.width=4", "--size", "32x48", "--batch", "2+2"]
    result = CliRunner().invoke(
        main, ["compare", "--data", phantom_manifest, "--out", tmp_path, "--config", tmp_path / "c.toml", *options]
    )
    assert r"| =a\|b |" in result.stdout
    assert [(row["arm"], row["steps"]) for row in read_rows(tmp_path / "runs.csv")] == [
        ("supervised", "3"),
        ("'=a|b", "3"),
    ]


def test_gain_interval_matches_scipy_bootstrap_paired_by_patient():
    rng = np.random.default_rng(0)
    base_counts = rng.integers(5, 400, (25, 2, 3, 4))  # (patient, scan, class, confusion count)
    counts_by_arm = {
        arm: [base_counts + rng.integers(0, 20, base_counts.shape) + [extra_true_positives, 0, 0, 0] for _ in range(2)]
        for arm, extra_true_positives in [("a", 0), ("b", 9)]
    }

    def make_trial(arm, seed):
        scans = [
            ScanCounts(Entry("", None, patient=f"p{patient_index}"), scan_counts, None)
            for patient_index, patient_counts in enumerate(counts_by_arm[arm][seed])
            for scan_counts in patient_counts
        ]
        return Trial(arm, "all", seed, 1, 1, SplitCounts(scans, "xyz", [], "test", "px"))

    def compute_gain(patient_indices):
        baseline_dice, arm_dice = (
            np.mean([compute_mean_dice(counts[patient_indices].sum((0, 1))) for counts in counts_by_arm[arm]])
            for arm in "ab"
        )
        return arm_dice - baseline_dice

    trials = [make_trial(arm, seed) for arm in "ab" for seed in (0, 1)]
    _, scores = score_arms(trials, Bootstrap(f"p{index}" for index in range(25)))
    expected = stats.bootstrap(
        [np.arange(25)], compute_gain, n_resamples=2000, method="percentile", vectorized=False, rng=rng
    )
    assert scores.mean.gain == pytest.approx(compute_gain(np.arange(25)))
    assert scores.mean.gain_interval == pytest.approx(expected.confidence_interval, abs=0.0004)
    assert np.ptp(scores.mean.gain_interval) < np.ptp(scores.mean.interval) / 5


def resolve_arm_settings(config=None, overrides=(), methods=(), vary=()):
    plan = build_plan(config, {"data": "x"}, dict(overrides), methods, dict(vary), (), None)
    return {arm.name: resolve_new_settings([arm.settings]) for arm in plan.arms}


@pytest.mark.parametrize("name", find_bundled_configs(COMPARISONS_DIRECTORY))
def test_bundled_comparison_arms_differ_only_in_method_settings(name):
    arms = resolve_arm_settings(name)
    assert len({settings.model_dump_json(exclude={"method", "uncertainty"}) for settings in arms.values()}) == 1
    assert len({settings.method.model_dump_json() for settings in arms.values()}) == len(arms) > 5
    with pytest.raises(OctsegError, match="octseg compare"):
        octseg.train(config=name)


def test_varied_common_setting_adds_separate_baseline():
    arms = build_plan(None, {"data": "x"}, {}, ["bcp"], {"optimizer.lr": [0.1]}, (), None).arms
    assert [(arm.name, arm.baseline, arm.settings.get("optimizer")) for arm in arms[1:]] == [
        ("supervised optimizer.lr=0.1", "supervised", {"lr": 0.1}),
        ("bcp optimizer.lr=0.1", "supervised optimizer.lr=0.1", {"lr": 0.1}),
    ]


def test_config_file_overrides_baseline(tmp_path):
    (tmp_path / "c.toml").write_text('[compare]\nbaseline = "fixmatch"')
    arms = build_plan(tmp_path / "c.toml", {"data": "x"}, {}, ["supervised", "fixmatch"], {}, (), None).arms
    assert [(arm.name, arm.baseline, arm.settings["method"]["name"]) for arm in arms] == [
        ("fixmatch", "fixmatch", "fixmatch"),
        ("supervised", "fixmatch", "supervised"),
    ]


def test_method_options_apply_to_all_arms_except_baseline():
    arms = resolve_arm_settings(None, {"method.passes": 4}, ["tcus"], {"method.threshold": [0.1, 0.2]})
    assert list(arms) == ["supervised", "tcus method.threshold=0.1", "tcus method.threshold=0.2"]
    methods = [settings.method for settings in arms.values()][1:]
    assert [(method.passes, method.threshold) for method in methods] == [(4, 0.1), (4, 0.2)]
    assert resolve_arm_settings("tcus-ablation")["K=4"].method.psi["quarter_turns"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"methods": ["fixmatch", "nonexistent"]}, "nonexistent"),
        ({"vary": {"seed": [1, 2]}}, "must be the same for all arms"),
        ({"labeled": ["50%", 99]}, "more than the 4"),
        ({"split": "train"}, "val or test"),
    ],
)
def test_compare_rejects_invalid_arguments_before_training(phantom_manifest, tmp_path, arguments, message):
    with pytest.raises(OctsegError, match=message):
        octseg.compare(phantom_manifest, out=tmp_path / "out", **TINY_ARGUMENTS, **arguments)
    assert not (tmp_path / "out").exists()


def test_compare_rejects_data_without_held_out_labels(tmp_path):
    data = write_data_directory(tmp_path, [make_banded_mask([0, 1])] * 2)
    with pytest.raises(OctsegError, match="no labeled test or val"):
        octseg.compare(data, out=tmp_path / "out", **TINY_ARGUMENTS)


def test_resume_with_minutes_rejects_changed_device(phantom_manifest, tmp_path):
    arguments = TINY_ARGUMENTS | {"methods": ["fixmatch"], "seeds": 1, "minutes": 0.001}
    octseg.compare(phantom_manifest, out=tmp_path, **arguments)
    with pytest.raises(OctsegError, match="--minutes on the device 'cpu'"):
        octseg.compare(phantom_manifest, out=tmp_path, **arguments | {"device": "auto"})
