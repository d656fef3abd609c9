"""`meson install`: its files, the two libraries, the manual pages, and what a service manager is told."""

import re
import socket
import uuid

import pytest

from support import HEDDLE_PERF, HEDDLECTL, NVMF_TGT, ROOT, Process, run
from support.installed import Installed
from support.manual import Page
from support.process import DEADLINE

pytestmark = pytest.mark.xdist_group("install")

FILES = """
    bin/nvmf_tgt bin/heddlectl bin/heddle-perf bin/heddle-setup include/heddle/heddle.h
    include/heddle/module.h libheddle.so libheddle.so.0 libheddle.a pkgconfig/heddle.pc libheddle-fio.so
    heddle/rbd.so lib/systemd/system/heddle.service lib/sysusers.d/heddle.conf
    bash-completion/completions/heddlectl man8/nvmf_tgt.8 man1/heddlectl.1 man1/heddle-perf.1
    man8/heddle-setup.8 man3/libheddle.3 man3/heddle-module.3 man3/heddle_connect.3 doc/heddle/install.md
    doc/heddle/examples/write_read.c
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("installed"))


def functions_of(header):
    return set(
        re.findall(r"HEDDLE_API [^;(]*\b(heddle_\w+)\(", (ROOT / "include/heddle" / header).read_text())
    )


def render(page):
    shown = run("man", "--warnings=w", "-l", page, env={"MANWIDTH": "80", "LC_ALL": "C.UTF-8"})
    assert shown.stderr == ""
    return " ".join(shown.stdout.split())


def test_everything_is_installed_and_nothing_of_the_tests(installed):
    assert [name for name in FILES.split() if not installed.find(name).is_file()] == []
    programs = {path.name for path in installed.find("bin").iterdir()}
    assert programs == {"nvmf_tgt", "heddlectl", "heddle-perf", "heddle-setup"}
    assert "usage: heddle-setup" in run(installed.find("heddle-setup"), "--help").stdout


def test_the_installed_manual_has_an_index_and_no_broken_link(installed):
    folder = installed.find("doc/heddle/index.md").parent
    links = {path.name: Page(path).links for path in folder.glob("*.md")}
    assert set(links["index.md"]) == set(links) - {"index.md"}
    files = {link.partition("#")[0] for each in links.values() for link in each if "://" not in link}
    assert [name for name in files if not (folder / name).exists()] == []


def test_the_shared_library_has_its_soname_and_binds_at_once(installed):
    dynamic = run("readelf", "--dynamic", installed.find("libheddle.so")).stdout
    assert "soname: [libheddle.so.0]" in dynamic
    assert "BIND_NOW" in dynamic


def test_the_archive_shows_only_the_public_names(installed):
    listing = run("nm", "--extern-only", "--defined-only", "-j", installed.find("libheddle.a")).stdout
    assert set(listing.split()) - {"heddle.o:"} == functions_of("heddle.h")


@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_an_example_links_through_pkg_config(installed, target, static):
    program = installed.example("write_read", static=static)
    dynamic = run("readelf", "--dynamic", program).stdout
    assert ("libheddle.so.0" in dynamic) != static
    assert "BIND_NOW" in dynamic or not static
    assert run(program, target.export().trid).stdout == "Read back: Hello, NVMe\n"


@pytest.mark.parametrize(
    ("page", "command"),
    [
        ("nvmf_tgt.8", [NVMF_TGT]),
        ("heddlectl.1", [HEDDLECTL]),
        ("heddlectl.1", [HEDDLECTL, "export"]),
        ("heddlectl.1", [HEDDLECTL, "nvmf_subsystem_add_listener"]),
        ("heddle-perf.1", [HEDDLE_PERF]),
        ("heddle-setup.8", [ROOT / "scripts/setup", "bind"]),
    ],
)
def test_the_page_of_a_program_has_every_flag(installed, page, command):
    flags = set(re.findall(r"--[a-z][\w-]+", run(*command, "--help").stdout))
    assert flags
    assert flags <= set(re.findall(r"--[a-z][\w-]+", render(installed.find(page))))


@pytest.mark.parametrize(("page", "header"), [("libheddle.3", "heddle.h"), ("heddle-module.3", "module.h")])
def test_the_page_of_a_header_has_every_function(installed, page, header):
    assert functions_of(header)
    assert functions_of(header) <= set(re.findall(r"(heddle_\w+)\(", render(installed.find(page))))


def test_the_packages_have_the_version_of_the_programs():
    version = run("dpkg-parsechangelog", "-l", ROOT / "debian/changelog", "-S", "Version").stdout
    assert run(NVMF_TGT, "--version").stdout == f"nvmf_tgt (Heddle) {version}"


def test_the_packages_take_every_installed_file(installed):
    """Otherwise scripts/package fails, which only the long tests run."""
    prefix = installed.find("bin").parent
    libraries = installed.find("libheddle.a").parent.relative_to(prefix)
    taken = set()
    for listing in [*ROOT.glob("debian/*.install"), ROOT / "debian/not-installed"]:
        for pattern in re.findall(r"^usr/(\S+)", listing.read_text(), re.MULTILINE):
            matches = set(prefix.glob(pattern.replace("lib/*", str(libraries))))
            assert matches, f"nothing is installed as {pattern}, which {listing.name} names"
            taken |= matches
    files = (path for path in prefix.rglob("*") if not path.is_dir())
    assert [path.name for path in files if taken.isdisjoint([path, *path.parents])] == []


def test_a_module_that_is_missing_is_sought_where_modules_are_installed(installed, tmp_path):
    folder = installed.find("rbd.so").parent.relative_to(installed.root)
    assert f" nor in /{folder};" in run(NVMF_TGT, "--module", "absent.so", cwd=tmp_path, status=1).stderr


def test_a_method_of_the_ceph_module_says_how_to_load_it(target):
    assert "--module rbd.so" in target.ctl("bdev_rbd_create", "pool", "image", "512", status=2).stderr


@pytest.fixture(params=["path", "abstract"])
def manager(request, tmp_path_factory):
    """A service manager's socket, and the environment that names it."""
    name = f"@{uuid.uuid4()}" if request.param == "abstract" else str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(re.sub("^@", "\0", name))
        listener.settimeout(DEADLINE)
        yield listener, {"NOTIFY_SOCKET": name}


def test_the_manager_hears_of_readiness_once_the_ports_are_open(make_target, manager):
    listener, environment = manager
    target = make_target(env=environment)
    assert listener.recv(64) == b"READY=1"
    export = target.export()
    target.stop()
    assert listener.recv(64) == b"STOPPING=1"
    with Process(NVMF_TGT, "--no-rpc-server", "-c", target.write_config(), env=environment):
        assert listener.recv(64) == b"READY=1"
        socket.create_connection((export.address, export.port)).close()


def test_a_start_that_fails_is_never_ready(make_target, manager):
    listener, environment = manager
    holder = make_target()
    holder.export()
    second = run(NVMF_TGT, "--no-rpc-server", "-c", holder.write_config(), env=environment, status=1)
    assert "in use" in second.stderr
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        listener.recv(64)


def test_a_target_that_waits_for_rpc_is_ready_for_it(make_target, manager):
    listener, environment = manager
    make_target("--wait-for-rpc", env=environment)
    assert listener.recv(64) == b"READY=1"
