"""Finds the copies within a class that were flipped, rotated, resized or saved again."""

from pathlib import Path

import numpy as np
lazy from scipy.fft import dctn
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components
lazy from scipy.spatial import KDTree

from fslbench.data.image_store import Store
from fslbench.support.cache import cached_folder
from fslbench.support.fingerprint import digest

LEAST_CORRELATION = 0.97
# A copy is also far closer than its class's other images are, which spares classes of look-alikes.
SHARE_OF_USUAL_DISTANCE = 0.3
CANDIDATES = 10  # for each image
FREQUENCIES = 5


def originals(store: Store) -> np.ndarray:
    """For each row of the store, the row that stands for it and for its near-duplicates."""

    def write(folder: Path) -> None:
        found = np.arange(len(store.labels))
        classes = [rows for rows in store.rows_by_class.values() if len(rows) > 1]
        usual = [_usual_distance(_shapes(store.thumbnails[rows[:200]])) for rows in classes]
        for rows, own in zip(classes, usual, strict=True):
            # In a class that is nearly all copies, the other classes say what is usual.
            limit = SHARE_OF_USUAL_DISTANCE * (own if own > 0.1 else max(own, np.median(usual)))
            found[rows] = rows[_firsts(_shapes(store.thumbnails[rows]), limit)]
        np.save(folder / "originals.npy", found)

    if store.holds_features:
        return np.arange(len(store.labels))
    key = digest("near-duplicates", store.folder.name)
    return np.load(cached_folder("images", key, write) / "originals.npy")


def _shapes(thumbnails: np.ndarray) -> np.ndarray:
    """[count, side, side], without brightness and contrast. Flat images become zero."""
    centred = thumbnails - thumbnails.mean((1, 2), np.float32, keepdims=True)
    return centred / np.maximum(np.linalg.norm(centred, axis=(1, 2), keepdims=True), 1e-6)


def _usual_distance(shapes: np.ndarray) -> float:
    flat = shapes.reshape(len(shapes), -1)
    correlations = (flat @ flat.T)[np.triu_indices(len(flat), 1)]
    return float(np.sqrt(max(0, 2 - 2 * np.quantile(correlations, 0.25))))


def _firsts(shapes: np.ndarray, limit: float) -> np.ndarray:
    """For each image, the first of its group. Images are in the order of their hashes."""
    limit, count = min(limit, np.sqrt(2 - 2 * LEAST_CORRELATION)), len(shapes)
    # No flip or rotation changes these, and they are never further apart than the images are.
    spectra = np.abs(dctn(shapes, axes=(1, 2), norm="ortho")[:, :FREQUENCIES, :FREQUENCIES])
    points = ((spectra + spectra.transpose(0, 2, 1)) / 2).reshape(count, -1)
    _, nearest = KDTree(points).query(points, CANDIDATES, distance_upper_bound=limit)
    pairs = []
    for others in nearest.T:
        own = np.flatnonzero(others < count)
        views = [
            np.rot90(side, k, (1, 2)) for side in (shapes[own], shapes[own, ::-1]) for k in range(4)
        ]
        theirs = shapes[others[own]]
        correlation = np.max([np.einsum("nij,nij->n", view, theirs) for view in views], axis=0)
        pairs.append(np.stack([own, others[own]])[:, 2 - 2 * correlation < limit**2])
    first, second = np.concatenate(pairs, axis=1, dtype=np.int32)
    graph = coo_array((np.ones(len(first)), (first, second)), (count, count))
    groups = connected_components(graph, directed=False)[1]
    return np.unique(groups, return_index=True)[1][groups]
