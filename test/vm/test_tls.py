"""TLS against Linux, with Debian 13's nvme-cli and tlshd: its host on our target, our initiator on nvmet."""

import os
from dataclasses import replace
from errno import ECONNRESET

import pytest

from support import DISCOVERY_NQN, wait_until
from support.fio import Fio, attach, filename
from support.guest.linux_host import HOST_NQN, fio_verify
from support.initiator import Event, fails
from support.keys import Key, admit, algorithms_in_use, register
from support.perf import perf_json
from support.tls import secure_export, tls_key

full = pytest.mark.full


@pytest.fixture
def make_key(tools, tmp_path):
    def make(*flags):
        key = tls_key(tmp_path)
        key.text = tools.nvme("gen-tls-key", *flags).stdout.strip()
        key.write()
        return key

    return make


@pytest.fixture
def nvme_connect(tools, linux_host):
    def connect(export, *flags, status=0):
        flags = [*linux_host.cli_flags(export), "--keep-alive-tmo", 60, "--reconnect-delay", 1, *flags]
        tools.nvme("connect", "--tls", "-n", export.nqn, *flags, status=status)
        return next(iter(linux_host.controllers()), None)

    return connect


def check_io(controller, export):
    data = os.urandom(256 * 1024)
    with controller.namespace().open("r+b", buffering=0) as disk:
        disk.write(data)
        os.fsync(disk.fileno())
        assert export.path.read_bytes()[: len(data)] == data
        os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(disk.fileno(), len(data), 0) == data


@pytest.mark.parametrize(
    ("flags", "identity"), [([], "NVMe0R01"), pytest.param(["-I", 1], "NVMe1R01", marks=full)]
)
def test_the_linux_host_uses_a_key_that_nvme_cli_loaded(
    target, tools, make_key, nvme_connect, flags, identity
):
    psk = make_key()
    export = secure_export(target, "aio", host=HOST_NQN, psk=psk)
    tools.insert_key(psk.text, HOST_NQN, export.nqn, *flags)
    controller = nvme_connect(export)
    assert tools.describe_key(controller.attribute("tls_key")).startswith(identity)
    check_io(controller, export)


@full
def test_the_linux_host_authenticates_and_reconnects_over_tls(target, make_key, nvme_connect, tmp_path):
    psk, ours, theirs = make_key(), Key(tmp_path), Key(tmp_path)
    export = secure_export(target, "aio", host=HOST_NQN, psk=psk, dhchap_key=ours, dhchap_ctrlr_key=theirs)
    secrets = ["--dhchap-secret", ours.text, "--dhchap-ctrl-secret", theirs.text]
    controller = nvme_connect(export, "--tls-key", psk.text, "-g", "-G", "-i", 1, *secrets)
    check_io(controller, export)
    target.restart()
    wait_until(lambda: len(algorithms_in_use(target, export)) == 2, "both queues to authenticate")
    fio_verify(controller.namespace(), size="1M")


@full
def test_the_linux_host_discovers_over_tls(target, tools, make_key, linux_host):
    psk = make_key()
    export = secure_export(target, host=HOST_NQN, psk=psk)
    admit(target, replace(export, nqn=DISCOVERY_NQN), HOST_NQN, psk=psk)
    tools.insert_key(psk.text, HOST_NQN, DISCOVERY_NQN)
    assert export.nqn in tools.nvme("discover", "--tls", *linux_host.cli_flags(export)).stdout


@full
@pytest.mark.parametrize(("hmac", "is_same", "reason"), [(1, False, "different keys"), (2, True, "32 bytes")])
def test_the_log_says_why_the_linux_host_is_refused(
    target, tools, make_key, nvme_connect, hmac, is_same, reason
):
    psk = make_key("-m", hmac)
    export = secure_export(target, host=HOST_NQN, psk=psk)
    tools.insert_key((psk if is_same else make_key()).text, HOST_NQN, export.nqn)
    assert not nvme_connect(export, status=1)
    wait_until(lambda: reason in target.log, reason)


@pytest.fixture
def far(nvmet, tools):
    export = nvmet.export(addr_tsas="tls1.3")
    nvmet.allow_only(export.nqn, HOST_NQN)
    return export


def connect_to(initiator, far, psk):
    """Each refusal costs a process of tlshd, which takes long under emulation."""
    return initiator.connect(far, host_nqn=HOST_NQN, psk=psk.text, connect_timeout_ms=60000)


@pytest.mark.parametrize("flags", [[], pytest.param(["-I", 1], marks=full)])
def test_our_initiator_uses_a_key_that_nvme_cli_loaded_for_nvmet(far, tools, make_key, initiator, flags):
    psk = make_key()
    tools.insert_key(psk.text, HOST_NQN, far.nqn, *flags)
    queue = connect_to(initiator, far, psk).queue()
    queue.write(0, data := os.urandom(128 * 1024))
    assert queue.read(0, len(data)) == data
    with far.path.open("rb") as disk:
        assert disk.read(len(data)) == data


@full
def test_our_initiator_reconnects_to_nvmet_whose_key_was_loaded_anew(far, nvmet, tools, make_key, initiator):
    psk = make_key()
    tools.insert_key(psk.text, HOST_NQN, far.nqn, "-I", 1)
    queue = connect_to(initiator, far, psk).queue()
    queue.write(0, data := os.urandom(4096))
    nvmet.shut(far)
    tools.clear_keys()
    tools.insert_key(psk.text, HOST_NQN, far.nqn)
    nvmet.open(far)
    initiator.wait_for(Event.UP)
    assert queue.read(0, len(data)) == data


@full
def test_perf_fio_the_daemon_and_discovery_use_tls_on_nvmet(
    far, tools, make_key, target, initiator, tmp_path
):
    psk = make_key()
    for nqn in (far.nqn, DISCOVERY_NQN):
        tools.insert_key(psk.text, HOST_NQN, nqn)
    entries = initiator.discover(far, host_nqn=HOST_NQN, psk=psk.text)
    assert [entry.requires_tls for entry in entries if far.nqn in entry.transport] == [True]
    flags = f"-q 4 -o 64k -w randrw -M 50 -d 50 --verify --psk-path {psk.path}"
    assert perf_json(flags, f"{far.trid} hostnqn:{HOST_NQN}")["verified_bytes"] > 0
    Fio(tmp_path).verify(filename=filename(far), size="256k", hostnqn=HOST_NQN, psk=psk.path)
    entry = attach("Nvme0", far, hostnqn=HOST_NQN, **register(target, psk=psk))
    assert target.rpc(entry["method"], **entry["params"]) == ["Nvme0n1"]


@full
@pytest.mark.parametrize(("hmac", "is_same", "remedy"), [(1, False, "has this key"), (2, True, "32 bytes")])
def test_our_initiator_says_why_nvmet_refuses_it(far, tools, make_key, initiator, hmac, is_same, remedy):
    psk = make_key("-m", hmac)
    tools.insert_key((psk if is_same else make_key()).text, HOST_NQN, far.nqn)
    with fails(ECONNRESET, remedy):
        connect_to(initiator, far, psk)
