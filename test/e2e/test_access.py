"""Who gets a disk: local users, hosts with keys, changed rules, and whom heddlectl talks to."""

import json
import os
import shlex
import socket
import tempfile
from errno import EACCES
from pathlib import Path

import pytest

from support import HEDDLECTL, Export, RpcError, free_port, run
from support.initiator import fails
from support.keys import HOST_NQN, Key, admit, register, revoke_previous_keys, set_keys, texts
from support.raw import Admin, Closed, Identity, Queue, Status, command, dhchap, nvme
from support.raw.dhchap import Refused, Transaction
from support.raw.guards import IDENTITY, enter, knock
from support.tls import Tunnel, derive, secure_export, tls_key
from support.users import DAEMON, FRIEND, MAKER, STRANGER, UsersQueue, as_user, run_as

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be other users")


def gets_in(export, uid, identity=None):
    with UsersQueue(export, uid) as queue:
        answer = queue.connect(identity or Identity(), status=None)
    assert (answer.status, answer.dnr) in ((Status.SUCCESS, False), (Status.CONNECT_INVALID_HOST, False))
    return answer.status == Status.SUCCESS


def admitted(export, identity=None):
    return [uid for uid in (0, DAEMON, MAKER, FRIEND, STRANGER) if gets_in(export, uid, identity)]


def is_refused(export, identity):
    with Queue(export) as queue:
        return queue.connect(identity, status=None).status == Status.CONNECT_INVALID_HOST


@pytest.fixture
def disk(tmp_path):
    (tmp_path / "disk.img").write_bytes(b"d" * 65536)
    return tmp_path / "disk.img"


def export(target, disk, *flags, **options):
    words = shlex.split(target.ctl("export", disk, *flags, **options).stdout.splitlines()[-1])
    return Export(*(words[words.index(flag) + 1] for flag in ("-n", "-a")), int(words[words.index("-s") + 1]))


def listen(address="127.0.0.1"):
    return ["--listen", f"{address}:{free_port()}"]


@as_root
@pytest.mark.parametrize("address", ["127.0.0.1", "[::1]"])
def test_a_default_export_is_for_root_the_daemons_user_and_its_maker(make_target, tmp_path, disk, address):
    target = make_target("--state-dir", tmp_path / "state", prefix=run_as(DAEMON))
    way = export(target, disk, *listen(address), env=os.environ | {"SUDO_UID": str(MAKER)})
    assert admitted(way) == [0, DAEMON, MAKER]
    assert f"user {STRANGER} is not among" in target.log
    target.kill()
    target.start().rpc("framework_wait_init")
    assert admitted(way) == [0, DAEMON, MAKER]


@as_root
def test_another_user_cannot_join_a_controller_or_claim_an_allowed_nqn(target, connect, disk):
    way = export(target, disk, *listen(), "--allow-host", HOST_NQN)
    assert not gets_in(way, STRANGER, IDENTITY)
    host = connect(way, IDENTITY)
    with UsersQueue(way, STRANGER) as queue:
        queue.connect(IDENTITY, 1, host.cntlid, status=Status.CONNECT_INVALID_HOST)
    assert host.io.read(0) == b"d" * 512


@as_root
def test_other_users_get_in_by_name_or_with_a_key_until_that_is_taken_back(target, disk, tmp_path, cleanup):
    way = export(target, disk, *listen(), "--allow-any-host")
    assert gets_in(way, STRANGER)
    friend, stranger = (cleanup.enter_context(UsersQueue(way, uid)) for uid in (FRIEND, STRANGER))
    for queue in (friend, stranger):
        queue.connect(Identity(), kato=3_600_000)
    export(target, disk, "--allow-user", FRIEND)
    stranger.expect_end()
    assert len(target.rpc("nvmf_subsystem_get_controllers", nqn=way.nqn)) == 1
    assert gets_in(way, FRIEND) and not gets_in(way, STRANGER)
    assert (
        "no user 'nobody-at-all'" in target.ctl("export", disk, "--allow-user=nobody-at-all", status=1).stderr
    )
    assert "numeric" in target.ctl("heddle_set_loopback_users", way.nqn, "bob", status=1).stderr
    admit(target, way, dhchap_key=(key := Key(tmp_path)))
    with UsersQueue(way, STRANGER) as queue:
        queue.connect(IDENTITY)
        Transaction(queue, HOST_NQN, key).run()


