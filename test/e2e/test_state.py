"""The state directory: what is acknowledged comes back, and what cannot be saved does not happen."""

import contextlib
import fcntl
import random
import resource
import shutil
import socket

import pytest

from support import DISCOVERY_NQN, Export, RpcClient, free_port, wait_until
from support.control import (
    HOST,
    NQN,
    UUID,
    address,
    assert_told_to_retry,
    entry,
    failed_start,
    pending,
    refusal,
    snapshot,
    write_config,
    write_journal,
)
from support.crowd import soft_limit
from support.raw import Identity, Queue, Status, reservations


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def target(make_target, state):
    return make_target("--state-dir", state)


def crash(target):
    target.kill()
    return target.start()


def full_disk(target, state):
    """No file of the target's may grow beyond the journal's size, if there is one, and a few bytes."""
    journal = state / "journal"
    room = journal.stat().st_size if journal.exists() else 0
    return soft_limit(target.pid, resource.RLIMIT_FSIZE, room + 10)


def test_a_file_keeps_its_identity_and_a_ram_disk_does_not(target, state, connect):
    exports = [target.export(kind) for kind in ("aio", "null", "malloc")]
    before = [connect(export).descriptors() for export in exports]
    ram = target.rpc("bdev_get_bdevs", name=exports[2].bdev)[0]["uuid"]
    for text in ((state / "journal").read_text(), target.ctl("save_config").stdout):
        assert ram.replace("-", "") not in text.replace("-", "").lower()
    crash(target)
    after = [connect(export).descriptors() for export in exports]
    assert after[:2] == before[:2]
    assert all(after[2][kind] != before[2][kind] for kind in (2, 3))


def test_a_relative_path_means_the_same_file_from_another_directory(make_target, state, tmp_path):
    (tmp_path / "disk.img").write_bytes(bytes(4096))
    first = make_target("--state-dir", state, cwd=tmp_path)
    first.rpc("bdev_aio_create", name="aio", filename="disk.img")
    bdevs = first.rpc("bdev_get_bdevs")
    first.stop()
    assert make_target("--state-dir", state, cwd="/").rpc("bdev_get_bdevs") == bdevs


def test_the_file_seeds_an_empty_directory_only(make_target, state, tmp_path):
    null = entry("bdev_null_create", name="seed", num_blocks=8, block_size=512)
    config = write_config(tmp_path / "c.json", null, entry("bdev_aio_create", name="a", filename="/no/such"))
    failed_start(tmp_path, "--state-dir", state, "-c", config)
    assert not list(state.iterdir())
    target = make_target("--state-dir", state, "-c", write_config(config, null))
    seeded = snapshot(target)
    wait_until(lambda: f"seeding it from {config}" in target.log, "the log to say which was used")
    assert snapshot(crash(target)) == seeded
    target.rpc("bdev_null_delete", name="seed")
    assert crash(target).rpc("bdev_get_bdevs") == []
    wait_until(lambda: f"using the state in {state}; {config} is not read" in target.log, "the log to say so")


def test_a_saved_start_up_setting_can_be_changed_and_the_rest_comes_back(target, state, connect):
    export = target.export()
    for delay in (3, 5):
        target.kill()
        target.start("--wait-for-rpc").rpc("nvmf_set_crdt", crdt1=delay)
        target.rpc("framework_start_init")
    crash(target)
    assert entry("nvmf_set_crdt", crdt1=5) in target.rpc("framework_get_config", name="nvmf")
    assert connect(export).active_namespaces() == [1]


