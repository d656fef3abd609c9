"""The manual's commands work, page by page. The pages that need root or a kernel are in test/vm.

Each test gives its targets a socket and a port of their own, in place of the defaults.
"""

import contextlib
import json
import re
import shlex
import shutil
import socket

import pytest

from support import HEDDLECTL, NVMF_TGT, ROOT, SANITIZED, MiB, ceph, free_port, spdk_rpc, wait_until
from support.control import without_identifiers
from support.fio import Fio
from support.http_rpc import USER, HttpRpc
from support.installed import COUNTS_LINES, Installed
from support.manual import PAGES
from support.reader import Reader
from support.target import core_list

pytestmark = pytest.mark.xdist_group("manual")

NQN = "nqn.2016-06.io.spdk:cnode1"
SO_BUSY_POLL = 46


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def read(tmp_path, port, make_target, cleanup):
    def read(page, replacements=()):
        path = make_target(start=False).socket
        reader = cleanup.enter_context(Reader(page, tmp_path, {"4420": port} | dict(replacements)))
        reader.alias("nvmf_tgt", NVMF_TGT, "-r", path)
        reader.alias("heddlectl", HEDDLECTL, "-s", path)
        reader.socket = path
        return reader

    return read


@pytest.fixture
def disk(tmp_path):
    path = tmp_path / "disk.img"
    path.write_bytes(bytes(MiB))
    return path


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("installed"))


def use_installed(reader, installed):
    shutil.copytree(ROOT / "doc/examples", reader.directory / "doc/examples")
    reader.export(
        PKG_CONFIG_PATH=installed.find("heddle.pc").parent,
        PKG_CONFIG_SYSROOT_DIR=installed.root,
        LD_LIBRARY_PATH=installed.find("libheddle.so").parent,
    )
    reader.alias("cc", "cc", *["-fsanitize=address,undefined"] * SANITIZED, *["--coverage"] * COUNTS_LINES)


def serve(reader, disk, port):
    """What most pages take for granted. Returns the transport string."""
    reader.type("nvmf_tgt &")
    reader.type(f"heddlectl export {disk.name} --nqn {NQN} --listen 127.0.0.1:{port}")
    return f"trtype:TCP traddr:127.0.0.1 trsvcid:{port} subnqn:{NQN}"


def ask(reader, command):
    return json.loads(reader.type(f"heddlectl {command}"))


def verify(reader, port):
    """On every disk that the target offers to all."""
    address = f"trtype:TCP traddr:127.0.0.1 trsvcid:{port}"
    load = f"heddle-perf -q 4 -o 4k -w randwrite -d 20 --verify --json -r '{address}'"
    assert json.loads(reader.type(load))["verified_bytes"] > 0


def count(reader, what):
    return sum(bdev[f"num_{what}_ops"] for bdev in ask(reader, "bdev_get_iostat")["bdevs"])


def test_export(read, port):
    own = f"--listen :{port} --no-discovery"
    reader = read(
        "export.md",
        {
            "--size 1G": f"--size 1G {own}",
            "10G": f"10G {own}",
            "--listen 192.0.2.1": f"--listen 192.0.2.2:{port}",
        },
    )
    assert "-n nqn.2014-08.org.nvmexpress:uuid:" in reader.follow("export disk.img")
    verify(reader, port)
    assert re.search(r"1 GiB .*/disk.img", reader.follow("status"))
    assert reader.follow("--allow-host").endswith(" -q nqn.2014-08.com.example:host1\n")
    assert " --dhchap-ctrl-secret DHHC-1:" in reader.follow("--dhchap-two-way")
    assert "bytes_written" in reader.follow("bdev_get_iostat")
    assert reader.follow("+512M") == "disk.img: 2 GiB -> 2.5 GiB\n"
    reader.follow()
    assert ask(reader, "bdev_get_bdevs") == []