@as_root
def test_an_export_of_the_first_release_is_closed_to_others_until_they_are_named(make_target, tmp_path, disk):
    """Its calls are today's without loopback_users."""
    target, flags = make_target("--state-dir", tmp_path / "state"), listen()
    for request in run(HEDDLECTL, "--dry-run", "export", disk, "--no-discovery", *flags).stdout.split(
        "Request:\n"
    )[1:]:
        call = json.loads(request)
        call["params"].pop("loopback_users", None)
        target.rpc(call["method"], **call["params"])
    target.kill()
    target.start().rpc("framework_wait_init")
    way = Export(target.rpc("nvmf_get_subsystems")[1]["nqn"], "127.0.0.1", int(flags[1].split(":")[1]))
    assert admitted(way) == [0]
    assert export(target, disk, "--allow-any-host") == way
    target.kill()
    target.start().rpc("framework_wait_init")
    assert gets_in(way, STRANGER)
    assert gets_in(target.export(), STRANGER)


def test_an_export_moves_to_another_port_and_keeps_its_keys(target, disk, tmp_path, cleanup):
    key = Key(tmp_path)
    register(target, dhchap_key=key)
    first = export(target, disk, *listen(), "--allow-host", HOST_NQN, "--dhchap-key", key.name)
    admin = enter(cleanup, first, key)
    second = export(target, disk, *listen(), "--allow-host", HOST_NQN)
    third = export(target, disk, *listen())
    assert len({first.port, second.port, third.port}) == 3
    for way in (second, third):
        enter(cleanup, way, key)
        assert is_refused(way, Identity())
    admin.execute(command(Admin.KEEP_ALIVE))
    assert "'readonly' cannot change" in target.ctl("export", disk, "--readonly", status=1).stderr
    assert "--allow-host" in target.ctl("export", disk, "--dhchap-key", key.name, status=1).stderr


def test_an_export_is_given_tls_in_place(target, connect, disk, tmp_path, initiator):
    psk = tls_key(tmp_path)
    register(target, psk=psk)
    clear = export(target, disk, *listen())
    host = connect(clear)
    secure = export(target, disk, *listen(), "--allow-host", HOST_NQN, "--psk", psk.name)
    host.admin.expect_end()
    assert is_refused(clear, Identity()) and is_refused(clear, IDENTITY)
    assert initiator.connect(secure, host_nqn=HOST_NQN, psk=psk.text).queue().read(0, 512) == b"d" * 512
    assert "with TLS" in target.ctl("export", disk, *listen(), status=1).stderr


@pytest.mark.parametrize("has_dhchap_key", [False, True])
def test_a_host_with_a_psk_does_not_get_in_without_it(target, tmp_path, initiator, has_dhchap_key):
    keys = {"dhchap_key": Key(tmp_path) if has_dhchap_key else None}
    way = admit(target, target.export(), psk=tls_key(tmp_path), **keys)
    with fails(EACCES):
        initiator.connect(way, host_nqn=HOST_NQN, **texts(**keys))
    assert "must use TLS" in target.log


