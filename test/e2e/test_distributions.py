"""The README's commands on bare machines, the cross build for arm64, and systems without apt."""

import json
import re
import shutil

import pytest

from support import HEDDLE_PERF, ROOT, run
from support.debian import LONG, SUITES, Root
from support.perf import perf_command

DPDK = {12: "22.11.", 13: "24.11."}
UNIT_TESTS = "meson test --no-suite e2e --print-errorlogs -C"


def in_a_root(group):
    def mark(test):
        return pytest.mark.roots(pytest.mark.xdist_group(group)(pytest.mark.timeout(4 * LONG)(test)))

    return mark


def check_quickstart(root, output):
    assert "Installing with apt-get" in output
    assert "The target has stopped" in output
    assert (root.path / "root/heddle/build/app/fio/libheddle-fio.so").exists()
    assert root.version_of("libdpdk").startswith(DPDK[root.release])


def check_unit_tests(output):
    assert re.search(r"^Ok: +[1-9]\d", output, re.MULTILINE)


@in_a_root("debian-13")
def test_debian_13_builds_without_a_warning_and_runs_quickstart(tmp_path):
    with Root(tmp_path, 13) as root:
        root.clone()
        # What the scripts do must follow from what apt offers.
        root("printf 'ID=relative\\nVERSION_ID=1\\n' >/usr/lib/os-release")
        check_quickstart(root, root("cd ~/heddle; scripts/build -Dwerror=true; scripts/quickstart"))
        root.install("libcmocka-dev librbd-dev")
        check_unit_tests(
            root(f"cd ~/heddle; scripts/build; test -e build/app/rbd/rbd.so; {UNIT_TESTS} build")
        )


@pytest.fixture(scope="module")
def arm64(tmp_path_factory):
    """A root with the cross build that doc/install.md describes."""
    with Root(tmp_path_factory.mktemp("arm64"), 13) as root:
        root.clone()
        root("dpkg --add-architecture arm64; apt-get update")
        root.install("gcc-aarch64-linux-gnu meson qemu-user pkgconf:arm64")
        libraries = re.findall(r"(?m)^build (lib\S+|uuid-dev)", (ROOT / "scripts/packages.txt").read_text())
        root.install(" ".join(f"{name}:arm64" for name in [*libraries, "libcmocka-dev"]))
        root("cd ~/heddle; meson setup --cross-file scripts/arm64.ini -Dwerror=true build; ninja -C build")
        yield root


@in_a_root("arm64")
def test_the_unit_tests_pass_on_arm64(arm64):
    output = arm64(f"cd ~/heddle; {UNIT_TESTS} build --timeout-multiplier 4")
    check_unit_tests(output)
    assert set(re.findall(r"(\S+) +SKIP ", output)) <= {"bdev/file", "tcp/zerocopy"}


@in_a_root("arm64")
def test_an_arm64_target_serves_a_verified_load_of_arm64_and_of_this_machine(arm64, make_target):
    qemu = [arm64.path / "usr/bin/qemu-aarch64", "-L", arm64.path]
    programs = arm64.path / "root/heddle/build/app"
    export = make_target(prefix=qemu, program=programs / "nvmf_tgt/nvmf_tgt").export()
    _, *load = perf_command("-q 16 -o 16k -w randrw -M 50 -d 4000 -H -I --verify --json", export)
    for perf in ([*qemu, programs / "perf/heddle-perf"], [HEDDLE_PERF]):
        assert json.loads(run(*perf, *load).stdout)["verified_bytes"] > 0


@pytest.fixture(scope="module", params=SUITES, ids="debian-{}".format)
def clone(request, tmp_path_factory):
    """A bare machine with what is committed, and the output of its scripts/quickstart."""
    with Root(tmp_path_factory.mktemp("clone"), request.param) as root:
        root.clone()
        yield root, root("~/heddle/scripts/quickstart")


@pytest.mark.full
@in_a_root("bare")
def test_quickstart_and_the_tests_run_from_a_clone_on_a_bare_machine(clone):
    root, output = clone
    check_quickstart(root, output)
    summary = root("HEDDLE_NO_SKIPS=1 ~/heddle/scripts/test --werror", timeout=3 * LONG).splitlines()[-1]
    assert re.fullmatch(r"\d+ passed, 0 failed, 0 skipped", summary)


@pytest.mark.full
@in_a_root("bare")
def test_the_service_runs_from_a_source_install(clone):
    root, _ = clone
    root.install("systemd")
    root("cd ~/heddle; meson install -C build; ldconfig")
    with root.booted() as machine:
        machine("systemd-sysusers; systemctl enable --now heddle")
        assert "/usr/local/bin/nvmf_tgt" in machine("systemctl show -p ExecStart heddle").stdout
        assert machine("stat -c %U /proc/$(systemctl show --value -p MainPID heddle)").stdout == "heddle\n"
        assert "Nothing is exported" in machine("/usr/local/bin/heddlectl status").stdout


def build_without_apt(folder, **programs):
    """Runs scripts/build with only these shell scripts and the basic tools on its path."""
    for name in ("dirname", "realpath"):
        (folder / name).symlink_to(shutil.which(name))
    for name, script in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    return run(ROOT / "scripts/build", env={"PATH": str(folder), "HEDDLE_NO_INSTALL": ""}, status=1).stderr


def test_with_dnf_the_missing_packages_are_named(tmp_path):
    advice = build_without_apt(tmp_path, dnf="exit 99", rpm='case "$*" in *dpdk* | *isa-l*) exit 1; esac')
    assert "  sudo dnf install dpdk-devel isa-l-devel\n" in advice


def test_without_apt_and_dnf_debians_packages_are_named(tmp_path):
    advice = build_without_apt(tmp_path)
    assert " libdpdk-dev " in advice
    assert "HEDDLE_NO_INSTALL=1" in advice
