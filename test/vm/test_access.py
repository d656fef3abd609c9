"""Linux as the host of a default export, and through a change of keys."""

import os
import shlex

import pytest

from support import Export, free_port, wait_until
from support.guest.linux_host import HOST_NQN
from support.keys import Key, admit, restricted_target, revoke_previous_keys, set_keys, texts
from support.raw import Identity, Status
from support.tls import secure_export, tls_key
from support.users import DAEMON, STRANGER, UsersQueue, run_as


def first_block(controller):
    with controller.namespace().open("rb", buffering=0) as disk:
        os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return disk.read(512)


def reconnect(target, controller, export):
    """Linux has to come back by itself, and with the same disk."""
    device = controller.namespace()
    target.kill()
    target.start().rpc("framework_wait_init")
    wait_until(
        lambda: len(target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn)) == 2, "Linux to reconnect"
    )
    controller.wait_state()
    assert controller.namespace() == device
    first_block(controller)


@pytest.mark.parametrize(("address", "options"), [("127.0.0.1", {}), ("::1", {"host_iface": "lo"})])
def test_the_kernel_uses_a_default_export_and_another_user_does_not(
    make_target, linux_host, tmp_path, address, options
):
    target, port = make_target("--state-dir", tmp_path / "state", prefix=run_as(DAEMON)), free_port()
    (tmp_path / "disk.img").write_bytes(b"d" * 65536)
    line = target.ctl("export", tmp_path / "disk.img", "--listen", f"[{address}]:{port}").stdout
    export = Export(shlex.split(line)[-1], address, port)
    controller = linux_host.connect(export, nr_io_queues=1, **options)
    assert first_block(controller) == b"d" * 512
    controller.reset()
    reconnect(target, controller, export)
    with UsersQueue(export, STRANGER) as queue:
        queue.connect(Identity(), status=Status.CONNECT_INVALID_HOST)
    assert target.log.count("refused host") == 1


def test_linux_keeps_its_disk_at_each_step_of_a_change_of_both_keys(
    make_target, linux_host, kernel_log, tmp_path
):
    def make(*flags):
        return make_target("--state-dir", tmp_path / "state", *flags)

    target = restricted_target(make, "sha256", "ffdhe2048")
    target.flags.remove("--wait-for-rpc")
    old, new = ({"dhchap_key": Key(tmp_path, 1), "dhchap_ctrlr_key": Key(tmp_path)} for _ in range(2))
    export = admit(target, target.export("aio"), HOST_NQN, **old)
    secrets = texts(dhchap_secret=old["dhchap_key"], dhchap_ctrl_secret=old["dhchap_ctrlr_key"])
    controller = linux_host.connect(export, nr_io_queues=1, **secrets)
    set_keys(target, export, HOST_NQN, **new)
    reconnect(target, controller, export)

    cntlid = controller.attribute("cntlid")
    (controller.sysfs / "dhchap_secret").write_text(new["dhchap_key"].text)
    wait_until(lambda: "authentication failed" in kernel_log.text, "Linux to reject the new controller key")
    first_block(controller)
    before = kernel_log.text.count("controller authenticated")
    (controller.sysfs / "dhchap_ctrl_secret").write_text(new["dhchap_ctrlr_key"].text)
    wait_until(lambda: kernel_log.text.count("controller authenticated") > before, "re-authentication")
    first_block(controller)
    assert (controller.attribute("state"), controller.attribute("cntlid")) == ("live", cntlid)

    for key in old.values():
        wait_until(
            lambda key=key: target.ctl("keyring_file_remove_key", key.name, status=None).returncode == 0,
            "the old key to be out of use",
        )
    first_block(controller)
    reconnect(target, controller, export)


@pytest.mark.full
def test_linux_keeps_its_disk_through_a_change_of_its_psk(make_target, linux_host, tools, tmp_path):
    target, old, new = make_target("--state-dir", tmp_path / "state"), tls_key(tmp_path), tls_key(tmp_path)
    export = secure_export(target, "aio", host=HOST_NQN, psk=old)
    tools.insert_key(old.text, HOST_NQN, export.nqn)
    controller = linux_host.connect(export, tls=True, nr_io_queues=1)
    set_keys(target, export, HOST_NQN, psk=new)
    reconnect(target, controller, export)
    tools.insert_key(new.text, HOST_NQN, export.nqn)
    revoke_previous_keys(target, export, HOST_NQN)
    first_block(controller)
    reconnect(target, controller, export)
