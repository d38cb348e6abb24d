"""Compare training recipes without the test split: `python -m benchmarks.recipes PLAN.toml RESULTS.csv`.

A small validation split is too noisy to select on, so each run is scored on a pool: the validation scans, and the
unlabeled training scans against masks that training did not see. These are in `full.csv`, beside the run's manifest.

    seeds = 3
    [common]                # settings of all recipes
    data = "lesions/10pct.csv"
    steps = 1000
    [recipes.flattened]
    [recipes.whole]
    flatten = false

Each finished run is appended to RESULTS.csv, and a repeated command runs only the missing ones.
"""

import csv
import json
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image

import octseg
from benchmarks.hard_sets import read_rows
from octseg.configs.sources import SettingsTree, flatten_settings, read_toml
from octseg.core.data.labels.masks import read_mask
from octseg.core.evaluation.metrics import compute_mean_dice, compute_rates, count_confusion

COLUMNS = "recipe", "seed", "steps", "seconds", "pool_dice", "class_dice"


def list_pool(manifest: Path) -> list[tuple[Path, Path]]:
    """Return the image and mask paths of the validation scans and the unlabeled training scans of `manifest`."""
    masks = {row["image"]: row["mask"] for row in read_rows(manifest.with_name("full.csv"))}
    rows = (
        row for row in read_rows(manifest) if row["split"] == "val" or (row["split"] == "train" and not row["mask"])
    )
    return [(Path(row["image"]), Path(masks[row["image"]])) for row in rows]


def run_recipe(name: str, settings: SettingsTree, seed: int) -> dict[str, object]:
    """Train on one thread, and return the run's row of the results."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as out:
        start_time = time.perf_counter()
        run = octseg.train(out=out, seed=seed, settings=settings)
        seconds, model = time.perf_counter() - start_time, octseg.load(run, settings.get("device", "auto"))
    scans = ((mask, np.asarray(Image.open(image).convert("L"))) for image, mask in list_pool(Path(settings["data"])))
    counts = np.zeros((len(model.classes), 4), np.int64)
    for mask, prediction in model.segment(scans):
        ground_truth = model.classes.to_class_indices(read_mask(mask), mask)
        counts += count_confusion(ground_truth, prediction.labels, len(model.classes))
    class_dice = json.dumps(compute_rates(counts)["dice"][1:].round(3).tolist())
    values = name, seed, run.steps, round(seconds), round(float(compute_mean_dice(counts)), 4), class_dice
    return dict(zip(COLUMNS, values, strict=True))


def read_results(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def print_summary(rows: list[dict[str, str]]) -> None:
    rows_by_recipe = defaultdict(list)
    for row in sorted(rows, key=lambda row: int(row["seed"])):
        rows_by_recipe[row["recipe"]].append(row)
    click.echo("| Recipe | Pool Dice | Per seed | Steps | Seconds |\n|---|---|---|---|---|")
    for name, runs in rows_by_recipe.items():
        dice, steps, seconds = ([float(run[key]) for run in runs] for key in ("pool_dice", "steps", "seconds"))
        cells = f"{statistics.fmean(dice):.3f}", ", ".join(f"{value:.3f}" for value in dice)
        click.echo(
            f"| {name} | {' | '.join(cells)} | {statistics.fmean(steps):.0f} | {statistics.fmean(seconds):.0f} |"
        )


@click.command(help=__doc__)
@click.argument("plan_path", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("results_path", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--workers", default=1, help="Concurrent runs, each on one thread.")
def main(plan_path: Path, results_path: Path, workers: int) -> None:
    plan = read_toml(plan_path)
    if not results_path.exists():
        results_path.write_text(",".join(COLUMNS) + "\n", "utf-8")
    finished = {(row["recipe"], int(row["seed"])) for row in read_results(results_path)}
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = [
            pool.submit(run_recipe, name, flatten_settings(plan.get("common", {})) | flatten_settings(recipe), seed)
            for seed in range(plan.get("seeds", 3))
            for name, recipe in plan["recipes"].items()
            if (name, seed) not in finished
        ]
        for future in as_completed(futures):
            if error := future.exception():  # the other runs continue
                click.echo(f"A run failed: {error!r}", err=True)
                continue
            with results_path.open("a", newline="", encoding="utf-8") as file:
                csv.DictWriter(file, COLUMNS).writerow(future.result())
    print_summary(read_results(results_path))
    if any(future.exception() for future in futures):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
