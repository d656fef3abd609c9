"""heddlectl diff and apply, and the taking back of a load that fails."""

import copy
import json
import signal
import socket

import pytest

from support import BUILD, HEDDLECTL, ROOT, Export, MiB, Process, free_port, wait_until
from support.control import HOST, NQN, UUID, address, entry, refusal, snapshot, write_config, write_journal
from support.keys import Key
from support.raw import Identity, reservations

TRANSPORT = entry("nvmf_create_transport", trtype="tcp")
SUBSYSTEM = entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)


def null(name, blocks=2048, **params):
    return entry("bdev_null_create", name=name, num_blocks=blocks, block_size=512, **params)


def ram(name, blocks=2048, **params):
    return entry("bdev_malloc_create", name=name, num_blocks=blocks, block_size=512, **params)


def namespace(bdev, nqn=NQN, **params):
    return entry("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev, **params})


def listener(port, nqn=NQN, **params):
    return entry("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(port), **params)


def ctl(target, command, *entries, status=0):
    path = write_config(target.directory / "wanted.json", *entries)
    return target.ctl(*command.split(), path, status=status)


def apply(target, *entries, flags=""):
    """The lines that it prints, which diff must have foretold. A second run must do nothing."""
    foretold = ctl(target, f"diff {flags}", *entries, status=None)
    printed = ctl(target, f"apply {flags}", *entries).stdout
    assert (foretold.stdout, foretold.returncode) == (printed, 1 if printed else 0)
    assert ctl(target, f"diff {flags}", *entries).stdout == ""
    return printed.splitlines()


def problems(target, *entries, flags=""):
    before = snapshot(target)
    output = ctl(target, f"apply {flags}", *entries, status=1).stderr
    assert "nothing was changed" in output and snapshot(target) == before
    return output.splitlines()[:-1]


@pytest.fixture
def busy_port():
    with socket.create_server(("127.0.0.1", 0)) as other:
        yield other.getsockname()[1]


@pytest.fixture
def aio(tmp_path):
    (tmp_path / "disk.img").write_bytes(b"d" * MiB)
    return lambda **params: entry("bdev_aio_create", name="a", filename=str(tmp_path / "disk.img"), **params)


def test_only_prune_removes_and_the_data_stays(target, aio, tmp_path):
    empty = snapshot(target)
    limits = entry("bdev_set_qos_limit", name="a", rw_ios_per_sec=2000)
    closed = entry(
        "nvmf_subsystem_allow_any_host", nqn="nqn.2014-08.org.nvmexpress.discovery", allow_any_host=False
    )
    assert len(apply(target, aio(), limits, TRANSPORT, SUBSYSTEM, namespace("a"), listener(0))) == 6
    assert "6 more objects" in ctl(target, "apply").stderr
    assert len(apply(target, flags="--prune")) == 6
    assert snapshot(target) == empty
    assert (tmp_path / "disk.img").read_bytes() == b"d" * MiB
    for entries, is_open in (([closed], False), ([], True)):
        assert len(apply(target, *entries, flags="--prune")) == 1
        assert target.rpc("nvmf_get_subsystems")[0]["allow_any_host"] == is_open


def test_all_problems_are_reported_at_once(target):
    found = problems(
        target,
        null("fine"),
        entry("bdev_nul_create", name="a"),
        entry("bdev_null_create", name="b"),
        entry("bdev_malloc_create", num_blocks=8, block_size=512),
        null("fine"),
        entry("bdev_null_delete", name="fine"),
        entry("bdev_aio_create", name="c", filename="/nonexistent/c.img"),
        null("d", uuid="1"),
        entry("nvmf_create_subsystem", nqn=NQN, max_namespaces=4),
        namespace("fine", nsid=1),
        namespace("fine", nsid=2),
        namespace("c", nsid=5),
        namespace("absent"),
        namespace("d", nqn=NQN + "0"),
        entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, psk="lost"),
        listener(free_port()),
    )
    causes = {1: "no method", 2: "num_blocks", 3: "'name'", 4: "already", 5: "is an action", 6: "not exist"}
    causes |= {7: "UUID", 10: "belongs to", 11: "max_namespaces", 12: "lacks bdev absent"}
    causes |= {13: "lacks its subsystem", 14: "lacks the key", 15: "nvmf_create_transport"}
    assert len(found) == len(causes), found
    for index, cause in causes.items():
        assert any(f"config[{index}]" in line and cause in line for line in found), (cause, found)


def test_a_ram_disk_is_neither_removed_nor_replaced(target):
    apply(target, ram("r"))
    for entries in ([], [ram("r", 4096)]):
        assert "destroy its data" in problems(target, *entries, flags="--prune")[0]


@pytest.mark.parametrize("command", ["apply", "load_config -j"])
def test_a_ram_disk_does_not_come_back_empty_under_its_old_identity(target, command):
    seen = set()
    for _ in range(2):
        ctl(target, command, ram("r", uuid=UUID), SUBSYSTEM, namespace("r", uuid=UUID))
        seen.add(target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"][0]["uuid"])
        assert apply(target, ram("r", uuid=UUID), SUBSYSTEM, namespace("r", uuid=UUID)) == []
        target.rpc("nvmf_delete_subsystem", nqn=NQN)
        target.rpc("bdev_malloc_delete", name="r")
    assert len(seen - {UUID}) == 2


def test_a_replaced_disk_keeps_its_uuid_and_needs_prune_for_what_would_be_lost(target, aio):
    apply(target, aio(uuid=UUID), SUBSYSTEM, namespace("a"))
    assert apply(target, aio(), SUBSYSTEM, namespace("a")) == []
    first = problems(target, aio(readonly=True), SUBSYSTEM)[0]
    assert "namespace 1: it would be removed together with bdev a" in first
    assert "remove bdev a: readonly default -> true" in apply(
        target, aio(readonly=True), SUBSYSTEM, namespace("a")
    )
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"][0]["uuid"] == UUID


def test_a_namespace_without_an_nsid_keeps_its_own(target):
    apply(target, null("a"), null("b"), SUBSYSTEM, namespace("b"))
    added = apply(target, null("a"), null("b"), SUBSYSTEM, namespace("a"), namespace("b"))
    assert added == [f"create subsystem {NQN}, namespace 2"]


def test_spellings_defaults_and_hints_are_no_differences(target):
    port = free_port()
    apply(target, null("a", uuid=UUID), TRANSPORT, SUBSYSTEM, namespace("a"), listener(port))
    terse = listener(port, ana_state="optimized")
    terse["params"]["listen_address"] = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": port}
    same = [
        entry("construct_null_bdev", name="a", num_blocks=2048, block_size=512, uuid=UUID.upper()),
        entry("nvmf_create_transport", trtype="TCP", max_queue_depth=128, num_shared_buffers=511),
        entry("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, max_namespaces=0, ana_reporting=False),
        namespace("a", nsid=1, anagrpid=1),
        entry("bdev_set_qos_limit", name="a", rw_ios_per_sec=0),
        entry("bdev_wait_for_examine"),
        terse,
    ]
    assert apply(target, *same, flags="--prune") == []


@pytest.mark.parametrize("command", ["apply", "load_config -j"])
def test_a_failure_leaves_nothing_behind(make_target, tmp_path, aio, busy_port, command):
    target = make_target("--state-dir", tmp_path / "state")
    target.rpc("bdev_null_create", name="old", num_blocks=8, block_size=512)
    before = snapshot(target)
    good = [entry("keyring_file_add_key", name="k", path=str(Key(tmp_path).path)), aio(), ram("r"), TRANSPORT]
    good += [
        entry("bdev_set_qos_limit", name="old", rw_ios_per_sec=2000),
        SUBSYSTEM,
        namespace("a"),
        listener(0),
    ]
    good += [entry("bdev_nvme_set_options", timeout_us=9000000), entry("bdev_error_create", base_name="r")]
    good += [entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, dhchap_key="k")]
    if command != "apply":
        good += [entry("bdev_malloc_create", num_blocks=8, block_size=512)]
    (line,) = ctl(target, command, *good, listener(busy_port), status=1).stderr.splitlines()
    assert "in use" in line and snapshot(target) == before
    ctl(target, command, *good)


def test_a_failed_load_brings_back_what_it_deleted(target, busy_port):
    way = target.export("null")
    before = snapshot(target)
    entries = [entry("bdev_null_delete", name=way.bdev), listener(busy_port, way.nqn)]
    ctl(target, "load_config -j", *entries, status=1)
    assert snapshot(target) == before


def test_a_namespace_that_is_put_back_keeps_its_reservations(make_target, connect, tmp_path, aio, busy_port):
    target, port = make_target("--state-dir", tmp_path / "state"), free_port()
    way, base = Export(NQN, "127.0.0.1", port), [TRANSPORT, SUBSYSTEM, listener(port)]
    apply(target, *base, aio(), namespace("a"))
    connect(way).io.execute(*reservations.register(0, new_key=7, persistence=3))
    for command, entries in (
        ("load_config -j", [entry("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)]),
        ("apply --prune", base),
        ("apply --prune", [*base, aio(readonly=True), namespace("a")]),
    ):
        assert "in use" in ctl(target, command, *entries, listener(busy_port), status=1).stderr
        assert list(reservations.report(connect(way).io).keys.values()) == [7]
    assert "keep_reservations" not in target.ctl("save_config").stdout
    (other := tmp_path / "other.img").write_bytes(bytes(MiB))
    disk = entry("bdev_aio_create", name="a", filename=str(other), uuid=UUID)
    apply(target, *base, disk, namespace("a"), flags="--prune")
    assert not reservations.report(connect(way).io).keys


def test_an_interruption_takes_back_its_own_changes_and_no_others(make_target, target, tmp_path):
    far = make_target()
    way = far.export("null")
    attach = entry("bdev_nvme_attach_controller", name="far", subnqn=way.nqn, **way.listen_address)
    path = write_config(tmp_path / "c.json", null("mine"), attach, SUBSYSTEM)
    with far.process.frozen():
        client = Process(HEDDLECTL, "-s", target.socket, "apply", path)
        wait_until(lambda: target.rpc("framework_get_config", name="bdev"), "the first step")
        target.rpc("bdev_null_create", name="theirs", num_blocks=8, block_size=512)
        client.send_signal(signal.SIGTERM)
    with client:
        client.wait(-signal.SIGTERM)
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == ["theirs"]
    assert len(target.rpc("nvmf_get_subsystems")) == 1


def test_what_is_fixed_at_the_start_is_saved_for_the_next(make_target, tmp_path):
    served = [SUBSYSTEM, listener(free_port())]
    deeper = entry("nvmf_create_transport", trtype="TCP", max_queue_depth=64)
    crdt = entry("nvmf_set_crdt", crdt1=5)
    unsaved = make_target()
    apply(unsaved, TRANSPORT)
    assert len(apply(unsaved, deeper, *served)) == 4, "one that nothing uses is replaced"
    assert [("fixed at the start" in line) for line in problems(unsaved, TRANSPORT, crdt)] == [True, True]
    unsaved.stop()

    target = make_target("--state-dir", tmp_path / "state")
    apply(target, TRANSPORT, *served)
    for entries, depth in (
        ([deeper, crdt], 64),
        ([TRANSPORT, entry("nvmf_set_crdt", crdt2=1)], 128),
        ([deeper], 64),
    ):
        printed = apply(target, *entries, *served, flags="--prune")
        assert [line.endswith("(from the next start)") for line in printed] == [True, True]
        target.stop()
        assert target.start().rpc("nvmf_get_transports")[0]["max_queue_depth"] == depth
        saved = [each for each in target.rpc("framework_get_config", name="nvmf") if "crdt" in each["method"]]
        assert saved == entries[1:]


def test_a_key_changes_without_a_disconnect_if_the_file_keeps_the_old_one(target, connect, tmp_path):
    old, new, port = Key(tmp_path), Key(tmp_path), free_port()
    common = [entry("keyring_file_add_key", name=key.name, path=str(key.path)) for key in (new, old)]
    common = [TRANSPORT, entry("nvmf_create_subsystem", nqn=NQN), listener(port), *common]

    def host(**keys):
        return entry("nvmf_subsystem_add_host", nqn=NQN, host=HOST, **{use: keys[use].name for use in keys})

    apply(target, *common, host(dhchap_key=old))
    (line,) = apply(target, *common, host(dhchap_key=new, previous_dhchap_key=old))
    assert line.startswith("change ") and "old key still accepted" in target.ctl("status").stdout
    assert (
        "lacks the key"
        in problems(
            target, *common[:-2], common[-1], host(dhchap_key=new, previous_dhchap_key=old), flags="--prune"
        )[0]
    )
    assert len(apply(target, *common[:-1], host(dhchap_key=new), flags="--prune")) == 2
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["hosts"] == [{"nqn": HOST, "dhchap_key": new.name}]


def test_paths_of_a_controller_come_and_go_under_its_namespace(make_target, target, connect):
    far, port = make_target(), free_port()
    first = far.export("malloc")
    ways = [first, far.listen(first.nqn)]
    paths = [
        entry("bdev_nvme_attach_controller", name="n", subnqn=way.nqn, **way.listen_address) for way in ways
    ]
    served = [TRANSPORT, SUBSYSTEM, namespace("nn1"), listener(port)]
    policy = entry("bdev_nvme_set_multipath_policy", name="nn1", policy="active_active")
    apply(target, paths[0], *served)
    io = connect(Export(NQN, "127.0.0.1", port), Identity(HOST)).io
    io.write(0, b"x" * 512)
    assert len(apply(target, *paths, policy, *served)) == 2
    assert len(apply(target, paths[1], *served, flags="--prune")) == 2
    assert len(apply(target, paths[0], *served, flags="--prune")) == 2
    assert io.read(0) == b"x" * 512
    assert "lacks bdev nn1" in problems(target, *served, flags="--prune")[0]


def test_a_volume_is_found_with_its_base_and_outlasts_it(target, connect, tmp_path):
    name, path = target.create_bdev("aio", 64 * MiB)
    target.rpc("bdev_lvol_create_lvstore", bdev_name=name, lvs_name="pool")
    target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name="vm", size_in_mib=4)
    way = Export(NQN, "127.0.0.1", free_port())
    served = [TRANSPORT, SUBSYSTEM, namespace("pool/vm"), listener(way.port)]

    def base(**params):
        return entry("bdev_aio_create", name=name, filename=str(path), block_size=512, **params)

    apply(target, base(), *served)
    io = connect(way).io
    io.write(0, data := b"v" * io.block_size(1))
    assert "lacks bdev" in problems(target, *served, flags="--prune")[0]
    assert len(apply(target, base(write_cache=True), *served)) == 4
    assert connect(way).io.read(0) == data
    apply(target, flags="--prune")
    apply(target, base(), *served)
    assert connect(way).io.read(0) == data


@pytest.mark.parametrize("superblock", [False, True])
def test_an_array_is_made_but_never_made_anew(make_target, connect, tmp_path, busy_port, superblock):
    def files(**params):
        return [entry("bdev_aio_create", name=name, filename=str(tmp_path / name), **params) for name in "ab"]

    def array(*members, level="raid1"):
        return entry(
            "bdev_raid_create", name="m", raid_level=level, base_bdevs=members, superblock=superblock
        )

    for name in "ab":
        (tmp_path / name).write_bytes(bytes(4 * MiB))
    target, way = make_target("--state-dir", tmp_path / "state"), Export(NQN, "127.0.0.1", free_port())
    served, empty = [TRANSPORT, SUBSYSTEM, namespace("m"), listener(way.port)], snapshot(target)
    (line,) = ctl(
        target, "apply", *files(), array("a", "b"), *served, listener(busy_port), status=1
    ).stderr.splitlines()
    assert "in use" in line and snapshot(target) == empty
    apply(target, *files(), array("a", "b"), *served)
    connect(way).io.write(0, b"m" * 512)
    assert apply(target, *files(), array("a", "b", level="1"), *served, flags="--prune") == []
    for entries in (
        [*files(), array("b", "a"), *served],
        [*files(write_cache=True), array("a", "b"), *served],
        [],
    ):
        (line,) = ctl(target, "apply --prune", *entries, status=1).stderr.splitlines()[:-1]
        assert "bdev m" in line and "destroy its data" in line
    assert connect(way).io.read(0) == b"m" * 512


def test_a_file_from_before_a_move_is_refused(make_target, tmp_path, aio):
    target = make_target("--state-dir", tmp_path / "state")
    apply(target, aio(), SUBSYSTEM, namespace("a"))
    target.ctl("move", "a", tmp_path / "moved.img")
    assert "would get old data" in problems(target, aio(), SUBSYSTEM, namespace("a"))[0]
    assert target.ctl("diff", "--prune", "-", input=target.ctl("save_config").stdout).stdout == ""


def test_a_loaded_modules_bdev_is_created_changed_and_removed(make_target):
    target = make_target("--module", BUILD / "test/e2e/modules/libguard.so")
    guard = {"name": "g", "base_bdev_name": "a"}
    apply(target, null("a"), entry("bdev_guard_create", **guard, protect=False))
    assert apply(target, null("a"), entry("bdev_guard_create", **guard, protect=True)) == [
        "change bdev g: protect"
    ]
    assert apply(target, null("a"), flags="--prune") == ["remove bdev g"]


def test_what_save_config_prints_is_no_change(make_target, tmp_path):
    """With pending objects, with one of a module that is not loaded, and with what SPDK saves."""
    journal = {"bdev\tgone": entry("bdev_aio_create", name="gone", filename=str(tmp_path / "gone"))}
    journal |= {"bdev\talien": entry("bdev_alien_create", name="alien"), f"subsystem\t{NQN}": SUBSYSTEM}
    journal |= {f"subsystem\t{NQN}\tnamespace\t1": namespace("volume", nsid=1)}
    write_journal(tmp_path / "state", journal)
    spdk = tmp_path / "spdk.json"
    spdk.write_text((ROOT / "test/data/spdk-saved.json").read_text().replace("4420", str(free_port())))
    (tmp_path / "disk.img").write_bytes(bytes(MiB))
    for flags in (["--state-dir", tmp_path / "state"], ["-c", spdk]):
        target = make_target(*flags, cwd=tmp_path)
        assert target.ctl("diff", "--prune", "-", input=target.ctl("save_config").stdout).stdout == ""
    assert target.ctl("diff", "--prune", spdk).stdout == ""


def test_a_file_may_be_larger_than_a_request(target):
    hosts = [entry("nvmf_subsystem_add_host", nqn=NQN, host=f"{HOST}{n:0180}") for n in range(4000)]
    assert len(json.dumps(hosts)) > MiB
    ctl(target, "apply", SUBSYSTEM, *hosts)
    changed = copy.deepcopy(hosts)
    changed[-1]["params"]["host"] = HOST
    assert len(ctl(target, "diff --prune", SUBSYSTEM, *changed, status=1).stdout.splitlines()) == 2


def test_a_transport_or_a_limit_in_use_is_not_deleted(target, connect):
    way = target.export("null")
    target.rpc("bdev_set_qos_limit", name=way.bdev, rw_ios_per_sec=2000)
    limit = {"method": "bdev_set_qos_limit", "params": {"name": way.bdev}}
    assert "in effect" in refusal(target, "heddle_delete_setting", **limit).message
    assert (
        "makes no setting"
        in refusal(target, "heddle_delete_setting", method="nvmf_subsystem_add_host").message
    )
    assert "in use by" in refusal(target, "heddle_delete_transport", trtype="TCP").message
    connect(way).io.read(0)
    target.rpc("nvmf_subsystem_remove_listener", nqn=way.nqn, listen_address=way.listen_address)
    target.rpc("heddle_delete_transport", trtype="TCP")
    assert connect(target.listen(way.nqn)).io.read(0) == bytes(512)