@pytest.mark.parametrize("rule", ["no other host", "dhchap_key", "psk", "first key"])
def test_a_tighter_rule_ends_the_connections_that_it_would_refuse(target, connect, tmp_path, rule):
    way, listed = target.export(), Identity()
    target.rpc("nvmf_subsystem_add_host", nqn=way.nqn, host=listed.nqn)
    refused, kept = connect(way, IDENTITY), connect(way, listed)
    queues = [refused.admin, refused.io]
    if rule == "no other host":
        target.rpc("nvmf_subsystem_allow_any_host", nqn=way.nqn, allow_any_host=False)
    elif rule == "first key":
        target.rpc("nvmf_subsystem_add_host", nqn=way.nqn, host=HOST_NQN)
        refused.io.read(0)
        set_keys(target, way, dhchap_key=Key(tmp_path))
    else:
        key = register(target, **{rule: tls_key(tmp_path) if rule == "psk" else Key(tmp_path)})
        target.rpc("nvmf_subsystem_add_host", nqn=way.nqn, host=HOST_NQN, **key)
    assert [each["cntlid"] for each in target.rpc("nvmf_subsystem_get_controllers", nqn=way.nqn)] == [
        kept.cntlid
    ]
    for queue in queues:
        queue.expect_end()
    kept.io.read(0)


def prove(cleanup, way, *keys):
    admin = knock(cleanup, way)
    Transaction(admin, HOST_NQN, *keys).run()
    return admin


def remove(target, key):
    target.rpc("keyring_file_remove_key", name=key.name)


def test_both_pairs_of_keys_work_until_the_old_one_is_removed(make_target, tmp_path, cleanup):
    target = make_target("--state-dir", tmp_path / "state")
    old, new = ((Key(tmp_path), Key(tmp_path, 1)) for _ in range(2))
    way = admit(target, target.export(), dhchap_key=old[0], dhchap_ctrlr_key=old[1])
    set_keys(target, way, dhchap_key=new[0], dhchap_ctrlr_key=new[1])
    target.kill()
    target.start().rpc("framework_wait_init")
    prove(cleanup, way, *new)
    admin = prove(cleanup, way, *old)
    for key in old:
        with pytest.raises(RpcError, match=f"in use by a connection of .*{HOST_NQN}"):
            remove(target, key)
    Transaction(admin, HOST_NQN, *new).run()
    for key in old:
        remove(target, key)
    admin.execute(nvme.property_get(nvme.Property.VS))
    with pytest.raises(Refused):
        prove(cleanup, way, *old)
    with pytest.raises(RpcError, match="had a key of that name"):
        register(target, dhchap_key=old[0])


def test_a_host_that_has_half_of_its_new_keys_stays_connected(target, tmp_path, cleanup):
    old, new = ((Key(tmp_path), Key(tmp_path)) for _ in range(2))
    way = admit(target, target.export(), dhchap_key=old[0], dhchap_ctrlr_key=old[1])
    admin = prove(cleanup, way, *old)
    set_keys(target, way, dhchap_key=new[0], dhchap_ctrlr_key=new[1])

    def reject_the_controller(queue):
        transaction = Transaction(queue, HOST_NQN, new[0], old[1])
        transaction.send(transaction.reply_to(transaction.negotiate()))
        transaction.receive(dhchap.SUCCESS1)
        transaction.send(transaction.header(dhchap.FAILURE2) + bytes([1, 1]))
        return queue

    reject_the_controller(knock(cleanup, way)).expect_end()
    Transaction(reject_the_controller(admin), HOST_NQN, *new).run()


def test_a_controller_key_that_was_left_out_is_still_proved_during_the_change(target, tmp_path, cleanup):
    old, new, controller_key = (Key(tmp_path) for _ in range(3))
    way = admit(target, target.export(), dhchap_key=old, dhchap_ctrlr_key=controller_key)
    set_keys(target, way, dhchap_key=new)
    prove(cleanup, way, new, controller_key)


def test_a_second_change_keeps_the_key_that_the_host_still_uses(target, tmp_path, cleanup):
    first, mistake, second, third = (Key(tmp_path) for _ in range(4))
    way = admit(target, target.export(), dhchap_key=first)
    admin = enter(cleanup, way, first)
    for key in (mistake, second):
        set_keys(target, way, dhchap_key=key)
    admin.execute(command(Admin.KEEP_ALIVE))
    with pytest.raises(Refused):
        prove(cleanup, way, mistake)
    prove(cleanup, way, second)
    with pytest.raises(RpcError, match="uses both"):
        set_keys(target, way, dhchap_key=third)


