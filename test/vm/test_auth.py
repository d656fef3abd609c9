"""DH-HMAC-CHAP against Linux: its host on our target, and our initiator on nvmet."""

import contextlib
import os
from errno import EINVAL, EKEYREJECTED, ENOKEY

import pytest

from support import RpcError, wait_until
from support.guest.kernel import write_attributes
from support.guest.linux_host import HOST_NQN as LINUX_NQN
from support.guest.linux_host import nvme
from support.guest.nvmet import CONFIG
from support.initiator import fails
from support.keys import (
    GROUPS,
    HASHES,
    HOST_NQN,
    Key,
    admit,
    algorithms_in_use,
    restricted_target,
    set_keys,
    texts,
)
from support.raw import Closed
from support.raw.guards import check_a_replayed_reply_fails, check_nothing_works_early
from support.tls import tls_key

# Each hash, and the null and the smallest group. The large groups are slow under emulation: see --full.
QUICK = [("sha256", "ffdhe2048"), ("sha384", "null"), ("sha512", "ffdhe2048")]
ALGORITHMS = [
    pytest.param(digest, group, marks=() if (digest, group) in QUICK else pytest.mark.full)
    for digest in HASHES
    for group in GROUPS
]


def nvme_cli_key(directory, transform):
    key = Key(directory)
    key.text = nvme("gen-dhchap-key", "-m", transform, "-n", LINUX_NQN).stdout.strip()
    key.write()
    return key


def secrets(dhchap_key=None, dhchap_ctrlr_key=None):
    """As the kernel's options."""
    return texts(dhchap_secret=dhchap_key, dhchap_ctrl_secret=dhchap_ctrlr_key) | {"nr_io_queues": 1}


def check_disk(controller):
    data = os.urandom(65536)
    with controller.namespace().open("r+b", buffering=0) as disk:
        disk.write(data)
        os.fsync(disk.fileno())
        os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(disk.fileno(), len(data), 0) == data


def protect(nvmet, export, dhchap_key, dhchap_ctrlr_key=None, digest="sha256", group="null"):
    attributes = texts(dhchap_key=dhchap_key, dhchap_ctrl_key=dhchap_ctrlr_key)
    nvmet.allow_only(export.nqn, HOST_NQN, **attributes, dhchap_hash=f"hmac({digest})", dhchap_dhgroup=group)
    return export


@pytest.mark.parametrize(("digest", "group"), ALGORITHMS)
def test_linux_authenticates_to_our_target(make_target, linux_host, kernel_log, tmp_path, digest, group):
    target = restricted_target(make_target, digest, group)
    transform = HASHES[digest]
    keys = {
        "dhchap_key": nvme_cli_key(tmp_path, transform),
        "dhchap_ctrlr_key": nvme_cli_key(tmp_path, transform - 1),
    }
    export = admit(target, target.export(), LINUX_NQN, **keys)
    check_disk(linux_host.connect(export, **secrets(**keys)))
    assert algorithms_in_use(target, export) == [(digest, group)] * 2
    assert f"authenticated with hash hmac({digest}) dhgroup {group}" in kernel_log.text
    assert "controller authenticated" in kernel_log.text


@pytest.mark.parametrize(("digest", "group"), ALGORITHMS)
def test_our_initiator_authenticates_to_nvmet(nvmet, initiator, tmp_path, digest, group):
    transform = HASHES[digest]
    keys = {
        "dhchap_key": nvme_cli_key(tmp_path, transform),
        "dhchap_ctrlr_key": nvme_cli_key(tmp_path, transform - 1),
    }
    export = protect(nvmet, nvmet.export(), **keys, digest=digest, group=group)
    # Offered alone, so that success shows which were used; but nvmet refuses an offer of only the null group.
    offered = "null,ffdhe3072" if group == "null" else group
    only = {"dhchap_digests": digest, "dhchap_dhgroups": offered, "connect_timeout_ms": 120_000}
    queue = initiator.connect(
        export, host_nqn=HOST_NQN, keep_alive_ms=60_000, **only, **texts(**keys)
    ).queue()
    queue.write(0, data := os.urandom(65536))
    assert queue.read(0, len(data)) == data


