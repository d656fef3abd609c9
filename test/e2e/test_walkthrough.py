"""doc/walkthrough.md names files and functions that exist."""

import re

from support import ROOT

PAGE = (ROOT / "doc/walkthrough.md").read_text()


def functions(text):
    return re.findall(r"`(\w+)\(\)`", text)


def is_defined(name, source):
    return re.search(rf"^(\w.*\W)?{name}\([^;{{]*\)\n{{", source, re.MULTILINE)


def test_each_steps_file_defines_one_of_its_functions():
    steps = re.findall(r"^\| \d.*? \| `(.+?)` \| (.+) \|$", PAGE, re.MULTILINE)
    assert steps
    for path, text in steps:
        source = (ROOT / "lib" / path).read_text()
        assert any(is_defined(name, source) for name in functions(text)), (path, text)


def test_every_function_is_defined():
    sources = "".join(path.read_text() for path in (ROOT / "lib").rglob("*.[ch]"))
    assert [name for name in functions(PAGE) if not is_defined(name, sources)] == []