def test_a_change_that_cannot_be_saved_fails_and_changes_nothing(target, state, connect, tmp_path):
    with full_disk(target, state):
        assert "nothing was changed" in refusal(target, "nvmf_create_transport", trtype="TCP").message
    assert target.rpc("nvmf_get_transports") == []
    export = target.export("null", nqn=NQN, ana_reporting=True, namespace={"no_auto_visible": True})
    target.create_bdev("null", name="spare")
    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=HOST)
    target.rpc("nvmf_ns_add_host", nqn=NQN, nsid=1, host=HOST)
    (tmp_path / "disk.img").write_bytes(bytes(4096))
    listener = {"nqn": NQN, "listen_address": export.listen_address}
    calls = [
        entry("bdev_malloc_create", num_blocks=8, block_size=512),
        entry("bdev_aio_create", name="aio", filename=str(tmp_path / "disk.img")),
        entry("bdev_null_resize", name="spare", new_size=64),
        entry("bdev_set_qos_limit", name="spare", rw_ios_per_sec=1000),
        entry("framework_set_scheduler", name="dynamic"),
        entry("nvmf_discovery_add_referral", address=address(1)),
        entry("nvmf_create_subsystem", nqn=NQN + "0"),
        entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "spare"}),
        entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST + "0"),
        entry("nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(free_port())),
        entry("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False),
        entry("nvmf_subsystem_listener_set_ana_state", **listener, ana_state="inaccessible"),
        entry("nvmf_subsystem_set_ns_ana_group", nqn=NQN, nsid=1, anagrpid=2),
        entry("nvmf_ns_remove_host", nqn=NQN, nsid=1, host=HOST),
        entry("nvmf_subsystem_remove_host", nqn=NQN, host=HOST),
        entry("nvmf_subsystem_remove_listener", **listener),
        entry("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1),
        entry("bdev_null_delete", name=export.bdev),
        entry("nvmf_delete_subsystem", nqn=NQN),
    ]
    host, before = connect(export, Identity(HOST)), snapshot(target)
    with full_disk(target, state):
        for call in calls:
            error = refusal(target, call["method"], **call["params"])
            assert (error.code, f"{state}/journal" in error.message) == (-27, True), error
            assert snapshot(target) == before, call
    assert host.io.read(0) == bytes(512)
    assert snapshot(crash(target)) == before
    for call in calls:
        target.rpc(call["method"], **call["params"])


def test_a_state_directory_that_is_gone_fails_the_call(target, state):
    target.create_bdev("null", name="null")
    shutil.rmtree(state)
    assert "nothing was changed" in refusal(target, "bdev_null_delete", name="null").message
    assert len(target.rpc("bdev_get_bdevs")) == 1


@pytest.mark.parametrize("is_copy", [True, False], ids=["copied", "empty"])
def test_changes_go_into_a_directory_that_has_replaced_the_first(target, state, tmp_path, is_copy):
    target.create_bdev("null", name="first")
    old = state.rename(tmp_path / "old")
    shutil.copytree(old, state, ignore=None if is_copy else shutil.ignore_patterns("*"))
    target.create_bdev("null", name="second")
    assert "in use by another target" in failed_start(tmp_path, "--state-dir", state)
    assert {bdev["name"] for bdev in crash(target).rpc("bdev_get_bdevs")} == {"first", "second"}


def test_a_replaced_directory_that_another_target_has_taken_fails_the_call(target, make_target, state):
    target.create_bdev("null", name="null")
    state.rename(state.with_name("old"))
    make_target("--state-dir", state)
    assert "in use by another target" in refusal(target, "bdev_null_delete", name="null").message
    assert not list(state.iterdir())


def random_call(rng, ports):
    nqn, bdev, nsid = f"{NQN}{rng.randrange(2)}", f"null{rng.randrange(3)}", rng.randint(1, 2)
    host = {"nqn": nqn, "host": f"{HOST}{rng.randrange(2)}"}
    listener = {"nqn": nqn, "listen_address": address(rng.choice(ports))}
    namespace = {"bdev_name": rng.choice([bdev, f"EE_{bdev}"]), "no_auto_visible": True}
    creations = [
        entry("bdev_null_create", name=bdev, num_blocks=8, block_size=512),
        entry("bdev_error_create", base_name=bdev),
        entry("bdev_set_qos_limit", name=bdev, r_mbytes_per_sec=rng.randrange(9)),
        entry("nvmf_create_subsystem", nqn=nqn, ana_reporting=True, max_namespaces=2),
        entry("nvmf_subsystem_add_ns", nqn=nqn, namespace=namespace),
        entry("nvmf_subsystem_add_host", **host),
        entry("nvmf_subsystem_add_listener", **listener),
        entry("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=rng.random() < 0.5),
        entry("nvmf_subsystem_set_ns_ana_group", nqn=nqn, nsid=nsid, anagrpid=rng.randint(1, 2)),
        entry("nvmf_ns_add_host", **host, nsid=nsid),
        entry("nvmf_subsystem_listener_set_ana_state", **listener, anagrpid=rng.randrange(3),
              ana_state=rng.choice(["optimized", "inaccessible"])),
    ]  # fmt: skip
    deletions = [
        entry("bdev_null_delete", name=bdev),
        entry("bdev_error_delete", name=f"EE_{bdev}"),
        entry("nvmf_delete_subsystem", nqn=nqn),
        entry("nvmf_subsystem_remove_ns", nqn=nqn, nsid=nsid),
        entry("nvmf_subsystem_remove_host", **host),
        entry("nvmf_subsystem_remove_listener", **listener),
    ]
    return rng.choice(creations * 3 + deletions)


@pytest.mark.parametrize("seed", range(3))
def test_after_racing_calls_the_state_is_what_was_running(target, state, seed):
    rng, ports, successes = random.Random(seed), [free_port(), free_port()], 0
    target.create_transport()
    for round_ in range(9):
        with contextlib.ExitStack() as stack:
            if round_ % 3 == 2:
                stack.enter_context(full_disk(target, state))
            clients = [stack.enter_context(RpcClient(target.socket)) for _ in range(3)] * 40
            for client in clients:
                call = random_call(rng, ports)
                client.send(call["method"], **call["params"])
            successes += sum("result" in client.receive() for client in clients)
        running = snapshot(target)
        assert snapshot(crash(target)) == running
    assert successes > 100


def test_sigkill_in_mid_stream_keeps_all_that_was_acknowledged(target):
    with RpcClient(target.socket) as client:
        for number in range(300):
            client.send("bdev_null_create", name=f"null{number}", num_blocks=8, block_size=512)
        acknowledged = {client.receive()["result"] for _ in range(20)}
        crash(target)
    assert acknowledged <= {bdev["name"] for bdev in target.rpc("bdev_get_bdevs")}


def test_a_thousand_subsystems_come_back(target, connect):
    port = free_port()
    target.create_transport()
    with RpcClient(target.socket) as client:
        for number in range(1000):
            nqn = f"{NQN}-{number}"
            client.send("bdev_null_create", name=f"null{number}", num_blocks=8, block_size=512)
            client.send("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
            client.send("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": f"null{number}"})
            client.send("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(port))
            if number % 50 == 49:
                assert all("result" in client.receive() for _ in range(200))
    before = target.rpc("nvmf_get_subsystems")
    crash(target)
    wait_until(lambda: not pending(target), "the restore to end")
    assert target.rpc("nvmf_get_subsystems") == before
    assert connect(Export(nqn, "127.0.0.1", port)).active_namespaces() == [1]


@pytest.fixture
def lost(target):
    """An export whose file was gone at the restart. It is now at lost.path with ".away" added."""
    export = target.export("aio", nqn=NQN, ana_reporting=True, namespace={"no_auto_visible": True})
    target.kill()
    export.path.rename(f"{export.path}.away")
    target.start()
    return export


def test_a_missing_file_is_pending_and_can_be_changed_until_it_is_back(target, lost, connect):
    other = target.export(port=lost.port)
    assert str(lost.path) in pending(crash(target))[f"bdev {lost.bdev}"]
    assert lost.bdev in pending(target)[f"subsystem {NQN}, namespace 1"]
    assert str(lost.path) in target.ctl("status").stdout
    assert str(lost.path) in target.ctl("save_config").stdout
    assert connect(lost).active_namespaces() == []
    assert connect(other).active_namespaces() == [1]
    target.rpc("nvmf_ns_add_host", nqn=NQN, nsid=1, host=HOST)
    target.rpc("nvmf_subsystem_set_ns_ana_group", nqn=NQN, nsid=1, anagrpid=9)
    assert target.add_namespace(NQN, target.create_bdev()[0]) == 2
    assert (
        "is pending"
        in refusal(target, "bdev_null_create", name=lost.bdev, num_blocks=8, block_size=512).message
    )
    shutil.move(f"{lost.path}.away", lost.path)
    wait_until(lambda: not pending(target), "the file to be found")
    host = connect(lost, Identity(HOST))
    assert (host.active_namespaces(), host.namespace().anagrpid) == ([1, 2], 9)


def test_what_is_pending_can_be_deleted(target, lost, connect):
    target.rpc("bdev_aio_delete", name=lost.bdev)
    assert connect(lost).active_namespaces() == []
    assert not pending(crash(target))


def test_a_file_that_another_process_holds_stops_nothing_else(target, connect):
    held, other = target.export("aio"), target.export("aio")
    target.kill()
    with held.path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        target.start()
        wait_until(lambda: len(pending(target)) == 2, "all else to be restored")
        assert connect(other).active_namespaces() == [1]
        spare = {"nqn": other.nqn, "namespace": {"bdev_name": held.bdev}}
        assert "is pending" in refusal(target, "nvmf_subsystem_add_ns", **spare).message
        connect(held).identify(0x00, 1, status=Status.NAMESPACE_NOT_READY)
    wait_until(lambda: not pending(target), "the lock to be taken")
    assert connect(held).active_namespaces() == [1]


def test_an_address_that_is_taken_is_pending_and_comes_back_with_its_ana_state(target, connect):
    first = target.export(ana_reporting=True)
    second = target.listen(first.nqn)
    alone = target.export(port=second.port)
    target.kill()
    with socket.create_server(("127.0.0.1", second.port)):
        assert (
            "in use"
            in pending(target.start())[f"subsystem {first.nqn}, listener TCP 127.0.0.1:{second.port}"]
        )
        assert connect(first).active_namespaces() == [1]
        assert_told_to_retry(Export(alone.nqn, "127.0.0.1", first.port))
        change = {"listen_address": second.listen_address, "ana_state": "inaccessible", "anagrpid": 1}
        target.rpc("nvmf_subsystem_listener_set_ana_state", nqn=first.nqn, **change)
    wait_until(lambda: not pending(target), "the port to be free")
    assert (
        target.rpc("nvmf_subsystem_get_listeners", nqn=first.nqn)[1]["ana_states"][0]["ana_state"]
        == "inaccessible"
    )
    assert connect(alone).active_namespaces() == [1]


def documented_state(port, **host):
    root, bdev = f"subsystem\t{NQN}", {"name": "null", "num_blocks": 8, "block_size": 512}
    return {
        f"{root}\tlistener\tTCP 127.0.0.1:{port}": entry(
            "nvmf_subsystem_add_listener", nqn=NQN, listen_address=address(port)
        ),
        f"{root}\tnamespace\t3": entry(
            "nvmf_subsystem_add_ns", nqn=NQN, namespace={"nsid": 3, "bdev_name": "null"}
        ),
        f"{root}\thost\t{HOST}": entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, **host),
        root: entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True),
        "transport\tTCP": entry("nvmf_create_transport", trtype="TCP"),
        "bdev\tnull": entry("bdev_null_create", **bdev),
        "bdev\tlater": entry("bdev_of_a_later_release_create", name="later"),
    }


def test_the_documented_format_loads_and_an_unknown_entry_is_kept(make_target, state, connect):
    port = free_port()
    write_journal(state, documented_state(port))
    target = make_target("--state-dir", state)
    assert connect(Export(NQN, "127.0.0.1", port)).active_namespaces() == [3]
    target.rpc("nvmf_delete_subsystem", nqn=NQN)
    assert list(pending(crash(target))) == ["bdev later"]
    assert [subsystem["nqn"] for subsystem in target.rpc("nvmf_get_subsystems")] == [DISCOVERY_NQN]


def test_a_namespace_that_was_saved_without_its_nsid_stays_pending(make_target, state):
    entries = documented_state(free_port())
    del entries[f"subsystem\t{NQN}\tnamespace\t3"]["params"]["namespace"]["nsid"]
    write_journal(state, entries)
    causes = pending(make_target("--state-dir", state))
    assert "has no 'namespace.nsid'" in causes[f"subsystem {NQN}, namespace 3"]


def test_a_host_whose_key_is_missing_is_not_admitted_without_it(make_target, state, connect):
    export = Export(NQN, "127.0.0.1", free_port())
    write_journal(state, documented_state(export.port, dhchap_key="lost"))
    make_target("--state-dir", state)
    with Queue(export) as queue:
        assert not queue.connect(Identity(HOST), status=Status.CONNECT_INVALID_HOST).dnr
    assert connect(export).active_namespaces() == [3]


def test_a_host_whose_entry_cannot_be_honoured_is_not_admitted_as_any_host(make_target, state):
    port = free_port()
    write_journal(state, documented_state(port, dhchap_key={"of": "a later release"}))
    target = make_target("--state-dir", state)
    assert f"subsystem {NQN}, host {HOST}" in pending(target)
    assert_told_to_retry(Export(NQN, "127.0.0.1", port), Identity(HOST))
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    target.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=HOST)
    with Queue(Export(NQN, "127.0.0.1", port)) as queue:
        queue.connect(Identity(HOST), status=Status.CONNECT_INVALID_HOST)


def test_a_later_releases_parameter_is_neither_ignored_nor_lost(make_target, state):
    port = free_port()
    setting = {"setting\tnvmf_set_crdt": entry("nvmf_set_crdt", crdt1=1, from_the_future=2)}
    write_journal(state, documented_state(port, may_only_read=True) | setting)
    target = make_target("--state-dir", state)
    assert "may_only_read" in pending(target)[f"subsystem {NQN}, host {HOST}"]
    assert_told_to_retry(Export(NQN, "127.0.0.1", port), Identity(HOST))
    assert "may_only_read" in target.ctl("save_config").stdout
    wait_until(lambda: "nvmf_set_crdt applies in part only" in target.log, "the warning")
    target.rpc("heddle_set_for_next_start", **entry("nvmf_set_crdt", crdt2=3))
    changed = entry("nvmf_set_crdt", crdt1=1, crdt2=3, from_the_future=2)
    assert changed in crash(target).rpc("framework_get_config", name="nvmf")


def test_an_unknown_entry_cannot_be_changed_but_can_be_deleted(make_target, state):
    write_journal(state, documented_state(free_port()))
    before = (state / "journal").read_bytes()
    target = make_target("--state-dir", state)
    assert "is pending" in refusal(target, "bdev_null_resize", name="later", new_size=8).message
    assert (state / "journal").read_bytes() == before
    target.rpc("bdev_null_delete", name="later")
    assert not pending(crash(target))


@pytest.mark.parametrize("has_journal", [True, False], ids=["unknown entry", "journal moved away"])
def test_reservations_stay_while_their_owner_cannot_be_told(make_target, state, has_journal):
    write_journal(state, documented_state(free_port()))
    if not has_journal:
        (state / "journal").unlink()
    kept = state / f"reservations-{UUID}"
    kept.write_text("{}")
    make_target("--state-dir", state)
    assert kept.exists()


@pytest.mark.parametrize(
    ("version", "spoil", "message"),
    [
        (1, lambda data: data.replace(b"cnode1", b"cnode2", 1), "is damaged at line 2"),
        (1, lambda data: data[: data.rindex(b"\n", 0, -1) + 1], "its end is missing"),
        (2, lambda data: data, "has format 2"),
    ],
    ids=["changed", "cut", "newer"],
)
def test_a_damaged_file_is_reported_and_left_untouched(state, tmp_path, version, spoil, message):
    write_journal(state, documented_state(free_port()), version)
    journal = state / "journal"
    journal.write_bytes(data := spoil(journal.read_bytes()))
    output = failed_start(tmp_path, "--state-dir", state, "-c", write_config(tmp_path / "c.json"))
    assert str(journal) in output
    assert message in output
    assert (list(state.iterdir()), journal.read_bytes()) == ([journal], data)


def test_two_targets_cannot_share_a_directory(target, state, tmp_path):
    assert "in use by another target" in failed_start(tmp_path, "--state-dir", state)


def test_reservations_persist_in_the_directory_and_end_with_their_namespace(target, state, connect):
    export, identity = target.export("aio"), Identity()

    def register():
        connect(export, identity).io.execute(*reservations.register(0, new_key=7, persistence=3))

    def registrants():
        return len(reservations.report(connect(export, identity).io).keys)

    register()
    crash(target)
    assert registrants() == 1
    assert "ptpl_file" not in target.ctl("save_config").stdout
    refusal(target, "nvmf_subsystem_add_ns", nqn=export.nqn, namespace={"bdev_name": export.bdev})
    assert len(list(state.iterdir())) == 2
    target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
    target.add_namespace(export.nqn, export.bdev)
    assert registrants() == 0
    register()
    target.rpc("bdev_aio_delete", name=export.bdev)
    crash(target)
    assert [path.name for path in state.iterdir()] == ["journal"]
