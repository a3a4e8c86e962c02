"""Loads and saves the classifier's weights, which ship in the package."""

from functools import cache
from pathlib import Path

import numpy as np

from router.routing.classifier import Classifier, Weights

FOLDER = Path(__file__).with_name("classifier")
_ARRAYS = [name for name in Weights.__struct_fields__ if name != "words"]


@cache
def load_classifier(folder: Path = FOLDER) -> Classifier:
    # Mapped, so a command reads only the rows that it needs. `asarray` drops memmap's slow indexing.
    arrays = {name: np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS}
    return Classifier(Weights((folder / "words.txt").read_text("utf-8"), **arrays))


def save_weights(weights: Weights, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "words.txt").write_text(weights.words, "utf-8")
    for name in _ARRAYS:
        path = folder / f"{name}.npy"
        path.unlink(missing_ok=True)  # overwriting in place would crash a proxy that has the file mapped
        np.save(path, np.ascontiguousarray(getattr(weights, name)))
