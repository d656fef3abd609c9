"""What the manual names is there: links, files, functions, and the flags of commands that no test runs."""

import functools
import itertools
import os
import re
import shlex

import pytest

from support import HEDDLECTL, ROOT, ceph, run
from support.manual import NOT_RUN, PAGES, is_run
from support.reader import PROGRAMS

# Programs of the system that the tests cannot ask for their flags, since they need not be installed.
FOREIGN = {"apt", "install", "ip", "journalctl", "ldconfig", "modprobe", "nvmetcli", "systemctl", "truncate"}
FOREIGN |= {"systemd-sysusers"}
LANGUAGES = {"sh", "text", "c", "ini", "json", "meson", "python", "toml", "yaml"}

# The descriptors make the reference, and test_heddlectl.py compares it with them.
WRITTEN = [page for page in PAGES.values() if page.name != "rpc.md"]


def test_every_command_is_run_by_a_test_or_has_a_reason():
    tests = "".join((ROOT / "test" / folder / "test_manual.py").read_text() for folder in ("e2e", "vm"))
    followed = set(re.findall(r'\bread\(\s*"([^"]+\.md)"', tests))
    assert followed == {page.name for page in WRITTEN if any(map(is_run, page.commands))}
    assert not [page.name for page in WRITTEN if page.languages - LANGUAGES], "fence each block as sh or text"
    commands = [command for page in WRITTEN for command in page.commands]
    assert not [pattern for pattern in NOT_RUN if not any(re.match(pattern, each) for each in commands)]


def test_the_command_after_the_start_of_a_target_waits_for_it():
    """Otherwise root's would reach the service. The README is for an ordinary user."""
    pairs = [pair for page in WRITTEN for pair in itertools.pairwise(page.commands)]
    after = [second for first, second in pairs if re.match(r"nvmf_tgt .*&", first)]
    assert len(after) > 5
    assert not [command for command in after if re.match(r"heddlectl (?!-r )", command)]


def test_links_lead_to_files_and_headings():
    def is_broken(page, link):
        name, _, anchor = link.partition("#")
        path = page.path.parent / name if name else page.path
        return not path.exists() or (anchor and anchor not in PAGES[path.name].anchors)

    links = [(page, link) for page in PAGES.values() for link in page.links if "://" not in link]
    assert len(links) > 100
    assert not [(page.name, link) for page, link in links if is_broken(page, link)]


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?\]\(doc/(.*?)\)", PAGES["README.md"].text)
    assert sorted(listed) == sorted(set(PAGES) - {"README.md"})


def test_the_files_and_names_in_the_text_exist():
    folders = [ROOT / name for name in ("app", "include", "lib", "scripts", "test")]
    files = [
        path for folder in folders for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"
    ]
    known = {word for path in files for word in re.findall(r"\w+", path.read_text(errors="replace"))}
    wrong = []
    # That page also names what SPDK has and Heddle lacks.
    for page in set(WRITTEN) - {PAGES["spdk-compatibility.md"]}:
        for span in page.spans:
            if path := re.match(r"(app|doc|include|lib|scripts|test)/[\w./*-]+", span):
                wrong += [] if any(ROOT.glob(path[0].rstrip("/"))) else [(page.name, span)]
            elif name := re.match(r"(heddle_[a-z_]+(?=\()|(HEDDLE|bdev|nvmf)_\w+[^\W_]\b(?!_))", span):
                wrong += [] if name[0] in known else [(page.name, span)]
    assert not wrong


@functools.cache
def help_of(*command):
    done = run(*command, "--help", status=None)
    return done.stdout + done.stderr


def help_for(words, socket):
    """What documents the flags of a command line."""
    program, *arguments = words
    if program == "heddlectl":
        name = next((word for word in arguments if re.fullmatch(r"[a-z][\w-]+", word)), None)
        text = help_of(HEDDLECTL, "-s", socket, name) if name else "Usage: "
        assert text.startswith("Usage: "), text
        return text + help_of(HEDDLECTL) + " --reference"
    if program == "heddle-setup":
        return help_of(PROGRAMS[program], *arguments[:1])
    if program in PROGRAMS:
        return help_of(PROGRAMS[program])
    if program in ("meson", "nvme"):
        return help_of(program if program == "meson" else "/usr/sbin/nvme", arguments[0])
    if program == "/usr/bin/python3":
        return help_of(program, *arguments[:2])
    script = ROOT / program
    assert os.access(script, os.X_OK), f"there is no program {program}"
    # Asking a script that knows no --help would start it.
    source = script.read_text()
    return help_of(script) if arguments and "# usage: " not in source else source


def check(words, socket):
    __tracebackhide__ = True
    text = help_for(words, socket)
    for word in words[1:]:
        if option := re.match(r"-D(\w+)=", word):
            assert f"'{option[1]}'" in (ROOT / "meson_options.txt").read_text() or option[1] == "werror"
        elif flag := re.match(r"--?[a-zA-Z][\w-]*", word):
            is_known = re.search(rf"(?<![\w-]){flag[0]}(?![\w-])", text) or flag[0] == "--help"
            assert is_known, f"{shlex.join(words)}: there is no flag {flag[0]}"
        elif re.match(r"(lib|test)/", word):
            assert (ROOT / word).exists(), f"{shlex.join(words)}: there is no {word}"


@pytest.fixture
def daemon(make_target):
    """It knows the methods of the Ceph module too."""
    if not ceph.MODULE.exists():
        pytest.skip(ceph.missing())
    return make_target("--module", ceph.MODULE)


def test_commands_that_are_not_run_name_real_programs_methods_and_flags(daemon):
    lines = [command for page in WRITTEN for command in page.commands if not is_run(command)]
    for line in [part for whole in lines for part in whole.split(" && ")]:
        words = shlex.split(re.sub(r"^sudo (-u \w+ )?", "", line), comments=True)
        if words[0] not in FOREIGN:
            check(words, daemon.socket)


def test_commands_in_the_text_name_real_methods_and_flags(daemon):
    methods = daemon.rpc("rpc_get_methods")
    spans = [span.split() for page in WRITTEN for span in page.spans if " " in span]
    spans = [["heddlectl", *words] if words[0] in methods else words for words in spans]
    commands = [words for words in spans if words[0] in PROGRAMS or re.match(r"(scripts|test)/", words[0])]
    assert len(commands) > 40
    for words in commands:
        check(words, daemon.socket)
