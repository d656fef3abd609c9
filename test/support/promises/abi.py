"""The binary interfaces: libheddle's, the daemon's towards modules, and a module's towards the daemon."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.paths import BUILD, NVMF_TGT, ROOT
from support.process import run
from support.promises import BASELINES, Verdict

PUBLIC_ONLY = ["--exported-interfaces-only", "--drop-private-types", "--drop-undefined-syms"]
PORTABLE = ["--no-corpus-path", "--no-comp-dir-path", "--short-locs", "--no-show-locs", "--no-architecture"]
SHORT = ["--no-elf-needed", "--no-parameter-names", "--no-write-default-sizes", "--type-id-style", "hash"]

# Besides those that begin with `size`. Only the library makes the first two, and a module states the size of
# the others.
MAY_GROW = {"heddle_event", "heddle_discovery_entry", "heddle_method", "heddle_param"}


def _remove(parent, children):
    for child in list(children):
        parent.remove(child)


def _members(structure):
    return structure.findall("data-member")


def _hide_private_types(corpus, headers):
    """abidw misses those that clang finds defined in a source file."""
    text = "".join(header.read_text() for header in headers.glob("heddle/*.h"))
    opaque = set(re.findall(r"struct (\w+);", text)) - set(re.findall(r"struct (\w+) \{", text))
    for structure in corpus.iter("class-decl"):
        if structure.get("name") in opaque:
            _remove(structure, structure)
            structure.attrib.pop("size-in-bits", None)
            structure.set("is-declaration-only", "yes")


def _drop_tool_details(corpus):
    """Take off what differs between the releases of libabigail, and between compilers."""
    _remove(corpus, [table for table in corpus if table.tag.startswith("undefined-")])
    for unit in corpus.findall("abi-instr"):
        _remove(unit, [each for each in unit.findall("function-decl") if not each.get("elf-symbol-id")])
    for element in corpus.iter():
        element.attrib.pop("hash", None)
    for element in corpus.iter("enum-decl"):
        for name in ("size-in-bits", "alignment-in-bits"):  # The underlying type has them.
            element.attrib.pop(name, None)
    for element in corpus.iter("subrange"):
        element.attrib = {name: element.get(name) for name in ("length", "id")}


def _cut_growth(corpus, baseline):
    """Take off what was appended. abidiff's own rule for that also hides changes to the older members."""
    sizes = {
        structure.get("name"): int(structure.get("size-in-bits"))
        for structure in baseline.iter("class-decl")
        if _members(structure)
        and (structure.get("name") in MAY_GROW or _members(structure)[0][0].get("name") == "size")
    }
    for structure in corpus.iter("class-decl"):
        size = sizes.get(structure.get("name"))
        if size and int(structure.get("size-in-bits", 0)) > size:
            structure.set("size-in-bits", str(size))
            appended = (
                each for each in _members(structure) if int(each.get("layout-offset-in-bits")) >= size
            )
            _remove(structure, appended)


def _additions(corpus, baseline):
    """A program that needs a new function must fail to load with an older library, so its version is new."""
    recorded = {symbol.get("name"): symbol.get("version") for symbol in baseline.iter("elf-symbol")}
    verdict = Verdict()
    for symbol in corpus.iter("elf-symbol"):
        name, version = symbol.get("name"), symbol.get("version")
        if name in recorded:
            continue
        if version and version in recorded.values():
            verdict.broken.append(f"{name} joins the recorded version {version}; give it a new one")
        else:
            verdict.unrecorded.append(name)
    return verdict


@dataclass
class Abi:
    baseline: Path
    binary: Path
    headers: Path = ROOT / "include"

    def read(self):
        options = ["--headers-dir", self.headers, *PUBLIC_ONLY, *PORTABLE, *SHORT]
        corpus = ElementTree.fromstring(run("abidw", *options, self.binary).stdout)
        if corpus.find("abi-instr") is None:
            pytest.skip(f"{self.binary.name} has no debug information, without which abidiff sees no types")
        _drop_tool_details(corpus)
        for table in corpus.findall("*[elf-symbol]"):
            # A program also exports what it shares with the C library and the sanitizers.
            _remove(table, (symbol for symbol in table if not symbol.get("name").startswith("heddle_")))
            for symbol in table:
                symbol.attrib.pop("size", None)  # It follows from the type, which may grow.
        _hide_private_types(corpus, self.headers)
        for enumeration in corpus.iter("enum-decl"):
            _remove(enumeration, enumeration.findall("enumerator"))  # They are among the constants.
        typed = {each.get("name") for each in corpus.findall("abi-instr/*[@elf-symbol-id]")}
        untyped = {symbol.get("name") for symbol in corpus.iter("elf-symbol")} - typed
        assert not untyped, f"abidw finds no type for {untyped} in {self.binary}"
        return corpus

    def compare(self):
        corpus, baseline = self.read(), ElementTree.parse(self.baseline)
        verdict = _additions(corpus, baseline)
        _cut_growth(corpus, baseline)
        with tempfile.NamedTemporaryFile() as current:
            ElementTree.ElementTree(corpus).write(current.name)
            # What abidiff calls harmless, such as a member's new name, breaks a source.
            options = ["--no-default-suppression", "--no-added-syms", "--harmless"]
            done = run("abidiff", *options, self.baseline, current.name, status=None)
        if done.returncode:
            verdict.broken.append(done.stdout + done.stderr)
        return verdict

    def record(self):
        corpus = self.read()
        ElementTree.indent(corpus)
        self.baseline.write_bytes(ElementTree.tostring(corpus) + b"\n")


LIBRARY = Abi(BASELINES / "libheddle.abi", BUILD / "lib/host/libheddle.so")
DAEMON = Abi(BASELINES / "nvmf_tgt.abi", NVMF_TGT)
MODULE = Abi(BASELINES / "module.abi", BUILD / "test/e2e/modules/libguard.so")
GUARDS = [LIBRARY, DAEMON, MODULE]
