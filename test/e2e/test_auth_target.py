"""The target's side of DH-HMAC-CHAP, against a host that shares no code with it."""

import os
import re
import resource

import pytest

from support import DISCOVERY_NQN, Export, wait_until
from support.crowd import soft_limit
from support.keys import (
    GROUPS,
    HASHES,
    HOST_NQN,
    Key,
    admit,
    algorithms_in_use,
    restricted_target,
    revoke_previous_keys,
    set_keys,
)
from support.raw import Admin, Closed, Connection, Identity, Queue, Status, Terminated, command, dhchap, nvme
from support.raw.dhchap import Refused, Transaction
from support.raw.guards import IDENTITY, check_a_replayed_reply_fails, check_nothing_works_early, enter, knock


@pytest.fixture
def key(tmp_path):
    return Key(tmp_path, 1)


@pytest.fixture
def export(target, key):
    return admit(target, target.export(), dhchap_key=key)


def refused(explanation):
    return pytest.raises(Refused, match=f"explanation {explanation}")


def test_every_hash_group_and_transformation_works_both_ways(target, tmp_path, cleanup):
    export = admit(target, target.export())
    for number, (group, group_id) in enumerate(GROUPS.items()):
        for digest, hash_id in HASHES.items():
            key = Key(tmp_path, (number + hash_id) % 4, (32, 48, 64)[number % 3])
            controller_key = Key(tmp_path, hash_id) if (number + hash_id) % 2 else None
            set_keys(target, export, dhchap_key=key, dhchap_ctrlr_key=controller_key)
            revoke_previous_keys(target, export)
            admin = knock(cleanup, export)
            offer = {"hashes": range(1, hash_id + 1), "groups": [0, *range(group_id, 6)] if group_id else [0]}
            Transaction(admin, HOST_NQN, key, controller_key).run(**offer)
            admin.execute(nvme.property_get(nvme.Property.VS))
            assert algorithms_in_use(target, export)[-1] == (digest, group)


def test_a_shared_secret_keeps_its_leading_zeros(export, key, cleanup):
    transaction = Transaction(knock(cleanup, export), HOST_NQN, key)
    transaction.finish(transaction.reply_to(transaction.negotiate(groups=[1]), short_secret=True))


def test_nothing_works_before_authentication(target, export, key, cleanup):
    check_nothing_works_early(cleanup, export, key)
    wait_until(lambda: "before it had authenticated" in target.log, "the log")


def test_a_replayed_reply_ends_the_connection(export, key, cleanup):
    check_a_replayed_reply_fails(cleanup, export, key).expect_end()


def test_a_wrong_key_is_logged_with_peer_and_reason_and_ends_the_connection(
    target, export, tmp_path, cleanup
):
    admin = knock(cleanup, export)
    port = admin.socket.getsockname()[1]
    with refused(dhchap.FAILED):
        Transaction(admin, HOST_NQN, Key(tmp_path, 1)).run()
    admin.expect_end()
    (line,) = wait_until(lambda: [line for line in target.log.splitlines() if "refused" in line], "the log")
    assert all(part in line for part in (HOST_NQN, export.nqn, str(port), "another dhchap_key"))


def test_a_failed_host_cannot_start_over_on_its_connection(export, key, tmp_path, cleanup):
    transaction = Transaction(knock(cleanup, export), HOST_NQN, Key(tmp_path))
    transaction.send(transaction.reply_to(transaction.negotiate()))
    with pytest.raises(AssertionError, match="COMMAND_SEQUENCE_ERROR"):
        Transaction(transaction.queue, HOST_NQN, key).run()


def test_two_way_needs_success2_and_a_challenge_of_the_hosts_own(target, export, key, tmp_path, cleanup):
    controller_key = Key(tmp_path)
    with refused(dhchap.FAILED):
        Transaction(knock(cleanup, export), HOST_NQN, key, controller_key).run()
    set_keys(target, export, dhchap_key=key, dhchap_ctrlr_key=controller_key)
    transaction = Transaction(knock(cleanup, export), HOST_NQN, key, controller_key)
    with refused(dhchap.FAILED):
        transaction.finish(transaction.reply_to(transaction.negotiate(), reflect=True))

    transaction = Transaction(knock(cleanup, export), HOST_NQN, key, controller_key)
    transaction.send(transaction.reply_to(transaction.negotiate()))
    transaction.receive(dhchap.SUCCESS1)
    transaction.queue.execute(command(Admin.KEEP_ALIVE), status=Status.AUTHENTICATION_REQUIRED)
    transaction.send(transaction.header(dhchap.FAILURE2) + bytes([1, 1]))
    transaction.queue.expect_end()


