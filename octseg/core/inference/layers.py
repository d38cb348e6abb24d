"""Enforce the layer order in every A-scan, and locate layer boundaries with sub-pixel precision."""

from collections.abc import Callable

import torch
from torch import Tensor

from octseg.core.data.labels.layer_order import LayerOrder


def decode_ordered_labels(logits: Tensor, order: LayerOrder) -> Tensor:
    """Return the highest-scoring (N, H, W) labels for (N, C, H, W) `logits`, subject to the layer `order`.

    Each A-scan is partitioned into one segment per layer, any of which may be empty. A pixel in a segment is either
    that layer or an unordered class, such as a lesion. A pixel's score is its class probability divided by its maximum
    class probability, so an A-scan whose argmax already satisfies `order` is unchanged.
    """
    labels = logits.max(1).indices
    rank_by_class = torch.full((logits.shape[1],), -1, device=logits.device)
    rank_by_class[list(order.layers)] = torch.arange(len(order.layers), device=logits.device)
    violations = _find_order_violations(rank_by_class[labels], labels == 0, order.gaps)
    scan_indices, columns = violations.nonzero(as_tuple=True)
    if len(scan_indices):
        labels[scan_indices, :, columns] = find_best_path(logits[scan_indices, :, :, columns], order)
    return labels


def locate_boundaries(logits: Tensor, labels: Tensor, order: LayerOrder) -> Tensor:
    """Return the (N, layer, 2, W) depths in pixels of each layer's top and bottom, with NaN where a layer is absent.

    Row r spans the depths r to r + 1. A boundary is at the zero crossing of the logit difference between the classes
    above and below it, and always between the centers of those two pixels.
    """
    height = labels.shape[1]
    row_numbers = torch.arange(1, height + 1, device=labels.device, dtype=torch.int16)[:, None]
    layer_masks = labels[:, None] == torch.tensor(order.layers, device=labels.device)[:, None, None]
    tops, bottoms = height - (layer_masks * row_numbers.flip(0)).amax(2), (layer_masks * row_numbers).amax(2)
    edges = torch.stack([tops, bottoms], 2).flatten(1, 2).long()
    rows_above, rows_below = (edges - 1).clamp(0, height - 1), edges.clamp(0, height - 1)
    flat_logits = logits.flatten(1, 2)
    classes_above, classes_below = labels.gather(1, rows_above), labels.gather(1, rows_below)

    def compute_margin(rows: Tensor) -> Tensor:
        """Return the logit of the class above each edge minus that of the class below it, at `rows`."""
        upper_logits = flat_logits.gather(1, classes_above * height + rows)
        return upper_logits - flat_logits.gather(1, classes_below * height + rows)

    margin_above = compute_margin(rows_above).clamp(min=0) + 1e-6
    margin_below = compute_margin(rows_below).clamp(max=0) - 1e-6
    depths = (edges + 0.98 * (margin_above / (margin_above - margin_below) - 0.5)).unflatten(1, (-1, 2))
    return depths.where(bottoms[:, :, None] > 0, torch.nan)


def _find_order_violations(ranks: Tensor, is_background: Tensor, allow_gaps: bool) -> Tensor:
    """Return an (N, W) mask of the A-scans in which a layer is below one of higher rank.

    `ranks` is (N, H, W), with -1 for unordered classes. Unless `allow_gaps`, background between layers also counts.
    """
    max_ranks = ranks.to(torch.int8).cummax(1).values
    violations = (ranks >= 0) & (ranks < max_ranks)
    if not allow_gaps:
        violations |= (ranks >= 0) & ((is_background & (max_ranks >= 0)).cumsum(1, dtype=torch.int16) > 0)
    return violations.any(1)


def find_best_path(
    logits: Tensor, order: LayerOrder, cumulative_max: Callable[[Tensor], Tensor] = lambda x: x.cummax(-1).values
) -> Tensor:
    """Return (..., H) labels for the (..., C, H) `logits` of A-scans, by dynamic programming over the segments."""
    scores = (logits - logits.amax(-2, keepdim=True)).exp()
    segment_classes = [0, *order.layers, 0]
    # Any segment may contain the best unordered class. Scores are in (0, 1], so a penalty of 2 excludes a class.
    ordered_classes = {*order.layers} if order.gaps else {0, *order.layers}
    penalties = scores.new_tensor([[2.0 if index in ordered_classes else 0.0] for index in range(logits.shape[-2])])
    unordered_scores, unordered_labels = (scores - penalties).max(-2)
    segment_scores = [scores[..., class_index, :] for class_index in segment_classes]
    prefix_sums = [
        torch.nn.functional.pad(torch.maximum(x, unordered_scores).cumsum(-1), (1, 0)) for x in segment_scores
    ]
    best_totals, gains = prefix_sums[0], []  # best_totals[..., r]: the best score of rows < r, with the segments so far
    for prefix_sum in prefix_sums[1:]:
        gains.append(best_totals - prefix_sum)
        best_totals = cumulative_max(gains[-1]) + prefix_sum
    edges = torch.arange(best_totals.shape[-1], device=logits.device)
    end, labels = edges[-1:], unordered_labels.where(unordered_scores > segment_scores[-1], 0)
    for segment in reversed(range(len(gains))):  # backtrack: each segment ends at the best start of the next
        end = gains[segment].where(edges <= end, -torch.inf).argmax(-1, keepdim=True)
        segment_labels = unordered_labels.where(unordered_scores > segment_scores[segment], segment_classes[segment])
        labels = segment_labels.where(edges[:-1] < end, labels)
    return labels
