"""A connection and its protocol data units, after the NVMe/TCP transport specification 1.0."""

import contextlib
import select
import socket
import struct
from dataclasses import dataclass
from enum import IntEnum

from crc32c import crc32c

from support.process import DEADLINE

IC_REQ, IC_RESP, H2C_TERM, C2H_TERM, CAPSULE, RESPONSE, H2C_DATA, C2H_DATA, R2T = 0, 1, 2, 3, 4, 5, 6, 7, 9
HDGSTF, DDGSTF, LAST_PDU, SUCCESS = 1, 2, 4, 8

# Offsets in the common header.
TYPE, FLAGS, HLEN, PDO, PLEN = 0, 1, 2, 3, 4

_HEADER_LENGTHS = {IC_RESP: 128, C2H_TERM: 24, RESPONSE: 24, C2H_DATA: 24, R2T: 24}


class Fes(IntEnum):
    """Fatal error status."""

    INVALID_HEADER_FIELD = 1
    SEQUENCE_ERROR = 2
    HEADER_DIGEST_ERROR = 3
    OUT_OF_RANGE = 4
    LIMIT_EXCEEDED = 5
    UNSUPPORTED_PARAMETER = 6


class Closed(Exception):
    """The target closed or reset the connection."""


class Terminated(Exception):
    """The target sent a C2HTermReq."""

    def __init__(self, pdu):
        fes, self.fei = struct.unpack_from("<HI", pdu.header, 8)
        self.fes = Fes(fes)
        self.data = pdu.data
        super().__init__(f"{self.fes.name}, information {self.fei:#x}, about {self.data[:24].hex()}")


@dataclass
class Pdu:
    type: int
    flags: int
    header: bytes
    data: bytes


def digest(data):
    return struct.pack("<I", crc32c(data))


def patched(data, offset, layout, *values):
    """A copy with a little-endian field replaced."""
    data = bytearray(data)
    struct.pack_into("<" + layout, data, offset, *values)
    return bytes(data)


def ic_req(header_digest=False, data_digest=False, hpda=0, pfv=0, maxr2t=0):
    digests = header_digest | data_digest << 1
    return struct.pack("<BBBBIHBBI112x", IC_REQ, 0, 128, 0, 128, pfv, hpda, digests, maxr2t)


class Connection:
    def __init__(self, export):
        self.socket = self.dial(export)
        self.header_digest = self.data_digest = False
        self.alignment = 4
        self.max_h2c_data = None

    def dial(self, export):
        connection = socket.create_connection((export.address, export.port), DEADLINE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.socket.close()

    def stop_sending(self):
        with contextlib.suppress(OSError):  # The target may have reset the connection.
            self.socket.shutdown(socket.SHUT_WR)

    def reset(self):
        """Close with a TCP reset, as Linux does."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def initialize(self, header_digest=False, data_digest=False, hpda=0):
        """Exchange ICReq and ICResp, and demand of the answer what Linux does."""
        self.send(ic_req(header_digest, data_digest, hpda))
        answer = self.socket.recv(128)
        if not answer:
            raise Closed("end of stream")
        assert len(answer) == 128, f"a single read gave {answer.hex()}, and no whole ICResp"
        *header, cpda, digests, self.max_h2c_data = struct.unpack_from("<BBBBIHBBI", answer)
        assert header == [IC_RESP, 0, 128, 0, 128, 0]
        assert (cpda, digests) == (0, header_digest | data_digest << 1)
        assert self.max_h2c_data >= 4096 and self.max_h2c_data % 4 == 0
        self.header_digest, self.data_digest, self.alignment = header_digest, data_digest, 4 * (hpda + 1)
        return self

    def frame(self, kind, specific, data=b"", flags=0, padding=0):
        """A whole PDU from its type's own header bytes and its data, with the digests that were agreed."""
        hlen = 8 + len(specific)
        before_data = hlen + 4 * self.header_digest + padding
        trailer = digest(data) if data and self.data_digest else b""
        flags |= HDGSTF * self.header_digest | DDGSTF * bool(trailer)
        plen = before_data + len(data) + len(trailer)
        header = struct.pack("<BBBBI", kind, flags, hlen, before_data if data else 0, plen) + specific
        return header + (digest(header) if self.header_digest else b"") + bytes(padding) + data + trailer

    def h2c_data(self, cid, ttag, offset, data, last=True, **options):
        specific = struct.pack("<HHII4x", cid, ttag, offset, len(data))
        return self.frame(H2C_DATA, specific, data, LAST_PDU * last, **options)

    def send(self, data):
        try:
            self.socket.sendall(data)
        except ConnectionError as error:
            raise Closed(error) from None

    def readable(self, timeout=0.0):
        poll = select.poll()
        poll.register(self.socket, select.POLLIN)
        return bool(poll.poll(timeout * 1000))

    def _read(self, length):
        data = bytearray()
        while len(data) < length:
            try:
                more = self.socket.recv(length - len(data))
            except ConnectionError as error:
                raise Closed(error) from None
            if not more:
                raise Closed("end of stream")
            data += more
        return bytes(data)

    def receive(self):
        """The next PDU, with its framing and digests checked. Raises Closed or Terminated."""
        common = self._read(8)
        kind, flags, hlen, pdo, plen = struct.unpack("<BBBBI", common)
        assert _HEADER_LENGTHS.get(kind) == hlen <= plen, f"a bad common header: {common.hex()}"
        whole = common + self._read(plen - 8)
        header = whole[:hlen]
        if kind == C2H_TERM:
            assert flags == 0 and pdo == 0 and plen <= 152, f"a bad C2HTermReq: {header.hex()}"
            raise Terminated(Pdu(kind, flags, header, whole[hlen:]))

        has_digest = kind == C2H_DATA and self.data_digest
        assert flags & (HDGSTF | DDGSTF) == HDGSTF * self.header_digest | DDGSTF * has_digest
        end = hlen + 4 * self.header_digest
        assert not self.header_digest or whole[hlen:end] == digest(header), "a wrong header digest"
        if kind != C2H_DATA:
            assert (pdo, plen) == (0, end), f"data in a PDU that has none: {header.hex()}"
            return Pdu(kind, flags, header, b"")

        assert pdo == end + -end % self.alignment, f"PDO {pdo} with an alignment of {self.alignment}"
        assert not any(whole[end:pdo]), "padding that is not zero"
        data = whole[pdo : plen - 4 * has_digest]
        assert not has_digest or whole[-4:] == digest(data), "a wrong data digest"
        return Pdu(kind, flags, header, data)

    def expect_termination(self):
        """The next PDU must be a C2HTermReq, which is returned, and the last."""
        try:
            pdu = self.receive()
        except Terminated as termination:
            self.stop_sending()
            self.expect_close()
            return termination
        raise AssertionError(f"no C2HTermReq but {pdu.header.hex()}")

    def expect_close(self):
        """The target must close the connection with no further byte."""
        try:
            byte = self._read(1)
        except Closed:
            return
        raise AssertionError(f"the connection goes on with a PDU of type {byte[0]}")
