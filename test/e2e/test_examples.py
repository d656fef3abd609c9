"""An installed copy, as applications use it: pkg-config, the headers and the examples of doc/examples."""

import os

import pytest

from support import ROOT, MiB, run
from support.fio import Fio, filename
from support.installed import Installed

pytestmark = pytest.mark.xdist_group("installed")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    return Installed(tmp_path_factory.mktemp("installed"))


@pytest.mark.parametrize("header", ["heddle.h", "module.h"])
@pytest.mark.parametrize(("compiler", "standard", "suffix"), [("cc", "c11", "c"), ("c++", "c++11", "cc")])
def test_a_header_stands_alone_and_links(installed, tmp_path, header, compiler, standard, suffix):
    source = tmp_path / f"version.{suffix}"
    source.write_text(f"#include <heddle/{header}>\nint main(void) {{ return heddle_version()[0] == 0; }}\n")
    run(installed.build(source, compiler, standard))


def test_a_block_is_written_and_read_in_under_50_lines(installed, target):
    assert len((ROOT / "doc/examples/write_read.c").read_text().splitlines()) < 50
    export = target.export("aio")
    program = installed.example("write_read")
    assert run(program, export.trid).stdout == "Read back: Hello, NVMe\n"
    assert export.path.read_bytes().startswith(b"Hello, NVMe\0")
    assert f"{export.nqn}x" in run(program, f"{export.trid}x", status=1).stderr


def test_an_epoll_loop_serves_several_queues(installed, target):
    exports = [target.export() for _ in range(3)]
    output = run(installed.example("event_loop"), *(export.trid for export in exports)).stdout
    assert output.splitlines() == [f"Disk {index}: read {MiB} bytes" for index in range(3)]


def test_each_thread_has_its_queue(installed, target):
    export = target.export("aio", size=4 * MiB)
    assert run(installed.example("threads"), export.trid).stdout.count("verified") == 4
    assert export.path.read_bytes() == b"".join(letter * MiB for letter in (b"A", b"B", b"C", b"D"))


def test_the_installed_engine_finds_the_installed_library(installed, target, tmp_path):
    fio = Fio(tmp_path)
    fio.verify(ioengine=installed.find("libheddle-fio.so"), filename=filename(target.export(size=MiB)))


def test_blocking_calls_use_the_namespace_of_the_address_and_explain_their_failures(installed, target):
    first = target.export("aio", size=MiB)
    bdev, path = target.create_bdev("aio", size=MiB + 4096)
    with path.open("r+b") as file:
        file.write(data := os.urandom(MiB + 4096))
    base = f"nvme+tcp://127.0.0.1:{first.port}"
    target.add_namespace(first.nqn, bdev, nsid=7)
    target.add_namespace(first.nqn, target.create_bdev("null", block_size=8192)[0], nsid=2)
    target.add_namespace(first.nqn, target.create_bdev("null", size=512)[0], nsid=3)
    target.rpc("bdev_error_create", base_name=(base_name := target.create_bdev("null")[0]))
    target.add_namespace(first.nqn, f"EE_{base_name}", nsid=4)
    target.rpc(
        "bdev_error_inject_error", name=f"EE_{base_name}", io_type="write", error_type="failure", num=9
    )
    copied = run(installed.example("read_disk"), f"{base}//7", text=False)
    assert copied.stdout == data and b"Namespace 7: 1052672 bytes" in copied.stderr
    program = installed.example("write_read")
    for nsid, cause in [
        (2, "multiples of the block size, 8192"),
        (3, "passes the end of namespace 3, at 512 bytes"),
        (4, "I/O on namespace 4 failed: Internal Error"),
        (5, "has no namespace 5"),
    ]:
        assert cause in run(program, f"{base}/{first.nqn}/{nsid}", status=1).stderr
    target.export(port=first.port)
    assert "several subsystems" in run(program, base, status=1).stderr
    assert first.path.read_bytes() == bytes(MiB)
