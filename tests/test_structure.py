"""Rules that the whole tree keeps."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["errors"],
    ["data", "results"],
    ["engine"],
    ["strata", "selection", "discontinuity", "custom", "datasets", "simulation"],
    ["studies"],
    ["cli"],
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


@pytest.mark.parametrize("package", [p.parent.name for p in ROOT.glob("jaxstrat/*/__init__.py")])
def test_imports_run_one_way(package):
    used = {
        parts[1]
        for path in (ROOT / "jaxstrat" / package).rglob("*.py")
        for parts in imports(path)
        if parts[0] == "jaxstrat" and len(parts) > 1 and parts[1] not in (package, "__version__")
    }
    assert {name for name in used if HEIGHT[name] >= HEIGHT[package]} == set()


def test_kernels_know_only_arrays():
    used = {parts[0] for path in ROOT.glob("kernels/**/*.py") for parts in imports(path)}
    allowed = {"jax", "numpy", "scipy", "blackjax", "jaxstrat_kernels"}
    assert used - sys.stdlib_module_names <= allowed


def test_importing_changes_nothing():
    script = """
import sys, warnings
import jaxstrat.cli
assert not {"jax", "pandas"} & set(sys.modules)
import formulaic, jax, numpyro, pandas, scipy.linalg, scipy.special
before = dict(jax.config.values), list(warnings.filters)
from jaxstrat import *
assert before == (dict(jax.config.values), list(warnings.filters))
jax.config.update("jax_num_cpu_devices", 3)  # refused once the backend has started
assert jax.device_count() == 3
"""
    subprocess.run([sys.executable, "-c", script], check=True)
