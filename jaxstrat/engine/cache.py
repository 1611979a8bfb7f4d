"""Compiled code kept on disk between processes.

JAX's own cache is a global setting and is consulted only after tracing, which is most of what
is left to wait for. This one is keyed by jaxstrat's source, so a hit skips tracing too.
"""

import hashlib
import os
import pickle
import platform
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental.serialize_executable import deserialize_and_load, serialize

import jaxstrat_kernels

_MAX_FILES = 2000


def folder() -> Path | None:
    """The cache's folder, or None if it is turned off or others could plant code in it."""
    chosen = os.environ.get("JAXSTRAT_CACHE", platformdirs.user_cache_dir("jaxstrat"))
    if chosen in ("", "off"):
        return None
    path = Path(chosen) / "compiled"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        facts = path.stat()
    except OSError:
        return None
    is_shared = hasattr(os, "getuid") and (facts.st_uid != os.getuid() or facts.st_mode & 0o022)
    return None if is_shared else path


@cache
def _build() -> bytes:
    """A digest of all that compiled code depends on, besides the function and its arguments."""
    sources = [
        *Path(jaxstrat_kernels.__file__).parent.rglob("*.py"),
        *Path(__file__).parents[1].rglob("*.py"),
    ]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sorted(sources)))
    processor = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    versions = [sys.version, *map(version, ("jax", "jaxlib", "blackjax"))]
    digest.update(repr((versions, platform.machine(), processor, os.getenv("XLA_FLAGS"))).encode())
    return digest.digest()


def path_for(description: str, devices: Sequence[Any]) -> Path | None:
    home, kinds = folder(), [(device.id, device.device_kind) for device in devices]
    facts = (description, kinds, devices[0].client.platform_version)
    streams = jax.threefry_partitionable.value
    return home and home / hashlib.sha256(_build() + repr((facts, streams)).encode()).hexdigest()


@cache
def _link_linear_algebra() -> None:
    """JAX links LAPACK while lowering a call to it. Stored code would crash without that."""
    jax.jit(jax.lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), np.float32))


def load(path: Path, devices: Sequence[Any]) -> Any:
    """The stored function, or None. Whatever is wrong with the file, compiling again mends it."""
    with suppress(Exception):
        code, inputs, outputs = pickle.loads(path.read_bytes())
        path.touch()
        _link_linear_algebra()
        return deserialize_and_load(code, inputs, outputs, devices[0].client, devices)
    return None


def store(path: Path, executable: Any) -> None:
    """Write atomically and drop the least recently used. A full disk only costs time later."""
    with suppress(OSError):
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            pickle.dump(serialize(executable), file)
        os.replace(file.name, path)
        files = list(path.parent.iterdir())
        if len(files) > _MAX_FILES:
            for old in sorted(files, key=os.path.getmtime)[: _MAX_FILES // 2]:
                old.unlink()