def test_messages_out_of_turn_or_malformed_prove_nothing(export, key, cleanup):
    transaction = Transaction(knock(cleanup, export), HOST_NQN, key)
    success2 = transaction.header(dhchap.SUCCESS2) + bytes(10)
    transaction.send(success2, Status.COMMAND_SEQUENCE_ERROR)
    transaction.send(bytes(4100), Status.INVALID_FIELD)
    transaction.negotiate()
    with refused(dhchap.INCORRECT_MESSAGE):
        transaction.finish(success2)
    for value in (0, 1, dhchap.prime(1) - 1, dhchap.prime(1), None):
        transaction = Transaction(knock(cleanup, export), HOST_NQN, key)
        reply = transaction.reply_to(transaction.negotiate(groups=[1]))[:-256]
        with refused(dhchap.INCORRECT_PAYLOAD):
            transaction.finish(reply if value is None else reply + value.to_bytes(256, "big"))


def test_only_the_configured_algorithms_are_used(make_target, key, cleanup):
    target = restricted_target(make_target, "sha384", "ffdhe3072")
    export = admit(target, target.export(), dhchap_key=key)
    with refused(dhchap.HASH_UNUSABLE):
        Transaction(knock(cleanup, export), HOST_NQN, key).run(hashes=[1, 3], groups=[2])
    with refused(dhchap.GROUP_UNUSABLE):
        Transaction(knock(cleanup, export), HOST_NQN, key).run(hashes=[2], groups=[0, 5, 200])


def test_queues_outlive_a_change_of_keys_and_authenticate_again(target, export, key, tmp_path, cleanup):
    admin = enter(cleanup, export, key)
    io = knock(cleanup, export, 1, admin.cntlid)
    Transaction(io, HOST_NQN, key).run()
    new = Key(tmp_path, 2)
    set_keys(target, export, dhchap_key=new)
    for queue in (admin, io):
        transaction = Transaction(queue, HOST_NQN, new)
        challenge = transaction.negotiate(groups=[1])
        io.write(0, data := os.urandom(512))
        transaction.finish(transaction.reply_to(challenge))
        assert io.read(0) == data
    revoke_previous_keys(target, export)
    with refused(dhchap.FAILED):
        Transaction(io, HOST_NQN, key).run()
    io.expect_end()
    admin.execute(command(Admin.KEEP_ALIVE))


def test_a_stranger_cannot_occupy_or_end_a_hosts_queue(target, export, key, tmp_path, cleanup):
    admin = enter(cleanup, export, key)
    stranger, twin, io = (knock(cleanup, export, 1, admin.cntlid) for _ in range(3))
    Transaction(io, HOST_NQN, key).run()
    states = [queue["state"] for queue in target.rpc("nvmf_subsystem_get_qpairs", nqn=export.nqn)]
    assert states == ["enabled", "authenticating", "authenticating", "enabled"]
    with refused(dhchap.FAILED):
        Transaction(stranger, HOST_NQN, Key(tmp_path)).run()
    with pytest.raises(AssertionError, match="COMMAND_SEQUENCE_ERROR"):
        Transaction(twin, HOST_NQN, key).run()
    stranger.expect_end()
    twin.expect_end()
    io.read(0)


def test_an_io_queue_joins_only_its_own_hosts_controller(target, export, key, cleanup):
    other = Identity(id=IDENTITY.id)
    admit(target, export, other.nqn)
    admin = enter(cleanup, export, key)
    queue = cleanup.enter_context(Queue(export))
    queue.connect(other, 1, admin.cntlid, status=Status.CONNECT_INVALID_PARAMETERS)
    queue.export = target.export(port=export.port)
    queue.connect(IDENTITY, 1, admin.cntlid, status=Status.CONNECT_INVALID_PARAMETERS)


def test_an_open_subsystem_still_asks_a_host_that_has_a_key(target, export, connect, cleanup):
    target.rpc("nvmf_subsystem_allow_any_host", nqn=export.nqn, allow_any_host=True)
    connect(export).io.read(0)
    knock(cleanup, export)