def test_configuration(read, port, disk):
    reader = read("configuration.md")
    reader.type("nvmf_tgt &")
    reader.follow("<<EOF")
    verify(reader, port)

    reader.stop_targets()
    reader.save("tgt.json", "json")
    assert reader.follow("--check") == "tgt.json is valid\n"
    reader.follow()
    verify(reader, port)


def test_apply(read, port, tmp_path):
    reader = read("apply.md", {"export disk.img": f"export disk.img --listen :{port} --no-discovery"})
    reader.follow("save_config")
    foretold = reader.follow("diff")
    assert ": readonly default -> true" in foretold
    assert foretold == reader.follow("apply") + "the target differs\n"
    assert reader.follow("--prune") == ""
    assert not ask(reader, "bdev_get_bdevs")[0]["supported_io_types"]["write"]


def test_migration(read, port, disk, tmp_path):
    """A Heddle that serves what SPDK has saved stands in for SPDK."""
    reader = read("migration.md")
    for name, copy in (("spdk-saved.json", "old.json"), ("nvmet.json", "nvmet.json")):
        (tmp_path / copy).write_text(reader.adapt((ROOT / "test/data" / name).read_text()))
    reader.alias("rpc.py", spdk_rpc(), "-s", reader.socket)
    reader.type("nvmf_tgt -c old.json &")
    in_ram = ("Malloc0", "Delay0", "EE_Malloc1p1")
    before = without_identifiers(ask(reader, "nvmf_get_subsystems"), *in_ram)
    assert reader.follow("--check") == "spdk.json is valid\n"
    reader.follow("spdk_kill_instance")
    reader.type("wait $!")
    assert NQN in reader.follow("status")
    reader.stop_targets()
    reader.type("nvmf_tgt --state-dir state &")
    assert without_identifiers(ask(reader, "nvmf_get_subsystems"), *in_ram) == before

    reader.stop_targets()
    shutil.rmtree(tmp_path / "state")
    assert "nvmf_subsystem_add_listener" in reader.follow("--dry-run")
    assert str(disk) in reader.follow()
    verify(reader, port)


def test_install(read, installed, disk, port, tmp_path):
    reader = read("install.md")
    use_installed(reader, installed)
    shutil.copy(ROOT / "doc/examples/write_read.c", tmp_path / "app.c")
    trid = serve(reader, disk, port)
    reader.follow("PATH=")
    found = reader.type("type -P nvmf_tgt heddlectl heddle-perf heddle-setup").split()
    assert [path.startswith(f"{tmp_path}/build/") for path in found] == [True] * 4
    for command, is_shared in (("libheddle.so.0", True), ("libheddle.a", False)):
        reader.follow(command)
        assert ("libheddle.so.0" in reader.type("readelf -d a.out")) == is_shared
        assert "Hello, NVMe" in reader.type(f"./a.out '{trid}'")


def test_library(read, installed, disk, port):
    reader = read("library.md")
    use_installed(reader, installed)
    serve(reader, disk, port)
    assert reader.follow() == "Read back: Hello, NVMe\n"
    assert disk.read_bytes().startswith(b"Hello, NVMe")


def test_modules(read, installed):
    reader = read("modules.md")
    use_installed(reader, installed)
    reader.follow()
    calls = {call["method"]: call["params"] for call in ask(reader, "framework_get_config bdev")}
    assert calls["bdev_guard_create"]["protect"] is True


def test_security(read, disk):
    reader = read("security.md")
    reader.type("nvmf_tgt &")
    reader.follow("--dhchap-key host1.key")
    (host,) = ask(reader, 'nvmf_get_subsystems "$NQN"')[0]["hosts"]
    assert (host["dhchap_key"], host["dhchap_ctrlr_key"]) == ("host1", "target1")
    assert (reads := count(reader, "read")) > 0
    reader.follow("--psk-path")
    assert count(reader, "read") > reads
    command = next(command for command in reader.page.commands if "--psk-path" in command)
    assert "TLS" in reader.type("! " + reader.adapt(command).replace("--psk-path host1.psk", "2>&1"))
    reader.skip()  # The commands for Linux run in the guest.


