"""Reference losses of the methods, transcribed from their equations in float64 NumPy, independently of octseg's code.

`step` is a `RecordedStep`: the batch, the network outputs and the method. Each function in `EQUATIONS` returns the
supervised and the unsupervised loss.
"""

import numpy as np
from scipy.ndimage import map_coordinates
from scipy.special import softmax, xlogy

IGNORE = 255


def to_float64(tensor):
    return tensor.detach().double().numpy()


def compute_ramp(step):
    return np.exp(-5 * (1 - float(step.batch.progress)) ** 2)


def compute_probabilities(step, view, scale=0):
    return softmax(to_float64(step.outputs[view][scale]), axis=1)


def compute_cross_entropy(p, labels, weights=None):
    weights = np.ones(p.shape[1]) if weights is None else weights
    total = sum(-weight * np.log(p[:, c][labels == c]).sum() for c, weight in enumerate(weights))
    return total / sum(weight * (labels == c).sum() for c, weight in enumerate(weights))


def compute_dice_loss(p, labels):
    scores = [
        (2 * p[:, c][labels == c].sum() + 1) / (p[:, c][labels != IGNORE].sum() + (labels == c).sum() + 1)
        for c in range(p.shape[1])
    ]
    return 1 - np.mean(scores)


def compute_segmentation_loss(p, labels, weights=None):
    return compute_cross_entropy(p, labels, weights) + compute_dice_loss(p, labels)


def compute_supervised_loss(step, scale=0, weights=None):
    p = compute_probabilities(step, "labeled", scale)
    return compute_segmentation_loss(p, to_float64(step.batch.labels), weights)


def compute_teacher_entropy(step):
    mean = to_float64(step.targets["teacher"].samples()).mean(0)
    return -xlogy(mean, mean).sum(1)


def apply_warp(psi, maps, order=1):
    height, width = maps.shape[2:]
    rows, columns = ((to_float64(psi.y) + 1) * height - 1) / 2, ((to_float64(psi.x) + 1) * width - 1) / 2
    return np.array(
        [
            [map_coordinates(channel, [rows[i], columns[i]], order=order, mode="grid-constant") for channel in image]
            for i, image in enumerate(maps)
        ]
    )


def splice_batch(maps, mask):
    """Return `maps` with the pixels in `mask` replaced by those of the previous sample in the batch."""
    return np.where(mask.numpy(), np.roll(maps, 1, 0), maps)


def gather_log_probabilities(p, labels):
    return np.log(np.take_along_axis(p, labels[:, None], 1)[:, 0])


def compute_tcus_losses(step, scales=3, threshold=0.15):
    psi_l, psi_u = step.views.notes["labeled"], step.views.notes["unlabeled"]
    assert len(step.outputs["labeled"]) == scales
    np.testing.assert_allclose(
        to_float64(step.views.sources["teacher"].images), apply_warp(psi_u, to_float64(step.batch.unlabeled)), atol=1e-4
    )
    labels = to_float64(step.batch.labels)[:, None]
    labels = np.where(apply_warp(psi_l, np.ones_like(labels)) > 0.999, apply_warp(psi_l, labels, 0), IGNORE)[:, 0]
    p_labeled = [softmax(apply_warp(psi_l, to_float64(logits)), axis=1) for logits in step.outputs["labeled"]]
    eq6 = np.mean([compute_segmentation_loss(p_s, labels) for p_s in p_labeled])

    masks = valid = apply_warp(psi_u, to_float64(step.batch.valid)[:, None])[:, 0] > 0.999
    if threshold:
        samples = to_float64(step.targets["teacher"].samples())
        assert len(samples) == 10
        u = ((samples**2).mean(0) - samples.mean(0) ** 2).sum(1)
        masks = [valid_i & (u_i / u_i[valid_i].max() < threshold) for u_i, valid_i in zip(u, valid, strict=True)]
    q = to_float64(step.targets["teacher"].probabilities)
    p = [softmax(apply_warp(psi_u, to_float64(logits)), axis=1) for logits in step.outputs["unlabeled"]]
    eq7 = [
        sum(((p_s[i] - q[i]) ** 2).mean(0)[mask].sum() for p_s in p) / (scales * mask.sum()) if mask.any() else 0
        for i, mask in enumerate(masks)
    ]
    return eq6, compute_ramp(step) * np.mean(eq7)


def compute_usls_losses(step, alpha=2):
    if step.batch.stage.name == "teacher":
        pixel_counts = to_float64(step.method.task.class_pixels)
        frequency = np.array([column.sum() / pixel_counts[column > 0].sum() for column in pixel_counts.T])
        return compute_supervised_loss(step, weights=np.median(frequency) / frequency), 0
    samples, p = to_float64(step.targets["teacher"].samples()), compute_probabilities(step, "unlabeled")
    assert len(samples) == (1 if step.batch.stage.soft_labels else 10)
    pseudo_labels, omega, total = samples.mean(0).argmax(1), np.exp(-alpha * compute_teacher_entropy(step)), 0
    for i, c in np.ndindex(p.shape[:2]):
        region = (pseudo_labels[i] == c) & step.batch.valid[i].numpy()
        zeta = 1 / omega[i][region].sum() if omega[i][region].sum() > 50 else 0
        total -= zeta * (omega[i][region] * np.log(p[i, c][region])).sum()
    return compute_supervised_loss(step), total / len(p)


def compute_mean_teacher_losses(step, mask=True):
    mask = mask & step.batch.valid.numpy()
    error = (compute_probabilities(step, "unlabeled") - to_float64(step.targets["teacher"].probabilities)) ** 2
    consistency = error.sum(1)[mask].sum() / (error.shape[1] * mask.sum())
    return compute_supervised_loss(step), 0.1 * compute_ramp(step) * consistency


