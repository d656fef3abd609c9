"""The packages of each Debian release, built in one clean root and installed under systemd in another."""

import contextlib
import json
import re
import shutil

import pytest

from support import run, wait_until
from support.debian import LONG, SUITES, Root

pytestmark = [
    pytest.mark.full,
    pytest.mark.roots,
    pytest.mark.xdist_group("packages"),
    pytest.mark.timeout(2 * LONG),
]

FIRST_RELEASE = "78e2fd6"  # The commit of 0.1.0.


@pytest.fixture(scope="module", params=SUITES, ids="debian-{}".format)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def build_packages(release, tmp_path_factory):
    """Gives the folder with a commit's packages. scripts/package fails on any error of lintian's."""
    folder = tmp_path_factory.mktemp("packages")
    with Root(folder, release) as root:
        root.clone()

        def build(commit):
            root(f"cd; git -C heddle worktree add --detach ~/{commit}.tree {commit}")
            root(f"~/{commit}.tree/scripts/package /packages")
            return (root.path / "packages").rename(folder / commit)

        yield build


@pytest.fixture(scope="module")
def packages(build_packages):
    return build_packages("HEAD")


@contextlib.contextmanager
def installed(directory, release, **folders):
    """A machine that has each folder of packages under its name, and has installed the first."""
    with Root(directory, release) as root:
        for name, folder in folders.items():
            shutil.copytree(folder, root.path / name, ignore=shutil.ignore_patterns("*dbgsym*"))
        root.install(f"systemd gcc libc6-dev pkgconf /{next(iter(folders))}/*.deb")
        if len(folders) > 1:
            root.install("--download-only /packages/*.deb")  # What they need, since it boots with no network.
        with root.booted() as inside:
            yield inside


@pytest.fixture(scope="module")
def machine(release, packages, tmp_path_factory):
    with installed(tmp_path_factory.mktemp("machine"), release, packages=packages) as inside:
        yield inside


def export_file(machine, flags=""):
    """Returns the transport string of /srv/heddle/disk.img."""
    machine("install -d -o heddle /srv/heddle; systemctl restart heddle")
    nqn = machine(f"heddlectl export /srv/heddle/disk.img {flags}").stdout.split()[-1]
    return f"trtype:TCP traddr:127.0.0.1 trsvcid:4420 subnqn:{nqn}"


@pytest.fixture
def disk(machine):
    yield export_file(machine, "--size 16M")
    machine("heddlectl unexport /srv/heddle/disk.img; rm /srv/heddle/disk.img")


def show(machine, name):
    return machine(f"systemctl show --value -p {name} heddle").stdout.strip()


def override(machine, setting):
    folder = "/etc/systemd/system/heddle.service.d"
    machine(f"mkdir -p {folder}; cat >{folder}/override.conf", input=f"[Service]\n{setting}\n")
    machine("systemctl daemon-reload; systemctl restart heddle")


def test_only_the_ceph_package_needs_ceph_and_none_needs_dpdk(packages):
    needs = {
        path.name.split("_")[0]: run("dpkg-deb", "-f", path, "Depends").stdout
        for path in packages.glob("*.deb")
    }
    assert [name for name in needs if "librbd" in needs[name]] == ["heddle-rbd"]
    assert [name for name in needs if "librte" in needs[name]] == []


def test_the_service_starts_as_its_own_user_and_exports_nothing(machine):
    assert show(machine, "ActiveState") == "active"
    assert machine(f"stat -c %U /proc/{show(machine, 'MainPID')}").stdout == "heddle\n"
    assert json.loads(machine("heddlectl nvmf_get_transports").stdout) == []
    assert machine("tail -qn +2 /proc/net/tcp /proc/net/tcp6").stdout == ""
    refusal = machine("runuser -u nobody heddlectl status", status=1).stderr
    assert "/run/heddle/rpc.sock: Permission denied" in refusal


def test_the_log_is_in_the_journal(machine):
    wait_until(lambda: "ready" in machine("journalctl -u heddle", status=None).stdout, "the target's log")


def test_systemd_finds_the_unit_sound_and_confined(machine):
    verdict = machine("systemd-analyze verify --man=no heddle.service")
    assert verdict.stdout + verdict.stderr == ""
    print(machine("systemd-analyze security --offline=true --threshold=25 heddle.service").stdout)


def fio_verify(machine, disk, flags=""):
    name = re.sub(r"(\w+):(\S+)", r"\1=\2", disk).replace(":", "\\:")
    job = f"--name=job --ioengine=libheddle-fio.so --rw=randwrite --iodepth=8 --verify=crc32c {flags}"
    report = machine(f"cd /tmp; fio --output-format=json {job} --filename='{name}'").stdout
    (result,) = json.loads(report)["jobs"]
    return result


def test_fio_and_heddle_perf_verify_an_exported_file(machine, disk):
    result = fio_verify(machine, disk)
    assert (result["error"], result["write"]["io_kbytes"], result["read"]["io_kbytes"]) == (0, 16384, 16384)
    machine(f"heddle-perf -q 4 -o 4096 -w randrw -M 50 -t 1 --verify -r '{disk}'")


@pytest.mark.parametrize(
    "flags",
    ["--libs heddle", "--static --libs heddle | sed s/-lheddle/-l:libheddle.a/"],
    ids=["shared", "static"],
)
def test_an_example_builds_and_writes_to_an_exported_file(machine, disk, flags):
    machine(f"cc -o /tmp/example /usr/share/doc/heddle/examples/write_read.c $(pkg-config {flags})")
    assert machine(f"/tmp/example '{disk}'").stdout == "Read back: Hello, NVMe\n"
    assert machine("head -c 11 /srv/heddle/disk.img").stdout == "Hello, NVMe"