def test_isolation(read, disk):
    reader = read("isolation.md")
    reader.type("nvmf_tgt &")
    reader.type("heddlectl bdev_aio_create disk.img Disk0")
    reader.follow()
    limits = ask(reader, "bdev_get_bdevs")[0]["assigned_rate_limits"]
    assert (limits["rw_ios_per_sec"], limits["w_mbytes_per_sec"]) == (250, 100)
    limits = ask(reader, "heddle_qos_get_limits")
    assert (limits["bdevs"][0]["group"], limits["hosts"][0]["rw_mbytes_per_sec"]) == ("tenant1", 500)


@pytest.mark.skipif(not ceph.MODULE.exists(), reason="the Ceph module is not built")
def test_the_examples_of_each_kind_of_bdev(make_target, tmp_path):
    """Those that need an SSD or a cluster go as far as they can without."""
    target = make_target("--module", ceph.MODULE)
    examples = dict(re.findall(r"(?m)^\| `(\w+)` \|.*\| `(bdev_.*)` \|$", PAGES["bdevs.md"].text))
    assert '"traddr": "0000:17:00.0"' in target.ctl("--dry-run", *examples.pop("nvme").split()).stdout
    assert "ceph" in target.ctl(*examples.pop("rbd").split(), status=1).stderr
    for kind, example in examples.items():
        (tmp_path / kind).write_bytes(bytes(MiB))
        target.ctl(*(tmp_path / kind if word.startswith("/") else word for word in shlex.split(example)))
    names = {bdev["name"] for bdev in target.rpc("bdev_get_bdevs")}
    assert {"Null0", "Ram0", "Disk0", "Disk1", "Disk0p3", "Slow0", "EE_Slow0"} <= names


def test_arrays(read, disk, port, tmp_path):
    reader = read("arrays.md", {"export disk.img": f"export disk.img --listen 127.0.0.1:{port}"})
    reader.type(f"nvmf_tgt --state-dir {tmp_path}/state &")

    def wait_until_whole():
        wait_until(lambda: not ask(reader, "bdev_raid_get_bdevs")[0]["degraded"], "the rebuild")

    assert re.search(r"Mirror +raid1", reader.follow("heddlectl status"))
    wait_until_whole()
    reader.follow("bdev_raid_add_base_bdev")
    wait_until_whole()
    assert '"scrub"' in reader.follow("bdev_raid_get_bdevs")
    assert "Moved to bdev moved.img" in reader.follow("heddlectl move")
    verify(reader, port)


def test_protocol(read):
    reader = read("protocol.md")
    reader.type("nvmf_tgt &")
    reader.type("heddlectl nvmf_create_transport -t tcp")
    reader.follow()
    listeners = ask(reader, f"nvmf_subsystem_get_listeners {NQN}")
    states = {each["address"]["traddr"]: each["ana_states"][0]["ana_state"] for each in listeners}
    assert states == {"127.0.0.1": "optimized", "127.0.0.2": "non_optimized"}


def test_observability(read, disk, port, tmp_path):
    reader = read("observability.md")
    serve(reader, disk, port)
    reader.replacements["4711"] = "$!"
    reader.follow("trace_enable")
    verify(reader, port)
    assert re.search(r"backend +[1-9]", reader.follow("--summary"))
    assert " write " in reader.follow("# every event")
    assert "SLOWEST" in reader.follow("--pid")
    reader.follow()
    assert len(json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]) > 20


def test_perf(read, disk, port):
    reader = read("perf.md", {"-c 0x2": f"-c [{core_list(1)[0]}]"})
    serve(reader, disk, port)
    assert re.search(r"Total +: +[1-9]", reader.follow("randread"))
    reader.follow()
    assert bytes(512) not in disk.read_bytes()


