"""From the answers to all queries to a record's diagnostics."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fslbench.data.parts import Part
from fslbench.engine.evaluation import Answers
from fslbench.results.diagnostics import Confusion, Missed

# These keep a record small.
MOST_CLASSES, MOST_CONFUSIONS, CLASSES_WITH_IMAGES, IMAGES_OF_A_CLASS = 200, 10, 20, 3
CALIBRATION_BINS = 15


def diagnose(answers: Answers, part: Part) -> dict[str, Any]:
    truth, right = part.labels[answers.query], answers.right
    asked = np.bincount(truth)
    present = np.flatnonzero(asked)
    recall = 100 * np.bincount(truth, right)[present] / asked[present]
    worst = recall.argsort(kind="stable")[:MOST_CLASSES]
    return {
        "balanced_accuracy": balanced_accuracy(answers.episode, truth, right),
        "log_loss": float(answers.loss.mean(dtype=float)),
        "calibration_error": calibration_error(answers.confidence, right),
        "class_accuracies": {part.titles[present[at]]: round(recall[at], 2) for at in worst},
        "confusions": _confusions(truth[~right], answers.chosen[~right], asked, part),
        "missed": list(_missed(answers, present[worst[:CLASSES_WITH_IMAGES]], part)),
    }


def balanced_accuracy(episode: np.ndarray, truth: np.ndarray, right: np.ndarray) -> float:
    """In percent. A class without queries in an episode has no part in its mean."""
    classes = int(truth.max()) + 1
    pairs, index, asked = np.unique(episode * classes + truth, False, True, True)
    recall, episodes = np.bincount(index, right) / asked, pairs // classes
    return float(100 * (np.bincount(episodes, recall) / np.bincount(episodes)).mean())


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Guo et al.'s (2017) expected calibration error, over bins of equal width, in points."""
    bins = np.ceil(confidence * CALIBRATION_BINS).astype(np.int64)
    return float(100 * np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _confusions(
    truth: np.ndarray, chosen: np.ndarray, asked: np.ndarray, part: Part
) -> list[Confusion]:
    names = part.titles
    pairs, counts = np.unique(truth * len(names) + chosen, return_counts=True)
    commonest = (-counts).argsort(kind="stable")[:MOST_CONFUSIONS]
    return [
        Confusion(label=names[a], taken_for=names[b], share=round(100 * count / asked[a], 2))
        for a, b, count in zip(
            *divmod(pairs[commonest], len(names)), counts[commonest], strict=True
        )
    ]


def _missed(answers: Answers, classes: np.ndarray, part: Part) -> Iterator[Missed]:
    query, chosen = answers.query[~answers.right], answers.chosen[~answers.right]
    asked, wrong = (np.bincount(each, minlength=len(part)) for each in (answers.query, query))
    # One more right answer is imagined, so that 6 misses of 6 rank above 1 of 1. Loss breaks ties.
    loss = np.bincount(answers.query, answers.loss, len(part))
    rank = wrong / (asked + 1) + 1e-6 * loss
    for label in classes.tolist():
        own = part.positions_of(label)
        for position in own[(-rank[own]).argsort()[:IMAGES_OF_A_CLASS]]:
            if wrong[position]:
                yield Missed(
                    image=f"{part.store.identities[part.rows[position]]:016x}",
                    label=part.titles[label],
                    taken_for=part.titles[np.bincount(chosen[query == position]).argmax()],
                    share=round(100 * wrong[position] / asked[position]),
                )
