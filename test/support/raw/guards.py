"""What a target must refuse a host that has not proved its key. It is run here and in the guest."""

import pytest

from support.keys import HOST_NQN
from support.raw import nvme
from support.raw.dhchap import ATR, FAILED, Refused, Transaction
from support.raw.host import CC_ENABLE, Identity
from support.raw.nvme import Admin, Property, Status, command
from support.raw.queue import Queue

IDENTITY = Identity(HOST_NQN, bytes(range(16)))


def knock(cleanup, export, qid=0, cntlid=0xFFFF):
    """A queue whose Connect has asked for authentication. It has the controller's `cntlid`."""
    queue = cleanup.enter_context(Queue(export))
    result = queue.connect(IDENTITY, qid, cntlid, kato=3_600_000 * (qid == 0)).result
    assert result & ATR
    queue.cntlid = result & 0xFFFF
    return queue


def enter(cleanup, export, key):
    """The admin queue of an enabled controller."""
    admin = knock(cleanup, export)
    Transaction(admin, HOST_NQN, key).run()
    admin.execute(nvme.property_set(Property.CC, CC_ENABLE))
    return admin


def check_nothing_works_early(cleanup, export, key):
    required = Status.AUTHENTICATION_REQUIRED
    admin = knock(cleanup, export)
    transaction = Transaction(admin, HOST_NQN, key)

    def check_admin():
        admin.execute(nvme.property_get(Property.CAP, 8), status=required)
        admin.execute(nvme.property_set(Property.CC, CC_ENABLE), status=required)
        admin.execute(nvme.identify(1), length=4096, status=required)
        admin.execute(command(Admin.KEEP_ALIVE), status=required)

    check_admin()
    challenge = transaction.negotiate()
    check_admin()
    transaction.finish(transaction.reply_to(challenge))
    admin.execute(nvme.property_set(Property.CC, CC_ENABLE))

    io = knock(cleanup, export, 1, admin.cntlid)
    io.write(0, b"x" * 512, status=required)
    io.read(0, status=required)
    Transaction(io, HOST_NQN, key).run()
    assert io.read(0) == bytes(512)


def check_a_replayed_reply_fails(cleanup, export, key, groups=(0,)):
    first = Transaction(knock(cleanup, export), HOST_NQN, key)
    reply = first.reply_to(first.negotiate(groups=groups))
    first.finish(reply)
    second = Transaction(knock(cleanup, export), HOST_NQN, key)
    second.negotiate(groups=groups)
    with pytest.raises(Refused) as refusal:
        second.finish(reply)
    assert refusal.value.explanation == FAILED
    return second.queue