def test_fio(read, disk, port, tmp_path):
    reader = read("fio.md", {"runtime=10": "runtime=200ms"})
    reader.alias(
        "fio", "env", *(f"{name}={value}" for name, value in Fio(tmp_path).environment.items()), "fio"
    )
    serve(reader, disk, port)
    reader.save("job.fio", "ini")
    assert "err= 0" in reader.follow()
    assert count(reader, "read") > 0
    for option, language, index in (("spdk_json_conf", "json", 0), ("spdk_conf", "ini", 1)):
        reader.save("controllers", language, index)
        job = f"--ioengine=build/app/fio/libheddle-fio.so --{option}=controllers --filename=Nvme0n1"
        assert "io=1024KiB" in reader.type(f"fio --name=job --thread {job}")


def may_busy_poll():
    """On older kernels that takes CAP_NET_ADMIN."""
    with socket.socket() as probe, contextlib.suppress(PermissionError):
        probe.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, 50)
        return True
    return False


def test_tuning(read):
    reader = read("tuning.md", {"[2-5]": f"[{core_list(1)[0]}]"})
    if not may_busy_poll():
        reader.replacements["--busy-poll-usecs 50"] = ""
    reader.follow()
    (transport,) = ask(reader, "nvmf_get_stats")["poll_groups"][0]["transports"]
    assert {"zerocopy", "placement"} <= set(transport)
    assert ("busy_poll" in transport) == may_busy_poll()


@pytest.mark.skipif(bool(ceph.missing()), reason=str(ceph.missing()))
def test_scale_out(cleanup, read, port, tmp_path, tmp_path_factory):
    cluster = cleanup.enter_context(ceph.Cluster(tmp_path_factory.mktemp("ceph")))
    (tmp_path / "rbd.so").symlink_to(ceph.MODULE)
    reader = read("scale-out.md", {"/etc/ceph": cluster.directory, "/var/lib/heddle": "state"})
    # The cluster comes with a user of the page's name.
    reader.replacements |= {"client.gateway": "client.manual", "--user gateway": "--user manual"}
    reader.export(**cluster.environment)
    reader.alias("ceph", "/usr/bin/python3", ceph.PROGRAMS / "ceph", "-c", cluster.config)
    reader.alias("rbd", ceph.PROGRAMS / "rbd", "-c", cluster.config)
    reader.follow("add_listener")
    verify(reader, port)
    watcher = re.search(r"watcher=(\S+)", reader.follow("rbd status"))[1]
    reader.replacements["192.0.2.1:0/3021950134"] = watcher
    reader.follow()
    assert watcher in cluster.run("ceph", "osd", "blocklist", "ls")


def test_contributing(read, tmp_path):
    (tmp_path / "doc").mkdir()
    read("CONTRIBUTING.md").follow()
    assert (tmp_path / "doc/rpc.md").read_text() == (ROOT / "doc/rpc.md").read_text()


def test_pools(read, port, tmp_path):
    reader = read(
        "pools.md",
        {"heddlectl export tank/vm1": f"heddlectl export tank/vm1 --no-discovery --listen 127.0.0.1:{port}"},
    )
    assert reader.follow("heddlectl export").startswith("nvme connect ")
    verify(reader, port)
    volumes, pools = reader.page.blocks("text")

    def shape(table):
        return [re.split(r"  +", line)[:2] for line in table.splitlines()]

    assert shape(reader.follow("volume list")) == shape(volumes)
    reader.follow("@monday vm1.img")
    assert "Only the changes" in reader.follow("@tuesday vm1.img")
    assert " data\n" in reader.follow("volume changes")
    assert shape(reader.follow("pool list")) == shape(pools)
    assert "tank" in reader.follow("pool attach")
    reader.follow()
    assert ask(reader, "bdev_get_bdevs") == []


def test_orchestrators(read, port, tmp_path):
    reader = read("orchestrators.md", {":8000": f":{port}"})
    reader.follow()
    user, password = (tmp_path / "http.auth").read_text().strip().split(":")
    (tmp_path / "client").mkdir()
    web = HttpRpc(tmp_path / "client", password=password)
    web.port, web.certificate = port, tmp_path / "http.crt"
    assert user == USER and [pool["name"] for pool in web("bdev_lvol_get_lvstores")] == ["tank"]
