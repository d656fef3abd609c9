"""DH-HMAC-CHAP in the library and its two programs, on our target. The guest tests hold it to nvmet."""

from errno import EINVAL, EKEYREJECTED, ENOKEY

import pytest

from support import RpcError, run, wait_until
from support.fio import Fio, attach, filename
from support.initiator import Event, check_data_paths, fails
from support.keys import (
    HOST_NQN,
    Key,
    admit,
    algorithms_in_use,
    register,
    revoke_previous_keys,
    set_keys,
    texts,
)
from support.perf import perf_command, perf_json
from support.raw import Admin, Status, pdu
from support.raw.dhchap import ATR
from support.scripted_target import ScriptedTarget


@pytest.fixture
def keys(tmp_path):
    return {"dhchap_key": Key(tmp_path, 1), "dhchap_ctrlr_key": Key(tmp_path, 3)}


@pytest.fixture
def export(target, keys):
    return admit(target, target.export("aio"), **keys)


def test_every_queue_authenticates_also_after_a_restart(target, export, keys, initiator):
    queue = initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys)).queue()
    check_data_paths(queue)
    assert algorithms_in_use(target, export) == [("sha512", "ffdhe2048")] * 2
    target.restart()
    initiator.wait_for(Event.UP)
    check_data_paths(queue)


def test_the_host_can_limit_the_algorithms(target, export, keys, initiator):
    limits = {"dhchap_digests": "sha256,sha384", "dhchap_dhgroups": "ffdhe3072,null"}
    initiator.connect(export, host_nqn=HOST_NQN, dhchap_key=keys["dhchap_key"].text, **limits)
    assert algorithms_in_use(target, export) == [("sha384", "ffdhe3072")]


def test_each_refusal_says_which_key_is_at_fault(target, export, keys, tmp_path, initiator):
    def refuse(code, message, **options):
        with fails(code, message):
            initiator.connect(export, host_nqn=HOST_NQN, **options)

    good, wrong = texts(**keys), Key(tmp_path).text
    refuse(ENOKEY, "give dhchap_key")
    refuse(EKEYREJECTED, "another dhchap_key", dhchap_key=wrong)
    refuse(EKEYREJECTED, "another dhchap_ctrlr_key", **good | {"dhchap_ctrlr_key": wrong})
    refuse(EINVAL, "dhchap_key: the key is damaged", dhchap_key=wrong[:-1])
    refuse(EINVAL, "needs dhchap_key", dhchap_ctrlr_key=wrong)
    refuse(EINVAL, "dhchap_dhgroups", dhchap_dhgroups="ffdhe1024")
    set_keys(target, export, dhchap_key=keys["dhchap_key"])
    revoke_previous_keys(target, export)
    refuse(EKEYREJECTED, "no dhchap_ctrlr_key", **good)


def test_a_target_that_does_not_ask_must_still_prove_its_key(target, keys, initiator):
    export = target.export()
    initiator.connect(export, dhchap_key=keys["dhchap_key"].text)
    assert initiator.discover(export, **texts(**keys))
    with fails(EKEYREJECTED):
        initiator.connect(export, **texts(**keys))


@pytest.mark.parametrize("with_response", [False, True])
def test_a_message_may_be_shorter_than_the_room_for_it_as_with_spdk(cleanup, keys, initiator, with_response):
    def answer(link, command):
        if command.nsid & 0xFF != 0x06:  # All but Authentication Receive.
            return link.response(command.cid, result=ATR)
        failure1 = bytes([0, 0xF1, 0, 0, 0, 0, 1, 4])
        if with_response:
            return link.data(command.cid, failure1) + link.response(command.cid)
        return link.data(command.cid, failure1, flags=pdu.LAST_PDU | pdu.SUCCESS)

    scripted = cleanup.enter_context(ScriptedTarget(admin_script={Admin.FABRICS: answer}))
    with fails(EKEYREJECTED, "no hash in common"):
        initiator.connect(scripted.export, **texts(**keys))


def test_a_target_that_demands_authentication_anew_gets_a_new_connection(cleanup, initiator):
    scripted = cleanup.enter_context(ScriptedTarget())
    queue = initiator.connect(scripted.export).queue()
    scripted.script = [lambda link, command: link.response(command.cid, Status.AUTHENTICATION_REQUIRED)]
    queue.write(0, b"a" * 512)
    assert "authentication" in initiator.wait_for(Event.DOWN).message
    assert queue.read(0, 512) == b"a" * 512


