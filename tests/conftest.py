import matplotlib
import pytest

from jaxstrat.engine.compiler import kernel_settings

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """Tests share compiled code with each other, never with the user."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXSTRAT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def float64():
    with kernel_settings():
        yield
