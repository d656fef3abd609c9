"""The host's side of DH-HMAC-CHAP, one message at a time, on Python's own hashes and integers."""

import functools
import hashlib
import hmac
import os
import struct

from support.raw.nvme import Admin, Status, command

ATR = 1 << 17
NEGOTIATE, CHALLENGE, REPLY, SUCCESS1, SUCCESS2, FAILURE2, FAILURE1 = 0, 1, 2, 3, 4, 0xF0, 0xF1
FAILED, HASH_UNUSABLE, GROUP_UNUSABLE, INCORRECT_PAYLOAD, INCORRECT_MESSAGE = 1, 4, 5, 6, 7

_HASHES = {1: "sha256", 2: "sha384", 3: "sha512"}
_GROUPS = {
    1: (2048, 560316),
    2: (3072, 2625351),
    3: (4096, 5736041),
    4: (6144, 15705020),
    5: (8192, 10965728),
}


@functools.cache
def prime(group):
    """RFC 7919 defines them by the digits of e."""
    bits, offset = _GROUPS[group]
    term, e, divisor = 1 << (bits - 130 + 64), 0, 0
    while term:
        e, divisor = e + term, divisor + 1
        term //= divisor
    return (1 << bits) - (1 << (bits - 64)) + (((e >> 64) + offset) << 64) - 1


class Refused(Exception):
    """The controller sent Failure1."""

    def __init__(self, explanation):
        super().__init__(f"Failure1, explanation {explanation}")
        self.explanation = explanation


def authentication_command(fctype, length):
    return command(Admin.FABRICS, fctype, 0xE9010100, length)


class Transaction:
    """On a Queue that has sent Connect. Keys are support.keys.Key."""

    def __init__(self, queue, host_nqn, key, controller_key=None):
        self.queue, self.host_nqn, self.key, self.controller_key = queue, host_nqn, key, controller_key
        self.id = 0x1234
        self.hash = self.group = self.session_key = self.own_challenge = None

    def send(self, message, status=Status.SUCCESS):
        self.queue.execute(authentication_command(0x05, len(message)), message, status=status)

    def receive(self, kind):
        message = self.queue.execute(authentication_command(0x06, 4096), length=4096).data
        assert struct.unpack_from("<H", message, 4) == (self.id,)
        if message[:2] == bytes([0, FAILURE1]):
            raise Refused(message[7])
        assert message[:2] == bytes([1, kind])
        return message

    def header(self, kind):
        return struct.pack("<BBxxH", kind not in (NEGOTIATE, FAILURE2), kind, self.id)

    def negotiate(self, hashes=(1,), groups=(0,)):
        """Returns the Challenge."""
        offer = struct.pack("<BxBB30s30s", 1, len(hashes), len(groups), bytes(hashes), bytes(groups))
        self.send(self.header(NEGOTIATE) + bytes([0, 1]) + offer)
        return self.receive(CHALLENGE)

    def _response(self, key, role, challenge, sequence, own, other):
        secret = key.secret
        if key.transform:
            secret = hmac.digest(secret, f"{own}NVMe-over-Fabrics".encode(), _HASHES[key.transform])
        if self.group:
            challenge = hmac.digest(self.session_key, challenge, self.hash)
        text = challenge + struct.pack("<IHB", sequence, self.id, 0) + f"{role}{own}\0{other}".encode()
        return hmac.digest(secret, text, self.hash)

    def _exchange(self, theirs, short_secret):
        p, size, peer = prime(self.group), len(theirs), int.from_bytes(theirs, "big")
        exponent = int.from_bytes(os.urandom(32), "big")
        shared = pow(peer, exponent, p)
        while short_secret and shared >> (8 * size - 8):
            exponent, shared = exponent + 1, shared * peer % p
        self.session_key = hashlib.new(self.hash, shared.to_bytes(size, "big")).digest()
        return pow(2, exponent, p).to_bytes(size, "big")

    def reply_to(self, challenge, short_secret=False, reflect=False):
        """The Reply. `short_secret` makes the shared secret begin with a zero byte."""
        size, hash_id, self.group, value_size, sequence = struct.unpack_from("<BxBBHI", challenge, 6)
        self.hash = _HASHES[hash_id]
        theirs, value = challenge[16 : 16 + size], challenge[16 + size : 16 + size + value_size]
        value = self._exchange(value, short_secret) if self.group else b""
        response = self._response(
            self.key, "HostHost", theirs, sequence, self.host_nqn, self.queue.export.nqn
        )
        two_way = bool(self.controller_key)
        self.own_challenge = theirs if reflect else os.urandom(size) if two_way else bytes(size)
        fields = struct.pack("<BxBxHI", size, two_way, len(value), 77 * two_way)
        return self.header(REPLY) + fields + response + self.own_challenge + value

    def finish(self, reply):
        self.send(reply)
        success = self.receive(SUCCESS1)
        if self.controller_key:
            names = self.queue.export.nqn, self.host_nqn
            expected = self._response(self.controller_key, "Controller", self.own_challenge, 77, *names)
            assert success[8] == 1 and success[16:].startswith(expected)
            self.send(self.header(SUCCESS2) + bytes(10))

    def run(self, **offer):
        self.finish(self.reply_to(self.negotiate(**offer)))
