"""heddlectl export's flags, resize and unexport, and disks that are named by their paths."""

import json
import os
import re
import shlex
import shutil
import socket
import stat
import subprocess
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import DISCOVERY_NQN, HEDDLE_PERF, HEDDLECTL, Export, MiB, free_port, run, wait_until
from support.control import HOST, NQN, UUID, entry, refusal, snapshot, write_config
from support.keys import Key
from support.raw import Identity, Queue, Status
from support.users import DAEMON, run_as

OTHER_HOST = HOST + "2"
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def target(make_target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_target("--state-dir", tmp_path / "state")


@pytest.fixture
def listen():
    return ["--listen", f":{free_port()}", "--no-discovery"]


def export(target, *arguments):
    """What the last line leads to, with its flags and all that was printed."""
    done = target.ctl("export", *arguments)
    words = [word for word in shlex.split(done.stdout.splitlines()[-1]) if word != "--tls"]
    flags = dict(zip(words[2::2], words[3::2], strict=True))
    way = Export(flags["-n"], flags["-a"], int(flags["-s"]))
    return SimpleNamespace(way=way, flags=flags, stdout=done.stdout, stderr=done.stderr)


def refused(target, *arguments):
    before = snapshot(target)
    output = target.ctl(*arguments, status=1).stderr
    assert snapshot(target) == before
    return output


def report(target, *arguments):
    return json.loads(target.ctl("status", "--json", *arguments).stdout)


def changes(target):
    return target.log.count("change by user")


def test_size_creates_the_image_and_the_same_line_again_changes_nothing(target, connect, listen, tmp_path):
    line = ["a.img", "--size", "2M", *listen, "--allow-host", HOST, "--dhchap-two-way"]
    first = export(target, *line)
    image = (tmp_path / "a.img").stat()
    assert (image.st_size, image.st_blocks, stat.S_IMODE(image.st_mode)) == (2 * MiB, 0, 0o600)
    before = changes(target)
    assert (export(target, *line).stdout, changes(target)) == (first.stdout, before)
    assert "has 2 MiB" in refused(target, "export", "a.img", "--size", "1M")


def test_a_failure_removes_the_image_and_the_keys_that_it_made(target, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        line = [
            "a.img",
            "--size",
            "1M",
            "--listen",
            f":{other.getsockname()[1]}",
            "--allow-host",
            HOST,
            "--tls",
        ]
        assert "in use" in refused(target, "export", *line)
    assert not (tmp_path / "a.img").exists() and not list((tmp_path / "state/keys").iterdir())


def test_the_printed_keys_and_uri_get_a_host_in(target, initiator, listen):
    done = export(target, "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap-two-way", "--tls")
    load, connect_line = map(shlex.split, done.stdout.splitlines())
    assert load[:-1] == [
        "nvme",
        "check-tls-key",
        "--insert",
        "--hostnqn",
        HOST,
        "--subsysnqn",
        done.way.nqn,
        "--keydata",
    ]
    assert "--tls" in connect_line
    keys = {
        "dhchap_key": done.flags["--dhchap-secret"],
        "dhchap_ctrlr_key": done.flags["--dhchap-ctrl-secret"],
    }
    assert initiator.connect(done.way, host_nqn=HOST, psk=load[-1], **keys).queue().read(0, 512) == bytes(512)
    assert not [key for key in (load[-1], *keys.values()) if key in done.stderr + target.log]
    assert export(target, "a.img", "--no-discovery").flags["--dhchap-secret"] == "TEXT_OF_THE_KEY"

    (uri,) = target.ctl("export", "a.img", "--uri", "--no-discovery").stdout.splitlines()
    assert uri in done.stderr
    files = dict(re.findall(r"the (\w+) of \S+ is in (\S+)", done.stderr))
    flags = ["--psk-path", files["psk"], "--dhchap-key", files["dhchap_key"]]
    run(HEDDLE_PERF, "-q", 1, "-o", 512, "-w", "read", "-t", 1, "-r", uri, *flags)
    assert "TCP+TLS" in target.ctl("status").stdout


def test_a_host_has_one_key_which_leaves_the_keyring_with_its_last_disk(target, listen, tmp_path):
    first = export(target, "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap")
    second = export(target, "b.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap")
    other = export(target, "b.img", "--allow-host", OTHER_HOST, "--dhchap")
    assert first.flags["--dhchap-secret"] == second.flags["--dhchap-secret"] != other.flags["--dhchap-secret"]
    target.ctl("unexport", "b.img")
    (key,) = target.rpc("keyring_get_keys")
    assert key["path"] in target.ctl("unexport", "a.img").stderr and target.rpc("keyring_get_keys") == []
    again = export(
        target, "a.img", *listen, "--allow-host", f"{OTHER_HOST},{HOST}", "--dhchap-key", key["path"]
    )
    assert again.flags["--dhchap-secret"] == first.flags["--dhchap-secret"]
    assert "not the key" in refused(
        target, "export", "a.img", "--allow-host", HOST, "--dhchap-key", Key(tmp_path).text
    )


@as_root
def test_what_root_makes_is_the_daemons(make_target, cleanup, listen):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    folder.chmod(0o755)
    (state := folder / "state").mkdir()
    os.chown(state, DAEMON, DAEMON)
    target = make_target("--state-dir", state, prefix=run_as(DAEMON))
    export(target, folder / "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap")
    target.ctl("unexport", folder / "a.img")
    made = [folder / "a.img", state / "unexported.json", *(state / "keys").iterdir()]
    assert [path.stat().st_uid for path in made] == [DAEMON] * 3


def test_without_a_state_directory_it_warns_and_keys_need_a_folder(make_target, tmp_path, listen):
    target, line = (
        make_target(),
        [tmp_path / "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap"],
    )
    assert "--key-dir" in refused(target, "export", *line)
    assert "no --state-dir" in export(target, *line, "--key-dir", tmp_path / "keys").stderr
    for command in ("status", "doctor"):
        assert "nothing will outlast a restart" in target.ctl(command, status=None).stdout


def test_an_update_never_drops_protection(target, listen):
    export(target, "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap")
    for flags in (["--allow-any-host"], ["--allow-host", OTHER_HOST]):
        assert "protected by keys" in refused(target, "export", "a.img", *flags)
    with socket.create_server(("127.0.0.1", 0)) as other:
        line = ["--allow-host", OTHER_HOST, "--dhchap", "--listen", f":{other.getsockname()[1]}"]
        assert "in use" in refused(target, "export", "a.img", *line)
    way = export(target, "a.img", "--listen", f"127.0.0.2:{free_port()}", "--no-discovery").way
    with Queue(way) as stranger:
        stranger.connect(Identity(), status=Status.CONNECT_INVALID_HOST)
    assert [host["authentication"] for host in report(target)["allowed_hosts"]] == ["dhchap"]


def test_a_new_host_needs_tls_where_others_have_it_and_each_is_told_its_own_port(target, listen):
    plain = export(target, "a.img", "--size", "1M", *listen, "--allow-host", HOST, "--dhchap").way.port
    line = ["export", "a.img", "--no-discovery", "--allow-host"]
    secure = export(target, *line[1:], OTHER_HOST, "--tls", "--listen", f":{free_port()}").way.port
    assert "without TLS" in refused(target, *line, HOST + "3", "--dhchap")
    printed = target.ctl(*line[:-1]).stdout
    assert {host: int(port) for port, host in re.findall(r"-s (\d+) -n \S+ -q (\S+)", printed)} == {
        HOST: plain,
        OTHER_HOST: secure,
    }


def test_a_disk_that_had_keys_is_served_without_only_by_force(target, listen):
    line = ["a.img", "--size", "1M", *listen, "--allow-host", HOST]
    export(target, *line, "--dhchap")
    target.ctl("unexport", "a.img")
    assert "was protected by keys" in refused(target, "export", *line)
    export(target, *line, "--force")
    target.ctl("unexport", "a.img")
    export(target, *line)


def test_disks_of_one_subsystem_have_one_connect_line_and_a_uri_each(target, listen):
    line = ["export", "a.img", "b.img", "--size", "1M", "--nqn", NQN, *listen]
    assert len(target.ctl(*line).stdout.splitlines()) == 1
    assert len(set(target.ctl(*line, "--uri").stdout.splitlines())) == 2


def test_a_uri_without_an_nqn_keeps_perf_to_its_port(target):
    mine, other = (target.export("null", port=free_port()) for _ in range(2))
    line = [HEDDLE_PERF, "-q", 1, "-o", 4096, "-w", "read", "-t", 1, "-r"]
    printed = run(*line, f"nvme+tcp://{mine.address}:{mine.port}").stdout
    assert re.findall(r"Attached to .*: (\S+)", printed) == [mine.nqn] != [other.nqn]


def test_unexport_stops_if_it_cannot_list_the_hosts(target, listen):
    def relay(server):
        with server.accept()[0] as client, socket.socket(socket.AF_UNIX) as daemon:
            daemon.connect(str(target.socket))
            answers = daemon.makefile("rb")
            while request := client.recv(65536):
                daemon.sendall(request.replace(b"get_qpairs", b"get_absent"))
                client.sendall(answers.readline())

    export(target, "a.img", "--size", "1M", *listen)
    before = snapshot(target)
    with socket.create_server("relay", family=socket.AF_UNIX) as server:
        threading.Thread(target=relay, args=[server], daemon=True).start()
        assert "cannot be listed" in run(HEDDLECTL, "-s", "relay", "unexport", "--all", status=1).stderr
    assert snapshot(target) == before


def test_disks_share_a_subsystem_and_leave_it_one_by_one(target, connect, listen):
    names = [f"{number},.img" for number in range(3)]
    host = connect(export(target, *names, "--size", "1M", "--nqn", NQN, *listen).way, Identity(HOST))
    export(target, "late.img", "--size", "1M", "--nqn", NQN, "--nsid", 40, "--no-discovery")
    assert host.active_namespaces() == [1, 2, 3, 40]
    assert f"host {HOST} at 127.0.0.1 is connected" in refused(target, "unexport", names[1])
    target.ctl("unexport", "--force", names[1], "late.img")
    assert host.active_namespaces() == [1, 3]
    assert "was not exported" in refused(target, "unexport", "--force", names[0], names[1])
    assert "--force" in refused(target, "unexport", "--all")
    target.ctl("unexport", "--force", NQN)
    assert target.rpc("bdev_get_bdevs") == [] and len(target.rpc("nvmf_get_subsystems")) == 1


def test_a_disk_joins_others_only_when_their_subsystem_is_named(target, listen):
    nqn = export(target, "a.img", "--size", "1M", *listen).way.nqn
    export(target, "b.img", "--size", "1M", "--nqn", nqn, "--no-discovery")
    target.ctl("unexport", "a.img")
    assert "has other disks" in refused(target, "export", "a.img")


def test_ana_and_limits_are_set_and_shown(target, listen):
    target.rpc("heddle_qos_set_group", name="tenant", rw_mbytes_per_sec=100)
    export(
        target,
        "a.img",
        "--size",
        "1M",
        "--nqn",
        NQN,
        *listen,
        "--ana",
        "--rw-ios-per-sec",
        300,
        "--min-cntlid",
        9,
    )
    export(
        target,
        "b.img",
        "--size",
        "1M",
        "--nqn",
        NQN,
        *listen,
        "--ana-state",
        "inaccessible",
        "--group",
        "tenant",
    )
    export(
        target,
        "a.img",
        "--listen",
        f":{free_port()}",
        "--no-discovery",
        "--ana-state",
        "non_optimized",
        "--w-mbytes-per-sec",
        "1G",
    )
    shown = report(target, "a.img")
    states = [[each["ana_state"] for each in listener["ana"]] for listener in shown["listeners"]]
    assert states == [["optimized", "inaccessible"], ["non_optimized", "optimized"]]
    limits = [(each["kind"], each["rw_ios_per_sec"], each["w_mbytes_per_sec"]) for each in shown["limits"]]
    assert limits == [("group", 0, 0), ("bdev", 300, 1024), ("bdev", 0, 0)]
    assert re.search(
        r"1 optimized, 2 inaccessible(.|\n)*bdev b.img\S+ in group tenant", target.ctl("status").stdout
    )
    assert target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["min_cntlid"] == 9
    export(target, "c.img", "--size", "1M", *listen)
    assert "'ana' cannot change" in refused(target, "export", "c.img", "--ana")
    assert report(target, "c.img")["limits"] == []


def test_a_bdev_is_exported_by_its_name_and_stays(target, connect, listen):
    target.ctl("bdev_malloc_create", "-b", "ram", "1M", "4k")
    target.ctl("bdev_split_create", "ram", 2)
    assert connect(export(target, "ramp1", *listen).way).namespace().nsze == 128
    assert report(target)["namespaces"][0]["backend"] == "Split Disk on ram, Malloc disk"
    assert "cannot change" in refused(target, "export", "ramp1", "--readonly")
    target.ctl("unexport", "--force", "ramp1")
    assert len(target.rpc("bdev_get_bdevs")) == 3


def test_discovery_answers_on_8009_where_that_is_free(target, connect, cleanup):
    free, taken = (f"127.{last}.{os.getpid() >> 8 & 255}.{os.getpid() & 255}" for last in (81, 82))
    lines = [
        ["--size", "1M", "--listen", f"{address}:{free_port()}", "--allow-any-host"]
        for address in (free, taken)
    ]
    nqns = {export(target, name, *lines[0]).way.nqn for name in ("a.img", "b.img")}
    entries = connect(Export(DISCOVERY_NQN, free, 8009), discovery=True).discovery_entries()
    assert {entry.subnqn.rstrip(b"\0").decode() for entry in entries} == nqns | {DISCOVERY_NQN}
    cleanup.enter_context(socket.create_server((taken, 8009)))
    assert "does not answer on port 8009" in export(target, "c.img", *lines[1]).stderr
    for name, listeners in (("a.img", 1), ("b.img", 0)):
        target.ctl("unexport", name)
        assert len(target.rpc("nvmf_subsystem_get_listeners", nqn=DISCOVERY_NQN)) == listeners


def test_mdns_says_why_it_announces_nothing(make_target, tmp_path):
    """Its D-Bus does not exist, and its only address is loopback, so nothing can leave the machine."""
    environment = os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={tmp_path}/none"}
    target = make_target("--state-dir", tmp_path / "state", env=environment)
    address = f"127.83.{os.getpid() >> 8 & 255}.{os.getpid() & 255}:{free_port()}"
    done = export(
        target, tmp_path / "a.img", "--size", "1M", "--listen", address, "--allow-any-host", "--mdns"
    )
    target.kill()
    target.start().rpc("framework_wait_init")
    for text in (done.stderr, target.ctl("status").stdout, target.ctl("doctor", status=1).stdout):
        assert "that another machine could reach" in text
    target.rpc("nvmf_stop_mdns_prr")
    assert report(target)["warnings"] == []


def test_resize_grows_a_disk_in_use_and_never_shrinks_it(target, connect, listen, tmp_path):
    host = connect(export(target, "a.img", "--size", "1M", *listen).way)
    assert target.ctl("resize", "a.img", "2M").stdout == "a.img: 1 MiB -> 2 MiB\n"
    target.ctl("resize", "./a.img", "+1M")
    host.io.write(6143, b"x" * 512)
    os.truncate(tmp_path / "a.img", 4 * MiB)
    assert target.ctl("resize", "a.img").stdout == "a.img: 3 MiB -> 4 MiB\n"
    for size, cause in (("3M", "lose data"), ("+100", "whole number of blocks"), ("big", "big")):
        assert cause in refused(target, "resize", "a.img", size)
    os.truncate(tmp_path / "a.img", MiB)
    (bdev,) = target.rpc("bdev_get_bdevs")
    assert "--shrink" in refusal(target, "bdev_aio_rescan", name=bdev["name"]).message
    target.ctl("bdev_aio_rescan", "a.img", "--shrink")
    assert host.namespace().nsze == 2048


def test_the_same_storage_keeps_its_uuid_and_a_copy_does_not(target, listen, tmp_path):
    def uuid_after_export():
        export(target, "a.img", *listen)
        (namespace,) = report(target)["namespaces"]
        assert namespace["uuid"] in target.ctl("unexport", "a.img").stderr
        return namespace["uuid"]

    (tmp_path / "a.img").write_bytes(bytes(MiB))
    target.export("aio", path=tmp_path / "a.img", bdev={"uuid": UUID})
    target.ctl("unexport", "a.img")
    assert uuid_after_export() == uuid_after_export() == UUID
    shutil.copy(tmp_path / "a.img", tmp_path / "copy")
    (tmp_path / "copy").rename(tmp_path / "a.img")
    assert uuid_after_export() != UUID


def test_any_method_takes_a_disk_by_its_path_and_a_file_from_here(target, listen, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    nqn = export(target, "a.img", "--size", "1M", *listen).way.nqn
    key = Key(tmp_path / "here")
    for name in ("b.img", "named"):
        (tmp_path / "here" / name).write_bytes(bytes(MiB))
    script = f"""bdev_set_qos_limit a.img --rw-ios-per-sec 7
        keyring_file_add_key k {key.name}
        nvmf_subsystem_add_host a.img {HOST} --dhchap-key k
        bdev_aio_create b.img named
        bdev_aio_create named other
        nvmf_subsystem_add_ns ./a.img named"""
    target.ctl(input=script)
    shown = report(target, nqn)
    assert [each["backend"] for each in shown["namespaces"]] == [
        str(key.path.with_name(n)) for n in ("a.img", "b.img")
    ]
    assert (shown["limits"][0]["rw_ios_per_sec"], shown["allowed_hosts"][0]["authentication"]) == (
        7,
        "dhchap",
    )


@as_root
def test_an_image_that_cannot_be_read_needs_force(tmp_path):
    (tmp_path / "a.img").touch(0)
    line = [
        "setpriv",
        "--bounding-set=-dac_override,-dac_read_search",
        HEDDLECTL,
        "--dry-run",
        "export",
        tmp_path / "a.img",
    ]
    assert "cannot read" in run(*line, status=1).stderr
    run(*line, "--force")


@as_root
def test_status_and_doctor_tell_of_a_file_system_that_is_full(make_target, connect, listen, tmp_path):
    if subprocess.call(["unshare", "-m", "true"]):
        pytest.skip("needs a mount of its own")
    (small := tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=256k small "$0" && truncate -s 1M "$0/a.img" && exec "$@"'
    target = make_target(
        "--state-dir", tmp_path / "state", prefix=["unshare", "-m", "sh", "-c", script, small]
    )
    io = connect(export(target, small / "a.img", *listen).way).io
    assert report(target)["warnings"] == []
    for lba in range(0, 512, 8):
        io.write(lba, b"x" * 4096, status=None)
    wait_until(lambda: report(target)["warnings"], "the figures to be renewed")
    shown = report(target)
    assert (shown["images"][0]["allocated"], shown["file_systems"][0]["unallocated"]) == (
        MiB / 4,
        MiB * 3 / 4,
    )
    assert re.search(f"PROBLEM.*{small} is full", target.ctl("doctor", status=1).stdout)


def test_a_host_that_discovery_shows_nothing_is_an_incident(target, connect, listen):
    way = export(target, "a.img", "--size", "1M", *listen, "--allow-host", HOST).way
    for name in (HOST, OTHER_HOST):
        host = connect(way, Identity(name), discovery=True)
        assert len(host.discovery_entries()) == (name == HOST)
    (incident,) = report(target)["incidents"]
    assert (incident["hostnqn"], incident["count"]) == (OTHER_HOST, 1)
    assert "no subsystem allows the host" in incident["reason"]


def test_a_volume_is_exported_grown_and_left(target, connect, listen, tmp_path):
    base, _ = target.create_bdev("aio", 64 * MiB)
    target.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="pool")
    target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name="vm", size_in_mib=4)
    host = connect(export(target, "pool/vm", *listen).way)
    target.ctl("resize", "pool/vm", "+4M")
    assert re.search(r"8 MiB +\d+ +pool/vm ", target.ctl("status", "pool/vm").stdout)
    assert host.namespace().nsze << host.namespace().lbads == 8 * MiB
    target.ctl("unexport", "--force", "pool/vm")
    assert len(target.rpc("bdev_lvol_get_lvols")) == 1


@pytest.mark.parametrize("way", ["export", "apply", "load_config"])
def test_a_pool_that_a_host_wrote_stays_the_hosts(target, listen, tmp_path, way):
    base, path = target.create_bdev("aio", 64 * MiB)
    target.rpc("bdev_lvol_create_lvstore", bdev_name=base, lvs_name="guests")
    target.rpc("bdev_aio_delete", name=base)
    entries = [entry("bdev_aio_create", name="a", filename=str(path)), entry("bdev_wait_for_examine")]
    entries += [entry("nvmf_create_subsystem", nqn=NQN)]
    entries += [entry("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "a"})]
    if way == "export":
        assert "is a pool of volumes" in refused(target, "export", path, *listen)
        export(target, path, *listen, "--force")
    else:
        target.ctl(
            way, *["-"] * (way == "apply"), input=write_config(tmp_path / "c.json", *entries).read_text()
        )
    target.rpc("bdev_wait_for_examine")
    assert target.rpc("bdev_lvol_get_lvstores") == [] and len(report(target)["namespaces"]) == 1


def test_a_moved_disk_keeps_its_uuid_and_its_old_copy_does_not_get_it(target, listen):
    assert "--size creates" in refused(target, "export", "a.img")
    export(target, "a.img", "--size", "1M", "--nqn", NQN, *listen)
    (before,) = report(target)["namespaces"]
    target.ctl("move", "a.img", "./b.img")
    assert "was moved" in refused(target, "export", "a.img", *listen)
    assert before["uuid"] in target.ctl("unexport", "b.img").stderr
    export(target, "b.img", *listen)
    assert report(target)["namespaces"][0]["uuid"] == before["uuid"]