def compute_uamt_losses(step):
    assert len(step.targets["teacher"].samples()) == 8
    threshold = (0.75 + 0.25 * compute_ramp(step)) * np.log(step.method.task.class_pixels.shape[1])
    return compute_mean_teacher_losses(step, compute_teacher_entropy(step) < threshold)


def compute_cps_losses(step):
    labels = to_float64(step.batch.labels)
    student, peer = compute_probabilities(step, "student"), compute_probabilities(step, "peer")
    valid = np.concatenate([labels != IGNORE, step.batch.valid.numpy()])
    cross_loss = sum(
        compute_cross_entropy(p, np.where(valid, q.argmax(1), IGNORE)) for p, q in [(student, peer), (peer, student)]
    )
    return sum(compute_segmentation_loss(p[: len(labels)], labels) for p in (student, peer)), 1.5 * cross_loss


def compute_urpc_losses(step):
    p, valid = [compute_probabilities(step, "unlabeled", scale) for scale in range(4)], step.batch.valid.numpy()
    m, terms = np.mean(p, axis=0), []
    for p_s in p:
        d = (m * np.log(m / p_s)).sum(1)[valid]
        terms.append((((m - p_s) ** 2).mean(1)[valid] * np.exp(-d)).mean() / np.exp(-d).mean() + d.mean())
    supervised_terms = [compute_supervised_loss(step, scale) for scale in range(4)]
    return np.mean(supervised_terms), 0.1 * compute_ramp(step) * np.mean(terms)


def compute_unimatch_losses(step):
    q = to_float64(step.targets["weak"].probabilities)
    labels = np.where((q.max(1) >= 0.95) & step.batch.valid.numpy(), q.argmax(1), IGNORE)
    total = 0.5 * compute_dice_loss(compute_probabilities(step, "dropped"), labels)
    for view in ("strong1", "strong2"):
        mixed_labels = splice_batch(labels, step.views.notes[view])
        total += 0.25 * compute_dice_loss(compute_probabilities(step, view), mixed_labels)
    return compute_supervised_loss(step), total


def compute_fixmatch_losses(step):
    q, box = to_float64(step.targets["weak"].probabilities), step.views.notes["box"]
    labels, confident, valid = (splice_batch(x, box) for x in (q.argmax(1), q.max(1) >= 0.95, step.batch.valid.numpy()))
    log_p = gather_log_probabilities(compute_probabilities(step, "strong"), labels)
    return compute_supervised_loss(step), -log_p[confident & valid].sum() / valid.sum()


def compute_bcp_losses(step):
    p, box, labels = (
        compute_probabilities(step, "mixed"),
        step.views.notes["box"].numpy(),
        to_float64(step.batch.labels),
    )
    assert np.allclose([box.any(axis).mean(1) for axis in (1, 2)], 2 / 3, atol=0.03)
    if not step.batch.stage.unlabeled:
        return compute_segmentation_loss(p, np.where(box, np.roll(labels, 1, 0), labels)), 0
    x, u = to_float64(step.batch.labeled)[:, 0], to_float64(step.batch.unlabeled)[:, 0]
    np.testing.assert_array_equal(
        to_float64(step.views.students["mixed"].images)[:, 0], [*np.where(box, x, u), *np.where(box, u, x)]
    )
    q = to_float64(step.targets["teacher"].probabilities)
    pseudo_labels = np.where(step.batch.valid.numpy(), q.argmax(1), IGNORE)
    mixed_labels = np.concatenate([np.where(box, labels, IGNORE), np.where(box, IGNORE, labels)])
    mixed_pseudo_labels = np.concatenate([np.where(box, IGNORE, pseudo_labels), np.where(box, pseudo_labels, IGNORE)])
    return compute_segmentation_loss(p, mixed_labels), 0.5 * compute_segmentation_loss(p, mixed_pseudo_labels)


def compute_strip_match_losses(step):
    if not step.batch.stage.unlabeled:
        return compute_supervised_loss(step), 0
    teacher, scans, strips = step.networks["teacher"], step.batch.unlabeled, step.views.notes["strips"]
    assert (strips == strips[:, :1]).all()
    odds = np.exp((to_float64(teacher.infer(scans)) + to_float64(teacher.infer(scans.flip(3)))[..., ::-1]) / 2)
    odds[:, -1] *= 2  # method.favor = 2 applies to the only class that is absent from some labeled scans
    q = odds / odds.sum(1, keepdims=True)
    labels, confidence, valid = (splice_batch(x, strips) for x in (q.argmax(1), q.max(1), step.batch.valid.numpy()))
    log_p = gather_log_probabilities(compute_probabilities(step, "spliced"), labels)
    return compute_supervised_loss(step), -(confidence**2 * log_p)[valid].mean()


EQUATIONS = {
    "bcp": compute_bcp_losses,
    "fixmatch": compute_fixmatch_losses,
    "strip-match": compute_strip_match_losses,
    "cps": compute_cps_losses,
    "mean-teacher": compute_mean_teacher_losses,
    "plain-sls": lambda step: compute_usls_losses(step, alpha=0),
    "supervised": lambda step: (compute_supervised_loss(step), 0),
    "tcsm": lambda step: compute_tcus_losses(step, scales=1, threshold=None),
    "tcus": compute_tcus_losses,
    "uamt": compute_uamt_losses,
    "unimatch": compute_unimatch_losses,
    "urpc": compute_urpc_losses,
    "usls": compute_usls_losses,
    "usls-cached": compute_usls_losses,
}