def test_discovery_can_demand_authentication(target, export, key, cleanup):
    discovery = admit(target, Export(DISCOVERY_NQN, export.address, export.port), dhchap_key=key)
    log = enter(cleanup, discovery, key).execute(nvme.get_log_page(0x70, 2048, 0, nsid=0), length=2048).data
    assert export.nqn.encode() in log


def test_removing_a_host_ends_its_handshakes_too(target, export, key, cleanup):
    queues = [enter(cleanup, export, key)] + [knock(cleanup, export) for _ in range(20)]
    offer = bytes([0, 0, 0, 0, 0, 0, 0, 1, 1, 0, 1, 1, 1]).ljust(42, b"\0") + bytes([5]).ljust(30, b"\0")
    for queue in queues:
        queue.submit(dhchap.authentication_command(0x05, len(offer)), offer)
    target.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=HOST_NQN)
    assert target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn) == []
    for queue in queues:
        queue.expect_end()


@pytest.mark.parametrize("behind_connect", [False, True])
def test_a_stranger_has_few_commands_at_once(export, cleanup, behind_connect):
    if behind_connect:
        queue = cleanup.enter_context(Queue(export))
        data = nvme.connect_data(export.nqn, IDENTITY.nqn, IDENTITY.id, 0xFFFF)
        requests = [queue.prepare(nvme.connect(0, 31, 0, 0), data)]
    else:
        queue, requests = knock(cleanup, export), []
    requests += [queue.prepare(command(Admin.KEEP_ALIVE)) for _ in range(30)]
    queue.send(b"".join(request.capsule for request in requests))
    with pytest.raises(Terminated):
        queue.wait(requests[-1], None)


def test_strangers_cannot_hold_the_buffers_of_a_connected_hosts_admin_commands(make_target, key, cleanup):
    target = make_target(cores=1)
    export = admit(target, target.export(), dhchap_key=key)
    admin = enter(cleanup, export, key)
    send = dhchap.authentication_command(0x05, 4096)
    for queue in [knock(cleanup, export) for _ in range(64)]:
        for _ in range(4):  # Together, a whole share of the pool.
            queue.submit(send, bytes(4096), hold=True)
        queue.execute(command(Admin.KEEP_ALIVE), status=Status.AUTHENTICATION_REQUIRED)
    admin.execute(nvme.identify(1), length=4096)
    # It did not have to wait until one of them was thrown out.
    assert len(target.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)) == 65


def test_a_host_that_leaves_when_asked_for_its_key_is_not_said_to_have_crashed(target, export, cleanup):
    knock(cleanup, export).socket.close()
    wait_until(lambda: "closing controller" in target.log, "the log")
    assert "it may have no dhchap_key" in target.log


def test_refusals_are_rate_limited_and_escaped(target, export, cleanup):
    queue = cleanup.enter_context(Queue(export))
    for _ in range(300):
        assert queue.connect(Identity("nqn.2016-06.io.example:a\nforged\x1b[0m"), status=None).status
    target.stop()
    lines = [line for line in target.log.splitlines() if "forged" in line]
    assert 0 < len(lines) < 150
    assert all("a\\x0aforged\\x1b" in line.lower() for line in lines)


@pytest.mark.full
def test_handshakes_are_bounded_in_number_and_time(make_target, key, cleanup):
    cleanup.enter_context(soft_limit(0, resource.RLIMIT_NOFILE, None))
    target = make_target()
    export = admit(target, target.export(), dhchap_key=key)
    admin = enter(cleanup, export, key)
    waiting = [knock(cleanup, export) for _ in range(16)]
    silent = [cleanup.enter_context(Connection(export)) for _ in range(4096 - len(waiting))]
    with pytest.raises((Closed, OSError, AssertionError)):
        knock(cleanup, export)
    assert "have not finished their handshake" in target.ctl("status").stdout
    for queue in waiting:
        queue.expect_end()
    assert all(connection.socket.recv(1) == b"" for connection in silent)
    assert re.search(r"from .*127\.0\.0\.1.*: too many other connections have not finished", target.log)
    assert "did not authenticate in time" in target.log
    admin.execute(command(Admin.KEEP_ALIVE))
    enter(cleanup, export, key)
