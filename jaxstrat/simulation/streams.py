"""A replication's random numbers: from the seed, its cell's values, its number and a name."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxstrat_kernels.random import generator


def stream(seed: int, values: Mapping[str, Any], name: str) -> np.ndarray:
    """Two words. Stored studies depend on every byte that is hashed here."""
    plain = {factor: x + 0.0 if isinstance(x, float) else x for factor, x in values.items()}  # -0.0
    text = json.dumps([seed, plain, name], sort_keys=True)
    return np.frombuffer(hashlib.sha256(text.encode()).digest()[:8], "<u4")


def replication_key(words: Any, replication: Any) -> Any:
    return jax.random.fold_in(generator(words), replication)
