"""One build that is at once clang's, a subproject, and without every feature that can be left out."""

import json
import shutil
from dataclasses import replace

import pytest

from support import BUILD, ROOT, RpcError, run
from support.promises import abi

pytestmark = [pytest.mark.once, pytest.mark.xdist_group("bare build"), pytest.mark.timeout(900)]

FEATURES = ["rdma", "pcie", "uring", "mdns", "rbd", "fio"]
CLANG = {"CC": "ccache clang" if shutil.which("ccache") else "clang"}
ADDRESSES = {
    "rdma": {"trtype": "RDMA", "traddr": "127.0.0.1", "trsvcid": "4420", "subnqn": "nqn.2016-06.io.spdk:a"},
    "pcie": {"trtype": "PCIe", "traddr": "ffff:ff:1f.7"},
}


def build_with_clang(source, build, *options):
    run("meson", "setup", "--buildtype=debug", "--werror", *options, build, source, env=CLANG)
    assert "warning:" not in run("ninja", "-C", build, timeout=800).stdout


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    source = tmp_path_factory.mktemp("application")
    shutil.copy(ROOT / "test/data/application/meson.build", source)
    shutil.copy(ROOT / "doc/examples/write_read.c", source)
    (source / "subprojects").mkdir()
    (source / "subprojects/heddle").symlink_to(ROOT)
    build_with_clang(source, source / "build", *(f"-Dheddle:{name}=disabled" for name in FEATURES))
    return source / "build"


@pytest.fixture
def programs(application):
    return application / "subprojects/heddle/app"


@pytest.fixture
def bare(make_target, programs):
    return make_target(program=programs / "nvmf_tgt/nvmf_tgt")


def advice(feature):
    return f"build it with -D{feature}=enabled"


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_an_application_of_the_parent_project_does_io(application, bare, linking):
    assert run(application / linking, bare.export("aio").trid).stdout == "Read back: Hello, NVMe\n"
    assert ("libheddle" in run("readelf", "--dynamic", application / linking).stdout) == (linking == "shared")


def test_the_abi_is_that_of_a_whole_build(programs):
    replace(abi.LIBRARY, binary=programs.parent / "lib/host/libheddle.so").compare().check()
    replace(abi.DAEMON, binary=programs / "nvmf_tgt/nvmf_tgt").compare().check()


def test_nothing_that_is_left_out_is_built_or_needed(application, programs):
    assert not (programs.parent / "test").exists()
    targets = json.loads(run("meson", "introspect", "--targets", application).stdout)
    assert not {"rbd", "heddle-fio", "rdma", "vfio"} & {target["name"] for target in targets}
    library = programs.parent / "lib/host/libheddle.so"
    dynamic = run("readelf", "--dynamic", programs / "nvmf_tgt/nvmf_tgt", library).stdout
    assert "libssl" in dynamic
    assert [name for name in ("ibverbs", "rdmacm", "liburing", "avahi", "librbd") if name in dynamic] == []
    assert b"librte_eal" not in library.read_bytes()


@pytest.mark.parametrize(
    ("feature", "method", "params"),
    [
        ("rdma", "nvmf_create_transport", {"trtype": "RDMA"}),
        ("rdma", "bdev_nvme_attach_controller", {"name": "A", **ADDRESSES["rdma"]}),
        ("pcie", "bdev_nvme_attach_controller", {"name": "A", **ADDRESSES["pcie"]}),
        ("uring", "bdev_uring_create", {"name": "A", "filename": str(ROOT / "absent")}),
        ("mdns", "nvmf_publish_mdns_prr", {}),
        ("rbd", "bdev_rbd_create", {}),
    ],
)
def test_a_call_and_a_checked_file_are_told_what_is_missing(
    bare, programs, tmp_path, feature, method, params
):
    with pytest.raises(RpcError, match=advice(feature)):
        bare.rpc(method, **params)
    config = tmp_path / "config.json"
    entry = {"method": method, "params": params}
    config.write_text(json.dumps({"subsystems": [{"subsystem": "bdev", "config": [entry]}]}))
    assert advice(feature) in run(programs / "nvmf_tgt/nvmf_tgt", "--check", "-c", config, status=1).stderr


@pytest.mark.parametrize("feature", ADDRESSES)
def test_a_transport_string_is_told_what_is_missing(application, programs, feature):
    string = " ".join(f"{key}:{value}" for key, value in ADDRESSES[feature].items())
    assert advice(feature) in run(application / "shared", string, status=1).stderr
    load = ["-q", 1, "-o", 4096, "-w", "read", "-t", 1, "-r", string]
    assert advice(feature) in run(programs / "perf/heddle-perf", *load, status=1).stderr


def test_doctor_names_all_that_is_missing(bare, programs):
    findings = run(programs / "heddlectl/heddlectl", "-s", bare.socket, "doctor", status=None).stdout
    assert [name for name in FEATURES if advice(name) not in findings] == []
    assert "modprobe" not in findings


@pytest.mark.full
def test_clang_builds_every_feature_without_a_warning(tmp_path):
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    (fio_source,) = (option["value"] for option in options if option["name"] == "fio_source")
    build_with_clang(
        ROOT, tmp_path, f"-Dfio_source={fio_source}", *(f"-D{name}=enabled" for name in FEATURES)
    )
    run(tmp_path / "app/nvmf_tgt/nvmf_tgt", "--version")