@pytest.mark.sanitize
def test_linux_is_refused_without_the_keys_and_changes_them_while_connected(
    make_target, linux_host, kernel_log, tmp_path
):
    target = restricted_target(make_target, "sha256", "ffdhe2048")
    key, controller_key, wrong = (Key(tmp_path, 1) for _ in range(3))
    export = admit(target, target.export(), LINUX_NQN, dhchap_key=key)

    def refuse(*keys):
        with pytest.raises(OSError):
            linux_host.connect(export, **secrets(*keys))

    refuse()
    refuse(wrong)
    refuse(key, controller_key)
    set_keys(target, export, LINUX_NQN, dhchap_key=key, dhchap_ctrlr_key=controller_key)
    refuse(key, wrong)
    for reason in ("another dhchap_key", "no dhchap_ctrlr_key", "another dhchap_ctrlr_key"):
        assert reason in target.log

    controller = linux_host.connect(export, **secrets(key))
    check_disk(controller)
    before = kernel_log.text.count("authenticated with hash")
    set_keys(target, export, LINUX_NQN, dhchap_key=wrong)
    cntlid = controller.attribute("cntlid")
    (controller.sysfs / "dhchap_secret").write_text(wrong.text)
    wait_until(lambda: kernel_log.text.count("authenticated with hash") > before, "re-authentication")
    check_disk(controller)
    assert (controller.attribute("state"), controller.attribute("cntlid")) == ("live", cntlid)


@pytest.mark.sanitize
def test_nvmet_and_our_initiator_refuse_each_other_and_change_keys(nvmet, initiator, tmp_path):
    key, controller_key, wrong = (Key(tmp_path, 1) for _ in range(3))
    export = protect(nvmet, nvmet.export(), key)

    def connect(**keys):
        return initiator.connect(export, host_nqn=HOST_NQN, keep_alive_ms=60_000, **texts(**keys))

    with fails(ENOKEY):
        connect()
    with fails(EKEYREJECTED):
        connect(dhchap_key=wrong)
    with fails(EKEYREJECTED):
        connect(dhchap_key=key, dhchap_ctrlr_key=controller_key)
    write_attributes(CONFIG / "hosts" / HOST_NQN, dhchap_ctrl_key=controller_key.text)
    with fails(EKEYREJECTED, "another dhchap_ctrlr_key"):
        connect(dhchap_key=key, dhchap_ctrlr_key=wrong)

    controller = connect(dhchap_key=key)
    queue = controller.queue()
    queue.read(0, 512)
    write_attributes(CONFIG / "hosts" / HOST_NQN, dhchap_key=wrong.text)
    controller.call("set_keys", dhchap_key=wrong.text)
    queue.read(0, 512)
    controller.queue().read(0, 512)
    assert initiator.events() == []


def test_an_early_command_and_a_replayed_reply_are_refused(target, nvmet, kernel_log, tmp_path, cleanup):
    key = Key(tmp_path, 1)
    export = admit(target, target.export(), dhchap_key=key)
    check_nothing_works_early(cleanup, export, key)
    check_a_replayed_reply_fails(cleanup, export, key)
    # The same host gets the same from nvmet, so the test reads the specification as Linux does.
    with contextlib.suppress(Closed):  # nvmet may close before it has sent Failure1.
        check_a_replayed_reply_fails(cleanup, protect(nvmet, nvmet.export(), key), key, groups=(0, 1))
    assert kernel_log.text.count("host response mismatch") == 1


@pytest.mark.sanitize
def test_rdma_authenticates_at_both_ends(make_target, linux_host, nvmet, initiator, rdma, tmp_path):
    target = restricted_target(make_target, "sha256", "ffdhe2048")
    keys = {"dhchap_key": Key(tmp_path, 1), "dhchap_ctrlr_key": Key(tmp_path)}
    target.create_transport("RDMA", max_srq_depth=256)
    ours = admit(target, target.export(trtype="RDMA", address=rdma.address), LINUX_NQN, **keys)
    check_disk(linux_host.connect(ours, **secrets(**keys)))
    assert len(algorithms_in_use(target, ours)) == 2
    theirs = protect(nvmet, nvmet.export(trtype="RDMA", address=rdma.address), **keys)
    for export, host in ((ours, LINUX_NQN), (theirs, HOST_NQN)):
        controller = initiator.connect(export, host_nqn=host, keep_alive_ms=60_000, **texts(**keys))
        controller.call("set_keys", **texts(**keys))
        queue = controller.queue()
        queue.write(0, data := os.urandom(4096))
        assert queue.read(0, len(data)) == data
    with fails(EKEYREJECTED):
        initiator.connect(ours, host_nqn=LINUX_NQN, dhchap_key=Key(tmp_path).text)
    with fails(EINVAL, "only TCP has TLS"):
        initiator.connect(ours, psk=tls_key(tmp_path).text)
    with pytest.raises(RpcError, match="only TCP"):
        target.listen(ours.nqn, rdma.address, trtype="RDMA", secure_channel=True)
