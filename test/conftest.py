"""Options and fixtures for every pytest test, on this machine and in the guest."""

import contextlib
import os
import signal

import pytest

pytest.register_assert_rewrite("support")

from support import SANITIZED, net  # noqa: E402
from support.installed import COUNTS_LINES  # noqa: E402
from support.target import Target  # noqa: E402

os.environ.setdefault("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1")
os.environ.setdefault("ASAN_OPTIONS", "detect_stack_use_after_return=1")

# A shell starts a background job with SIGINT ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest_plugins = ["support.guest.inside" if "HEDDLE_IN_GUEST" in os.environ else "support.guest.outside"]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the long tests")
    parser.addoption("--roots", action="store_true", help="also run the short tests in clean roots of Debian")


def pytest_collection_modifyitems(config, items):
    full = config.getoption("full")
    is_instrumented = SANITIZED or COUNTS_LINES
    # A root has a build of its own, so one run is enough.
    roots = (full or config.getoption("roots")) and not is_instrumented
    unwanted = {"full": not full, "roots": not roots, "valgrind": is_instrumented, "once": is_instrumented}
    for marker, is_unwanted in unwanted.items():
        if is_unwanted:
            config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(marker)])
            items[:] = [item for item in items if not item.get_closest_marker(marker)]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    """CI has every prerequisite, so a skip there means that something was not built or fetched."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("HEDDLE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped here: {report.longrepr[2]}"


@pytest.fixture(scope="module", autouse=True)
def _release_ports():
    yield
    net.release_ports()


@pytest.fixture
def cleanup():
    """An ExitStack that unwinds when the test ends."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def make_target(tmp_path_factory):
    """make_target(*flags, cores=1, ...) starts an nvmf_tgt, which must exit cleanly when the test ends."""
    with contextlib.ExitStack() as stack:

        def make(*flags, start=True, **options):
            target = Target(tmp_path_factory.mktemp("target"), *flags, **options)
            stack.callback(lambda: print(f"--- log of nvmf_tgt ---\n{target.log[-8000:]}"))
            stack.enter_context(target)
            return target.start() if start else target

        yield make


@pytest.fixture
def target(make_target):
    """A running nvmf_tgt with one reactor and no configuration."""
    return make_target()


@pytest.fixture
def connect(make_target):
    """connect(export, ...) gives a support.raw.Host, which is closed before the targets stop."""
    from support.raw import Host

    with contextlib.ExitStack() as stack:

        def make(export, *arguments, discovery=False, **options):
            return stack.enter_context((Host.discovery if discovery else Host)(export, *arguments, **options))

        yield make


@pytest.fixture(params=["sample", pytest.param("whole", marks=[pytest.mark.full, pytest.mark.timeout(3600)])])
def failures(request, tmp_path):
    """A support.failures.Failures. The test runs with a sample of each sweep, and under --full with all."""
    from support.failures import Failures

    return Failures(tmp_path, request.param == "whole")


@pytest.fixture
def make_initiator(make_target):
    """make_initiator(flags=0) gives a support.initiator.Initiator, which ends before the targets stop."""
    from support.initiator import Initiator

    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Initiator(*arguments, **options))


@pytest.fixture
def initiator(make_initiator):
    return make_initiator()


@pytest.fixture
def make_scripted(cleanup):
    """make_scripted(**attributes) gives a support.scripted_target.ScriptedTarget."""
    from support.scripted_target import ScriptedTarget

    return lambda **attributes: cleanup.enter_context(ScriptedTarget(**attributes))


@pytest.fixture
def scripted(make_scripted):
    return make_scripted()
