"""Cache a frozen network's soft labels as uint8 in a temporary file. Each is computed when first sampled."""

import math
import shutil
import tempfile

import numpy as np
import torch

from octseg.core.data.dataset import Dataset
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.method.types import SoftLabels
from octseg.core.runtime.distributed import get_local_world_size
from octseg.core.runtime.storage import get_cache_directory
from octseg.core.training.step import Learner
from octseg.core.transforms.flatten import apply_band
from octseg.errors import OctsegError


class SoftLabelCache:
    def __init__(self, learner: Learner, dataset: Dataset, request: SoftLabels) -> None:
        assert learner.settings.size
        self._network, self._band = learner.networks[request.network], learner.band
        self._pass_count, self._seed = request.passes, learner.settings.seed
        self._dataset, self._is_cached = dataset, np.zeros(len(dataset.unlabeled_pool), bool)
        shape = len(dataset.unlabeled_pool), len(dataset.classes), *learner.settings.size
        with tempfile.TemporaryFile(dir=_prepare_cache_directory(math.prod(shape))) as file:
            # The mapping outlives the handle.
            self._labels = np.memmap(file, np.uint8, "w+", shape=shape)

    def get_labels(self, indices: list[int]) -> Uint8Array:
        """Return (N, C, H, W) probabilities scaled to 0-255, for `indices` into `dataset.unlabeled_pool`."""
        for index in indices:
            if not self._is_cached[index]:
                self._labels[index], self._is_cached[index] = self.compute_label(index), True
        return np.asarray(self._labels[indices])

    def compute_label(self, index: int) -> Uint8Array:
        """Return the (C, H, W) soft label of scan `index`. A per-scan seed makes it reproducible, also on resume."""
        hardware = self._network.hardware
        pixels = self._dataset.scans.get_bscans([self._dataset.unlabeled_pool[index]])
        image, _ = apply_band(torch.from_numpy(pixels).to(hardware.device)[:, None] / 255, self._band)
        with hardware.fork_rng(int(np.random.SeedSequence([self._seed, 5, index]).generate_state(1)[0])):
            return (255 * self._network.sample(image, self._pass_count).mean(0)[0]).round().byte().cpu().numpy()


def _prepare_cache_directory(bytes_per_rank: int) -> str:
    """Create and return the cache directory, and check its free space: a memory map cannot report a full disk."""
    directory = get_cache_directory("labels")
    required_bytes = get_local_world_size() * bytes_per_rank
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if shutil.disk_usage(directory).free > required_bytes:
            return str(directory)
    except OSError:
        pass
    raise OctsegError(
        f"Cached soft labels need {required_bytes / 1e9:.1f} GB in {directory}. Set OCTSEG_CACHE to another directory."
    )
