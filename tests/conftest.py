"""Fixtures for the end-to-end tests, which run the same programs on the simulator and on a GPU."""

import os
import signal

import pytest
import strict
from harness import ROOT, Culprit

pytest.register_assert_rewrite("stress")
from stress import Workspace  # noqa: E402

# These files have the longest tests. They go first, so that no worker is left alone with one at the end.
SLOW = {
    "test_framework_kernels.py",
    "test_torch.py",
    "test_torch_models.py",
    "test_corpus.py",
    "test_nan_routes.py",
    "test_taichi.py",
}


def pytest_addoption(parser):
    parser.addoption("--device", choices=["sim", "gpu"], default="sim", help="where the programs run")
    parser.addoption("--repeat", type=int, default=1, help="how often to run the tests marked `repeated`")


def pytest_configure(config):
    if os.environ.get("CULPRIT_TEST_STRICT") == "1":
        config.pluginmanager.register(strict)
    # Triton's own cache would give this checkout's kernels the source paths of another's.
    os.environ.setdefault("TRITON_CACHE_DIR", str(ROOT / "target/test-programs/triton"))
    # `nohup` and a shell's `&` leave these ignored, and the programs would inherit that.
    for number in [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT]:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_generate_tests(metafunc):
    repeat = metafunc.config.getoption("repeat")
    if repeat > 1 and metafunc.definition.get_closest_marker("repeated"):
        metafunc.fixturenames.append("attempt")
        metafunc.parametrize("attempt", range(repeat))


def pytest_collection_modifyitems(config, items):
    other = {"sim": "gpu", "gpu": "sim"}[config.getoption("device")]
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(other)])
    items[:] = [item for item in items if not item.get_closest_marker(other)]
    items.sort(key=lambda item: item.path.name not in SLOW)


@pytest.fixture
def culprit(request, tmp_path):
    """The binary under test, working in an empty folder."""
    os.environ.setdefault("TI_SKIP_VERSION_CHECK", "ON")
    return Culprit(tmp_path, request.config.getoption("device"))


@pytest.fixture(params=["", "compact"])
def either_form(request, monkeypatch):
    """Runs a test with its small kernels in the compact form too, which only large ones get otherwise."""
    if request.param:
        monkeypatch.setenv("CULPRIT_TEST_COMPACT", "1")


@pytest.fixture
def workspace(culprit, tmp_path_factory):
    """The same, for a test that looks for what is left behind. Whatever it has started ends with it."""
    workspace = Workspace(culprit, tmp_path_factory.getbasetemp() / "cache")
    yield workspace
    workspace.kill(lambda _: True)