def test_after_a_crash_the_service_comes_back_with_its_export(machine, disk):
    before = show(machine, "MainPID")
    machine(f"kill -KILL {before}")
    wait_until(
        lambda: show(machine, "MainPID") not in (before, "0") and show(machine, "ActiveState") == "active"
    )
    machine(f"heddle-perf -q 1 -o 4096 -w read -t 1 -r '{disk}'")


@pytest.mark.parametrize("command", ["dpkg -i /packages/heddle_*.deb", "systemctl reload heddle"])
def test_installing_over_a_running_service_or_reloading_it_upgrades_it_in_place(machine, disk, command):
    machine("heddlectl bdev_malloc_create -b Ram 1 512")
    before = show(machine, "MainPID"), machine("heddlectl bdev_get_bdevs -b Ram").stdout
    machine(command)
    assert show(machine, "MainPID") not in (before[0], "0")
    assert machine("heddlectl bdev_get_bdevs -b Ram").stdout == before[1]  # A restart would renew its UUID.
    machine("heddlectl bdev_malloc_delete Ram")
    machine(f"heddle-perf -q 1 -o 4096 -w read -t 1 -r '{disk}'")


def test_a_file_elsewhere_needs_its_owner_and_its_folder_granted(machine):
    machine(
        "mkdir /data; truncate -s 1M /data/disk.img; chown heddle /data/disk.img; systemctl restart heddle"
    )
    assert "ReadWritePaths=" in machine("heddlectl export /data/disk.img", status=1).stderr
    override(machine, "ReadWritePaths=/data")
    assert (
        "grant it" in machine("chown root /data/disk.img; heddlectl export /data/disk.img", status=1).stderr
    )
    machine("chown heddle /data/disk.img; heddlectl export /data/disk.img; heddlectl unexport /data/disk.img")


def test_the_confined_service_loads_the_ceph_module_and_uses_io_uring_and_the_trace(machine, disk):
    override(machine, 'Environment="HEDDLE_FLAGS=--module rbd.so -e all"')
    assert "bdev_rbd_create" in json.loads(machine("heddlectl rpc_get_methods").stdout)
    machine("cd /srv/heddle; truncate -s 1M ring.img; chown heddle ring.img")
    machine("heddlectl bdev_uring_create /srv/heddle/ring.img Ring; heddlectl bdev_uring_delete Ring")
    machine(f"heddle-perf -q 1 -o 4096 -w read -t 1 -d 10 -r '{disk}'")
    assert "nvmf_tcp" in machine("heddlectl trace").stdout


def test_a_target_that_was_started_from_a_shell_comes_before_the_service(machine):
    script = "nvmf_tgt & heddlectl -r 50 framework_get_reactors; kill $!; wait $!"
    assert json.loads(machine(script).stdout)["pid"] != int(show(machine, "MainPID"))
    assert json.loads(machine("heddlectl framework_get_reactors").stdout)["pid"] == int(
        show(machine, "MainPID")
    )


def test_a_purge_leaves_the_state_and_the_user_for_the_next_install(machine, disk):
    machine("dpkg --purge heddle heddle-fio heddle-rbd libheddle-dev libheddle0")
    machine("test ! -e /usr/bin/nvmf_tgt; test -s /var/lib/heddle/journal; id heddle")
    machine("dpkg -i /packages/*.deb")
    machine(f"heddle-perf -q 1 -o 4096 -w read -t 1 -r '{disk}'")


def exports(machine):
    """What hosts know each subsystem and its namespaces by."""
    identifiers = ("nsid", "uuid", "nguid", "eui64")
    return {
        subsystem["nqn"]: (
            subsystem["serial_number"],
            [(way["traddr"], way["trsvcid"]) for way in subsystem["listen_addresses"]],
            [[namespace.get(key) for key in identifiers] for namespace in subsystem["namespaces"]],
        )
        for subsystem in json.loads(machine("heddlectl nvmf_get_subsystems").stdout)
        if subsystem.get("namespaces")
    }


@pytest.mark.parametrize("release", [12], indirect=True, ids="debian-{}".format)  # 0.1.0 has no other.
def test_installing_over_the_first_release_keeps_exports_identifiers_and_data(
    release, build_packages, packages, tmp_path
):
    with installed(tmp_path, release, older=build_packages(FIRST_RELEASE), packages=packages) as machine:
        machine("mkdir -p /srv/heddle; cd /srv/heddle; truncate -s 16M disk.img; chown heddle disk.img")
        disk = export_file(machine)
        assert fio_verify(machine, disk)["write"]["io_kbytes"] == 16384
        before, process = exports(machine), show(machine, "MainPID")
        said = machine("apt-get install -y --no-install-recommends /packages/*.deb 2>&1").stdout
        assert "the old target still runs" in said and show(machine, "MainPID") == process
        version = machine("dpkg-query -W -f '${Version}' heddle").stdout
        for command in ("restart", "reload"):
            machine(f"systemctl {command} heddle")
            assert f"Heddle {version} " in machine("heddlectl spdk_get_version").stdout
            assert before and exports(machine) == before
            result = fio_verify(machine, disk, "--verify_only")
            assert (result["error"], result["read"]["io_kbytes"]) == (0, 16384)
