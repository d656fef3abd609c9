"""Constants, methods, flags and fio's options, as the build gives them, in lines "SUBJECT: FACT"."""

import contextlib
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import ceph, fio
from support.paths import BUILD, HEDDLE_PERF, HEDDLECTL, NVMF_TGT, ROOT
from support.process import run
from support.promises import BASELINES, Verdict
from support.target import Target

# A row of --help: the spellings of one flag, perhaps a value after one space, and the meaning.
FLAG_ROW = re.compile(r"^ {2,6}((?:-[\w-]+(?: [A-Z_]+)?, )*-[\w-]+)( \S+)? *(.*)", re.MULTILINE)


def _is_demand(line):
    """These facts bind the user and not us, so they may go but not come."""
    return line.endswith((": required", ": refused"))


def _whom_it_binds(demand):
    """What a user may have relied on before: the method of a required parameter, or a refused one itself."""
    subject, _, fact = demand.partition(": ")
    return subject.rpartition(" ")[0] if fact == "required" else subject


@dataclass
class Names:
    baseline: Path
    read: Callable
    may_lag: bool = False  # Additions pass unrecorded.

    def compare(self):
        old, new = set(self.baseline.read_text().splitlines()), set(self.read())
        subjects = {line.partition(": ")[0] for line in old}
        gone = {line for line in old - new if not _is_demand(line)}
        imposed = {line for line in new - old if _is_demand(line) and _whom_it_binds(line) in subjects}
        return Verdict(
            [f"no longer true: {line}" for line in sorted(gone)]
            + [f"now {line}" for line in sorted(imposed)],
            [] if self.may_lag else sorted((old ^ new) - gone - imposed),
        )

    def record(self):
        self.baseline.write_text("".join(f"{line}\n" for line in sorted(set(self.read()))))


def constants(headers=ROOT / "include"):
    """Every macro and enumerator of the headers, with the value that the compiler gives it."""
    source = "".join(f"#include <heddle/{header.name}>\n" for header in sorted(headers.glob("heddle/*.h")))
    compiler = ["cc", "-I", headers, "-x", "c", "-"]
    names = set(re.findall(r"\bHEDDLE_\w+", run(*compiler, "-E", "-P", input=source).stdout))
    macros = run(*compiler, "-E", "-dM", input=source).stdout
    for name, parameters, body in re.findall(r"^#define (HEDDLE_\w+)(\(.*?\))? (.+)", macros, re.MULTILINE):
        if name in ("HEDDLE_API", "HEDDLE_MODULE"):
            yield f"{name}: defined"
        elif parameters:
            yield f"{name}{parameters}: {body.replace(' ', '')}"
        else:
            names.add(name)
    prints = "".join(f'printf("{name}: %lld\\n", (long long){name});\n' for name in names)
    with tempfile.TemporaryDirectory() as folder:
        program = f"{source}#include <stdio.h>\nint main(void) {{\n{prints}}}\n"
        run(*compiler, "-Werror", "-o", f"{folder}/constants", input=program)
        yield from run(f"{folder}/constants").stdout.splitlines()


@contextlib.contextmanager
def _target_with_every_method():
    if not ceph.MODULE.exists():
        pytest.skip("the Ceph module is not built")
    with tempfile.TemporaryDirectory() as folder, Target(folder, "--module", ceph.MODULE) as target:
        yield target.start()


def _parameters(owner, parameters):
    for parameter in parameters:
        subject = f"{owner} {parameter['name']}"
        facts = [parameter["type"], *(f"may be {word}" for word in parameter.get("choices", "").split())]
        facts += ["may be a number"] * parameter.get("number_too", False)
        facts += ["required"] * parameter.get("required", False) + ["refused"] * ("refusal" in parameter)
        yield from (f"{subject}: {fact}" for fact in facts)
        yield from _parameters(subject, parameter.get("members", []))


def methods():
    with _target_with_every_method() as target:
        for name in target.rpc("rpc_get_methods", include_aliases=True):
            descriptor = target.rpc("heddle_get_descriptor", name=name)
            if descriptor["name"] == name:
                yield f"{name}: method"
                yield from _parameters(name, descriptor["params"])
            else:
                yield f"{name}: means {descriptor['name']}"


def _flags(owner, text):
    for head, value, meaning in FLAG_ROW.findall(re.sub(r"\n {8,}", "  ", text)):
        spellings = [each.split()[0] for each in head.split(", ")]
        names = [each for each in spellings if each.startswith("--")]
        for flag in spellings:
            if names and flag not in names:
                yield from (f"{owner} {flag}: means {name}" for name in names)
            else:
                yield f"{owner} {flag}: takes {'a' if value else 'no'} value"
        if meaning.startswith("Required."):
            yield f"{owner} {spellings[-1]}: required"


def _command(owner, text):
    yield f"{owner}: command"
    yield from _flags(owner, text)
    usage = re.sub(r"\[(-.*?|FLAG)\]", "", text.splitlines()[0])
    for place, (bracket, label) in enumerate(re.findall(r" (\[?)([A-Z][A-Z0-9_]+)", usage), 1):
        yield f"{owner} #{place}: {label}"
        if not bracket:
            yield f"{owner} #{place}: required"


def flags():
    def help_of(*command):
        return run(*command, "--help", env={"COLUMNS": "1000"}).stdout

    setup = ["/usr/bin/python3", BUILD / "app/heddle-setup"]
    for command in ([NVMF_TGT], [HEDDLE_PERF], [HEDDLECTL], setup):
        yield f"{command[-1].name}: program"
        yield from _flags(command[-1].name, help_of(*command))
    for name in re.search(r"\{(.*?)\}", help_of(*setup))[1].split(","):
        yield from _command(f"heddle-setup {name}", help_of(*setup, name))
    with _target_with_every_method() as target:
        for name in {*target.ctl("--complete").stdout.splitlines(), *target.rpc("rpc_get_methods")}:
            yield from _command(f"heddlectl {name}", target.ctl(name, "--help").stdout)


def fio_options():
    environment = fio.Fio(None).environment

    def help_of(*option):
        return run("fio", f"--enghelp={','.join([str(fio.ENGINE), *option])}", env=environment).stdout

    for name, meaning in re.findall(r"^(\w+) *: (.*)", help_of(), re.MULTILINE):
        text = help_of(name)
        yield f"{name}: {re.search(r'^ +type: ([a-z]+)', text, re.MULTILINE)[1]}"
        for word in re.findall(r"^ +(?:valid values)?: (\S+)", text, re.MULTILINE):
            yield f"{name}: may be {word}"
        if meaning == "Not supported":
            yield f"{name}: refused"


CONSTANTS = Names(BASELINES / "constants.txt", constants, may_lag=True)
METHODS = Names(BASELINES / "methods.txt", methods)
FLAGS = Names(BASELINES / "flags.txt", flags)
FIO_OPTIONS = Names(BASELINES / "fio.txt", fio_options)
GUARDS = [CONSTANTS, METHODS, FLAGS, FIO_OPTIONS]
