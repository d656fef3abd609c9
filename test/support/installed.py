"""What `meson install` gives, and programs built against it through pkg-config."""

from support.paths import BUILD, ROOT, SANITIZED
from support.process import run

COUNTS_LINES = any(BUILD.glob("lib/host/*.p/*.gcno"))
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


class Installed:
    def __init__(self, root):
        self.root = root
        run("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)

    def find(self, name):
        (path,) = self.root.rglob(name)
        return path

    def flags(self, static):
        search = {
            "PKG_CONFIG_PATH": str(self.find("heddle.pc").parent),
            "PKG_CONFIG_SYSROOT_DIR": str(self.root),
        }
        flags = run(
            "pkg-config", "--cflags", "--libs", *["--static"] * static, "heddle", env=search
        ).stdout.split()
        if static:
            flags[flags.index("-lheddle")] = "-l:libheddle.a"
        else:
            flags.append(f"-Wl,-rpath,{self.find('libheddle.so').parent}")
        return (
            flags + ["-fsanitize=address,undefined"] * SANITIZED + ["--coverage"] * (static and COUNTS_LINES)
        )

    def build(self, source, compiler="cc", standard="c11", static=False):
        program = self.root / source.stem
        run(compiler, f"-std={standard}", *STRICT, "-pthread", "-o", program, source, *self.flags(static))
        return program

    def example(self, name, **options):
        return self.build(ROOT / "doc/examples" / f"{name}.c", **options)
