"""Loads the classifier's weights, which ship in the package."""

from functools import cache
from pathlib import Path

import numpy as np

from router.routing.classifier import Classifier

FOLDER = Path(__file__).with_name("classifier")


@cache
def load_classifier() -> Classifier:
    return Classifier(np.asarray(np.load(FOLDER / "ngrams.npy", mmap_mode="r")))
