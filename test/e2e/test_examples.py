"""An installed copy, as applications use it: pkg-config, the headers and the examples of doc/examples."""

import pytest

from support import BUILD, ROOT, SANITIZED, MiB, run
from support.fio import Fio, filename

pytestmark = pytest.mark.xdist_group("installed")

STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


class Installed:
    def __init__(self, root):
        self.root = root
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
        search = {"PKG_CONFIG_PATH": str(self.find("heddle.pc").parent), "PKG_CONFIG_SYSROOT_DIR": str(root)}
        self.flags = run("pkg-config", "--cflags", "--libs", "heddle", env=search).stdout.split()
        self.flags.append(f"-Wl,-rpath,{self.find('libheddle.so').parent}")
        if SANITIZED:
            self.flags.append("-fsanitize=address,undefined")

    def find(self, name):
        (path,) = self.root.rglob(name)
        return path

    def build(self, source, compiler="cc", standard="c11"):
        program = self.root / source.stem
        run(compiler, f"-std={standard}", *STRICT, "-pthread", "-o", program, source, *self.flags)
        return program

    def example(self, name):
        return self.build(ROOT / "doc/examples" / f"{name}.c")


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
