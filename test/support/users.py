"""Acting as other local users. It needs root."""

import contextlib
import os

from support.raw import Queue

DAEMON, MAKER, FRIEND, STRANGER = 61001, 61002, 61003, 61004


@contextlib.contextmanager
def as_user(uid):
    """The sockets that are made inside the block are this user's."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def run_as(uid):
    """A prefix for a command, which can still reach the test's files."""
    keep = ["--securebits=+no_setuid_fixup", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    return ["setpriv", f"--reuid={uid}", *keep]


class UsersQueue(Queue):
    def __init__(self, export, uid):
        self._uid = uid
        super().__init__(export)

    def dial(self, export):
        with as_user(self._uid):
            return super().dial(export)