def test_revoking_a_key_ends_its_connections_and_its_handshakes(target, tmp_path, cleanup):
    old, new = Key(tmp_path), Key(tmp_path)
    way = admit(target, target.export(), dhchap_key=old)
    set_keys(target, way, dhchap_key=new)
    leaked, kept, joined = enter(cleanup, way, old), enter(cleanup, way, new), enter(cleanup, way, new)
    Transaction(io := knock(cleanup, way, 1, joined.cntlid), HOST_NQN, old).run()
    late = Transaction(knock(cleanup, way), HOST_NQN, old)
    reply = late.reply_to(late.negotiate())
    revoke_previous_keys(target, way)
    with pytest.raises((AssertionError, Closed), match=r"AUTHENTICATION_REQUIRED|end of stream|reset"):
        late.finish(reply)
    for queue in (leaked, io):
        queue.expect_end()
    kept.execute(command(Admin.KEEP_ALIVE))


@pytest.mark.parametrize("version", [0, 1])
def test_both_psks_work_until_the_old_one_is_revoked(target, tmp_path, cleanup, version):
    old, new = tls_key(tmp_path), tls_key(tmp_path)
    way = secure_export(target, psk=old)
    set_keys(target, way, psk=new)
    # The target lacks the first group, so it asks for a second hello.
    queues = [
        cleanup.enter_context(Tunnel(way, tmp_path, *derive(key, way.nqn, version=version), *flags))
        for key, flags in ((new, []), (old, []), (old, ["-groups", "brainpoolP256r1:P-384"]))
    ]
    ids = [queue.connect(IDENTITY, kato=3_600_000).result for queue in queues]
    with pytest.raises(RpcError, match="in use by a connection"):
        remove(target, old)
    revoke_previous_keys(target, way)
    assert [each["cntlid"] for each in target.rpc("nvmf_subsystem_get_controllers", nqn=way.nqn)] == ids[:1]
    remove(target, old)


def test_a_key_that_a_host_or_a_path_names_cannot_be_removed(make_target, target, tmp_path):
    keys = {"dhchap_key": Key(tmp_path), "dhchap_ctrlr_key": Key(tmp_path), "psk": tls_key(tmp_path)}
    way, front = secure_export(target, **keys), make_target()
    path = way.listen_address | {"subnqn": way.nqn, "hostnqn": HOST_NQN}
    front.rpc("bdev_nvme_attach_controller", name="Far", **path, **register(front, **keys))
    for daemon, user in ((target, HOST_NQN), (front, "Far")):
        for key in keys.values():
            with pytest.raises(RpcError, match=f"in use by .*{user}"):
                remove(daemon, key)


def test_a_missing_controller_key_is_a_refusal_that_may_be_retried(make_target, tmp_path):
    target, key = make_target("--state-dir", tmp_path / "state"), Key(tmp_path)
    way = admit(target, target.export(), dhchap_key=Key(tmp_path), dhchap_ctrlr_key=key)
    target.kill()
    key.path.unlink()
    target.start().rpc("framework_wait_init")
    with Queue(way) as queue:
        assert not queue.connect(IDENTITY, status=Status.CONNECT_INVALID_HOST).dnr


@as_root
@pytest.mark.parametrize(
    ("mode", "sudo_user", "is_trusted"), [(0o1777, 0, False), (0o1777, STRANGER, True), (0o755, 0, True)]
)
def test_heddlectl_sends_nothing_to_a_socket_that_anybody_could_have_made(mode, sudo_user, is_trusted):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        Path(folder).chmod(mode)
        server.bind(f"{folder}/rpc.sock")
        with as_user(STRANGER):
            server.listen()
        environment = os.environ | {"SUDO_UID": str(sudo_user)}
        flags = ["-s", f"{folder}/rpc.sock", "-t", "0.01"]
        said = run(HEDDLECTL, *flags, "spdk_get_version", status=1, env=environment).stderr
        with server.accept()[0] as client:
            assert (b"spdk_get_version" in client.recv(4096)) == is_trusted
        assert (f"belongs to user {STRANGER}" in said) != is_trusted
