"""The pytest plugin in the guest: it reports each result to `outside`, and holds the guest's fixtures."""

import json
import os
from pathlib import Path

import pytest

from support.guest import RESULT_PREFIX
from support.guest.hardware import Hardware
from support.guest.kernel import KernelLog, SoftRoce, set_hugepages
from support.guest.linux_host import LinuxHost
from support.guest.nvmet import Nvmet
from support.guest.pci import Qmp, Ssd, Switch
from support.guest.tools import Tools
from support.process import run

_reports = []


def _send(result):
    # Between tests pytest does not capture descriptor 1.
    with open(1, "w", closefd=False) as output:
        output.write(f"\n{RESULT_PREFIX}{json.dumps(result)}\n")


def pytest_addoption(parser):
    parser.addoption("--guest-tests", type=Path, help="a JSON list of the tests to run, in order")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    by_name = {item.nodeid: item for item in items}
    items[:] = [by_name[name] for name in json.loads(config.getoption("guest_tests").read_text())]
    _send({"started": True})


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(nextitem):
    """For scripts/coverage. The guest is stopped as soon as its last result is out."""
    yield
    counts = os.environ.get("GCOV_PREFIX")
    if nextitem is None and counts and os.path.isdir(counts):
        run("tar", "-cf", "/run/share/counts.tar", "-C", counts, ".")


def pytest_runtest_logreport(report):
    _reports.append(report)


def pytest_runtest_logfinish(nodeid):
    failures = [report.longreprtext for report in _reports if report.failed]
    skips = [report.longrepr[2] for report in _reports if report.skipped]
    outcome = "failed" if failures else "skipped" if skips else "passed"
    output = "".join(content for _, content in _reports[-1].sections)
    _send({"test": nodeid, "outcome": outcome, "text": "\n".join(failures or skips), "output": output})
    _reports.clear()


@pytest.fixture(scope="session")
def _kernel_messages():
    descriptor = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    assert not KernelLog(descriptor).faults(), "the kernel reports a fault while booting"
    yield descriptor
    os.close(descriptor)


@pytest.fixture(autouse=True)
def kernel_log(_kernel_messages):
    """What the kernel has logged since the last test. A warning or a DMAR fault in it fails this one."""
    log = KernelLog(_kernel_messages)
    yield log
    print(f"--- kernel log ---\n{log.text[-8000:]}")
    if faults := log.faults():
        pytest.fail("the kernel reports:\n" + "\n".join(faults), pytrace=False)


@pytest.fixture(autouse=True)
def _hugepages(request):
    set_hugepages(Hardware.of(request.node).hugepages)


@pytest.fixture
def linux_host(make_target, nvmet):
    """The kernel's NVMe host. It asks for the targets so that it disconnects before they go."""
    with LinuxHost() as host:
        yield host


@pytest.fixture
def nvmet():
    """The kernel's target."""
    with Nvmet() as target:
        yield target


@pytest.fixture
def tools():
    """Debian 13's nvme-cli, and a running tlshd."""
    with Tools() as found:
        yield found


@pytest.fixture
def rdma():
    """A Soft-RoCE device; listen on and connect to rdma.address. It stays for later tests."""
    return SoftRoce().ensure()


@pytest.fixture(scope="session")
def qmp():
    """qmp("command", name=value, ...) talks to this guest's QEMU."""
    return Qmp()


@pytest.fixture
def ssds(request, qmp):
    """The NVMe controllers of the guest mark, plugged in and bound to no driver."""
    hardware = Hardware.of(request.node)
    assert hardware.nvme, "ask for controllers with pytest.mark.guest(nvme=1)"
    last = hardware.nvme - 1
    options = [""] * last + [hardware.nvme_options]
    return [Ssd(index, qmp, options[index]).reset() for index in range(hardware.nvme)]


@pytest.fixture
def switch(request, qmp):
    """The PCIe switch of the guest mark, with its SSDs plugged in and bound to no driver."""
    hardware = Hardware.of(request.node)
    assert hardware.switch, "ask for it with pytest.mark.guest(**TWO_SSDS)"
    return Switch(hardware.nvme, qmp)
