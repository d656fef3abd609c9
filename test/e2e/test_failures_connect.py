"""A host's visit, from its context to its last I/O and back, with each call of either end failing in turn."""

import socket

import pytest

from support import BUILD, Process, wait_until
from support.keys import HOST_NQN, Key, admit, restricted_target
from support.process import DEADLINE
from support.tls import secure_export, tls_key

WAYS = ["plain", "discovery", "authenticated", "tls"]


class Visitor:
    """test/e2e/failures/visit.c"""

    def __init__(self, cleanup, target, way, directory, environment):
        keys = {}
        if way == "tls":
            keys = {"psk": tls_key(directory)}
            export = secure_export(target, **keys)
        elif way == "authenticated":
            keys = {"dhchap_key": Key(directory, 1), "dhchap_ctrlr_key": Key(directory)}
            export = admit(target, target.export(), **keys)
        else:
            export = target.export("aio")
        self.export = export
        texts = [keys[use].text if use in keys else "" for use in ("dhchap_key", "dhchap_ctrlr_key", "psk")]
        where = export.discovery_trid if way == "discovery" else export.trid
        self._socket, theirs = map(cleanup.enter_context, socket.socketpair())
        command = [BUILD / "test/e2e/failures/visit", where, HOST_NQN, *texts]
        self.process = cleanup.enter_context(Process(*command, stdin=theirs, env=environment))
        theirs.close()
        self._socket.settimeout(DEADLINE)

    def visit(self):
        self._socket.send(b".")
        answer = self._socket.recv(4096).decode().strip()
        assert answer, f"it ended with {self.process.wait(None)}:\n{self.process.output}"
        assert "WRONG" not in answer
        return answer

    def leave(self):
        self._socket.close()
        self.process.wait()


def start(make_target, **options):
    """The smallest group that has a Diffie-Hellman exchange."""
    return restricted_target(lambda *flags: make_target(*flags, **options), "sha256", "ffdhe2048")


def wait_until_alone(target, visitor):
    nqn = visitor.export.nqn
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=nqn), "the controller to end")


@pytest.mark.parametrize("way", WAYS)
def test_the_library_names_the_cause_and_works_the_next_time(failures, make_target, cleanup, tmp_path, way):
    target = start(make_target)
    visitor = Visitor(cleanup, target, way, tmp_path, failures.environment)
    assert visitor.visit() == "ok"

    def attempt(point):
        with point:
            answer = visitor.visit()
        if answer != "ok":
            assert point.is_named_in(answer), answer
            assert visitor.visit() == "ok"

    failures.sweep(attempt, visitor.process, sample=8)
    visitor.leave()
    wait_until_alone(target, visitor)


@pytest.mark.parametrize("way", WAYS)
def test_the_target_lets_a_host_in_or_turns_it_away_at_once(failures, make_target, cleanup, tmp_path, way):
    target = start(make_target, env=failures.environment)
    visitor = Visitor(cleanup, target, way, tmp_path, {})
    assert visitor.visit() == "ok"

    def attempt(point):
        with point:
            answer = visitor.visit()
        if answer != "ok":
            assert point.error, answer
            assert "timed out" not in answer and "no answer" not in answer
        if point.call == "fdatasync":  # No later Flush may claim that the data is safe.
            target.rpc("bdev_aio_delete", name=visitor.export.bdev)
            target.create_bdev("aio", name=visitor.export.bdev, path=visitor.export.path)
            target.add_namespace(visitor.export.nqn, visitor.export.bdev)
        if answer != "ok":
            assert visitor.visit() == "ok"
        wait_until_alone(target, visitor)

    failures.sweep(attempt, target.process, sample=8)
    visitor.leave()
