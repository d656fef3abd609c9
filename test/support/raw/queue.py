"""Commands on one connection: capsules, R2T, data and completions."""

import struct
from dataclasses import dataclass, field

from support.raw import nvme, pdu
from support.raw.nvme import Status

SGL_IN_CAPSULE, SGL_TRANSPORT = 0x01, 0x5A


def sgl(kind, length, address=0):
    return struct.pack("<QI3xB", address, length, kind)


@dataclass
class Request:
    cid: int
    outgoing: bytes  # What R2Ts may ask for.
    length: int  # What may come back.
    hold: bool
    capsule: bytes = b""
    data: bytearray = field(default_factory=bytearray, repr=False)
    r2ts: list = field(default_factory=list)  # (tag, offset, length) of each so far.
    unanswered: tuple | None = None
    status: int | None = None
    dnr: bool = False
    more: bool = False
    crd: int = 0
    result: int = 0
    sqhd: int | None = None  # None if C2HData's SUCCESS flag completed it.

    @property
    def done(self):
        return self.status is not None


class Queue(pdu.Connection):
    """An initialized connection; connect() makes a queue of it. For one thread at a time."""

    checks_sqid = True  # SPDK answers an I/O queue's Connect with SQID 0.

    def __init__(self, export, **options):
        super().__init__(export)
        self.export = export
        self.qid = 0
        self.in_capsule_size = 8192
        self.block_sizes = {}  # By NSID, where it is not the export's.
        self.outstanding = {}
        self.submitted = 0
        self.initialize(**options)

    def prepare(self, entry, data=b"", length=0, in_capsule=None, hold=False, pointer=None, cid=None):
        """A Request whose capsule is yet to be sent.

        `data` goes to the target, in the capsule if it fits; `length` bytes may come back. With `hold`, R2Ts
        wait for release(). `pointer` replaces the SGL descriptor.
        """
        self.submitted += 1
        if cid is None:
            cid = self.submitted * 0x9E37 % 0xFFFF  # Wanders over all 16 bits.
        assert cid not in self.outstanding
        if in_capsule is None:
            in_capsule = 0 < len(data) <= self.in_capsule_size and not hold
        pointer = pointer or sgl(SGL_IN_CAPSULE if in_capsule else SGL_TRANSPORT, len(data) or length)
        entry = entry[:2] + struct.pack("<H", cid) + entry[4:24] + pointer + entry[40:]
        request = self.outstanding[cid] = Request(cid, b"" if in_capsule else data, length, hold)
        request.capsule = self.frame(pdu.CAPSULE, entry, data if in_capsule else b"")
        return request

    def submit(self, entry, data=b"", length=0, **options):
        request = self.prepare(entry, data, length, **options)
        self.send(request.capsule)
        return request

    def wait(self, request, status=Status.SUCCESS):
        """Receive until the request is complete. Its status must be `status` (None: any)."""
        __tracebackhide__ = True
        while not request.done:
            self.step()
        if status is not None and request.status != status:
            got, wanted = Status.describe(request.status), Status.describe(status)
            raise AssertionError(f"{got}, not {wanted}, for the command {request.capsule[8:72].hex(' ', -4)}")
        return request

    def execute(self, entry, data=b"", length=0, status=Status.SUCCESS, **options):
        __tracebackhide__ = True
        return self.wait(self.submit(entry, data, length, **options), status)

    def wait_r2t(self, request):
        """The (tag, offset, length) of the R2T of a request that was submitted with `hold`."""
        while not request.unanswered:
            assert not request.done, f"{Status.describe(request.status)} and no R2T"
            self.step()
        return request.unanswered

    def release(self, request, piece=None):
        """Answer a held request's R2T, in PDUs of `piece` bytes, and later R2Ts as they come."""
        tag, start, length = self.wait_r2t(request)
        request.hold, request.unanswered = False, None
        end, piece = start + length, piece or length
        for offset in range(start, end, piece):
            data = request.outgoing[offset : min(offset + piece, end)]
            self.send(self.h2c_data(request.cid, tag, offset, data, last=offset + piece >= end))

    def step(self):
        """Receive one PDU and act on it."""
        received = self.receive()
        handlers = {pdu.RESPONSE: self._on_response, pdu.C2H_DATA: self._on_data, pdu.R2T: self._on_r2t}
        (cid,) = struct.unpack_from("<H", received.header, 20 if received.type == pdu.RESPONSE else 8)
        assert cid in self.outstanding, f"a PDU for no outstanding command: {received.header.hex()}"
        handlers[received.type](self.outstanding[cid], received)

    def _finish(self, request, status):
        assert status or len(request.data) == request.length, "success without all the data"
        assert status or sum(r2t[2] for r2t in request.r2ts) == len(request.outgoing), "success without R2T"
        request.status, request.data = status, bytes(request.data)
        del self.outstanding[request.cid]

    def _on_response(self, request, received):
        request.result, request.sqhd, sqid, _, status = struct.unpack_from("<QHHHH", received.header, 8)
        request.crd, request.more, request.dnr = status >> 12 & 3, bool(status >> 14 & 1), bool(status >> 15)
        self._finish(request, status >> 1 & 0x7FF)
        assert sqid == self.qid or request.status or not self.checks_sqid, f"SQID {sqid} on queue {self.qid}"

    def _on_data(self, request, received):
        offset, length = struct.unpack_from("<II", received.header, 12)
        assert offset == len(request.data) and 0 < length == len(received.data) <= request.length - offset
        request.data += received.data
        assert bool(received.flags & pdu.LAST_PDU) == (len(request.data) == request.length)
        if received.flags & pdu.SUCCESS:
            self._finish(request, Status.SUCCESS)

    def _on_r2t(self, request, received):
        tag, offset, length = struct.unpack_from("<HII", received.header, 10)
        assert not request.unanswered, "a second R2T, though MAXR2T allows one"
        assert offset == sum(r2t[2] for r2t in request.r2ts)
        assert 0 < length <= min(self.max_h2c_data, len(request.outgoing) - offset)
        request.unanswered = (tag, offset, length)
        request.r2ts.append(request.unanswered)
        if not request.hold:
            self.release(request)

    def expect_end(self):
        """The target must close the connection; before that it may complete what is outstanding."""
        try:
            while True:
                self.step()
        except pdu.Closed:
            pass

    def connect(self, identity, qid=0, cntlid=0xFFFF, sqsize=31, kato=0, attributes=0, **options):
        """Send Connect; options as for execute()."""
        __tracebackhide__ = True
        self.qid = qid
        data = nvme.connect_data(self.export.nqn, identity.nqn, identity.id, cntlid)
        return self.execute(nvme.connect(qid, sqsize, kato, attributes), data, **options)

    def block_size(self, nsid):
        return self.block_sizes.get(nsid, self.export.block_size)

    def submit_read(self, lba, count=1, nsid=1, **options):
        entry = nvme.blocks(nvme.Io.READ, lba, count, nsid)
        return self.submit(entry, length=count * self.block_size(nsid), **options)

    def submit_write(self, lba, data, nsid=1, flags=0, opcode=nvme.Io.WRITE, fuse=0, **options):
        entry = nvme.blocks(opcode, lba, len(data) // self.block_size(nsid), nsid, flags, fuse=fuse)
        return self.submit(entry, data, **options)

    def submit_pair(self, lba, expected, new, hold=(False, False)):
        """A fused Compare and Write. Returns both requests."""
        compare = self.submit_write(
            lba, expected, opcode=nvme.Io.COMPARE, fuse=nvme.FUSED_FIRST, hold=hold[0]
        )
        return compare, self.submit_write(lba, new, fuse=nvme.FUSED_SECOND, hold=hold[1])

    def read(self, lba, count=1, nsid=1, status=Status.SUCCESS):
        __tracebackhide__ = True
        return self.wait(self.submit_read(lba, count, nsid), status).data

    def write(self, lba, data, nsid=1, status=Status.SUCCESS, **options):
        __tracebackhide__ = True
        return self.wait(self.submit_write(lba, data, nsid, **options), status)