def test_keys_change_under_load_on_every_path(target, export, keys, tmp_path, initiator):
    controller = initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys))
    controller.add_path(target.listen(export.nqn))
    load = controller.load()
    load.advance()
    wait_until(lambda: len(algorithms_in_use(target, export)) == 4, "a queue on each path")
    new = {"dhchap_key": Key(tmp_path), "dhchap_ctrlr_key": Key(tmp_path, 2)}
    set_keys(target, export, **new)
    controller.call("set_keys", **texts(**new))
    load.advance()
    controller.queue().read(0, 512)
    assert initiator.events() == []
    controller.add_path(target.listen(export.nqn))
    target.rpc("keyring_file_remove_key", name=keys["dhchap_key"].name)
    load.advance()
    load.close()


def test_a_mistyped_change_of_keys_leaves_the_old_ones(export, keys, tmp_path, initiator):
    controller = initiator.connect(export, host_nqn=HOST_NQN, **texts(**keys))
    load = controller.load()
    with fails(EKEYREJECTED):
        controller.call("set_keys", dhchap_key=Key(tmp_path).text)
    initiator.wait_for(Event.UP)
    load.advance()
    load.close()


def test_perf_reads_private_key_files(export, keys):
    flags = "-q 4 -o 4k -w randrw -M 50 -d 200 --verify"
    flags += "".join(f" --{use.replace('_', '-')} {key.path}" for use, key in keys.items())
    for way in (export.trid, export.discovery_trid):
        assert perf_json(flags, f"{way} hostnqn:{HOST_NQN}")["verified_bytes"] > 0
    keys["dhchap_key"].path.chmod(0o644)
    assert "chmod 600" in run(*perf_command(flags, export), status=1).stderr
    text = keys["dhchap_key"].text
    assert text not in run(*perf_command(f"--dhchap-key {text}", export), status=1).stderr


def test_fio_takes_keys_as_options_or_from_spdks_file(target, export, keys, tmp_path):
    fio = Fio(tmp_path)
    fio.verify(filename=filename(export), size="1M", hostnqn=HOST_NQN, **{u: k.path for u, k in keys.items()})
    entries = [
        {"method": "keyring_file_add_key", "params": {"name": key.name, "path": str(key.path)}}
        for key in keys.values()
    ]
    entries.append({"method": "bdev_nvme_set_options", "params": {"dhchap_dhgroups": ["ffdhe2048"]}})
    entries.append(attach("Nvme0", export, hostnqn=HOST_NQN, **{use: key.name for use, key in keys.items()}))
    fio.verify(spdk_json_conf=fio.config(*entries), filename="Nvme0n1", size="1M")


def test_the_daemon_attaches_with_keys_and_keeps_changed_ones(
    make_target, target, export, keys, tmp_path, connect
):
    front = make_target("--state-dir", tmp_path / "state")
    front.rpc("bdev_nvme_set_options", dhchap_digests=["sha384"], dhchap_dhgroups=["ffdhe2048"])
    for way in (export, target.listen(export.nqn)):
        front.rpc(
            "bdev_nvme_attach_controller",
            **attach("Nvme0", way, hostnqn=HOST_NQN, **register(front, **keys))["params"],
        )
    assert set(algorithms_in_use(target, export)) == {("sha384", "ffdhe2048")}
    disk = front.export_bdev("Nvme0n1")
    host = connect(disk)
    new = Key(tmp_path)
    set_keys(target, export, dhchap_key=new)
    front.rpc("bdev_nvme_set_keys", name="Nvme0", **register(front, dhchap_key=new))
    host.io.write(0, b"k" * 512)
    assert "path is down" not in front.log
    with pytest.raises(RpcError, match=r"keys were not accepted|another dhchap_key"):
        front.rpc("bdev_nvme_set_keys", name="Nvme0", **register(front, dhchap_key=Key(tmp_path)))
    revoke_previous_keys(target, export)
    assert host.io.read(0) == b"k" * 512

    front.kill()
    front.start().rpc("framework_wait_init")
    (controller,) = front.rpc("bdev_nvme_get_controllers")
    assert [way["state"] for way in controller["ctrlrs"]] == ["enabled"] * 2
    assert connect(disk).io.read(0) == b"k" * 512
