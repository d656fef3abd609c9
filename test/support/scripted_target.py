"""An NVMe/TCP target in Python that behaves well until a test makes it do otherwise, and a relay."""

import contextlib
import socket
import struct
import threading
import time
from types import SimpleNamespace

from support.net import free_port
from support.raw import pdu
from support.raw.nvme import Admin, Feature, Io, Log
from support.target import Export
from support.units import MiB

NQN = "nqn.2016-06.io.example:scripted"
BLOCK = 512
IN_CAPSULE = 4096
INVALID_FIELD = 0x4002


def _fill(size, *fields):
    data = bytearray(size)
    for offset, layout, *values in fields:
        struct.pack_into("<" + layout, data, offset, *values)
    return data


def ignore(link, command):
    """This and the next two are steps for a script."""
    return b""


def hang_up(link, command):
    link.socket.shutdown(socket.SHUT_RDWR)
    return b""


def answer(status):
    return lambda link, command: link.response(command.cid, status)


class Server:
    """Runs serve(socket) on a thread for each connection."""

    def __init__(self, port=None):
        self.port = port or free_port()
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self.sockets = []
        self._threads = [threading.Thread(target=self._accept)]

    def __enter__(self):
        self._threads[0].start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._threads[0].join()
        self.cut()
        for thread in self._threads:
            thread.join()
        for item in [self._listener, *self.sockets]:
            item.close()

    def spawn(self, function, *arguments):
        def run():
            with contextlib.suppress(pdu.Closed, OSError):
                function(*arguments)

        thread = threading.Thread(target=run)
        self._threads.append(thread)
        thread.start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.sockets.append(connection)
                self.spawn(self.serve, connection)

    def cut(self):
        """End every connection."""
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class Relay(Server):
    """A way to `export` through which a test can cut or silence connections. `self.export` leads to it."""

    def __init__(self, export):
        super().__init__()
        self._destination = (export.address, export.port)
        self.export = Export(export.nqn, "127.0.0.1", self.port)
        self.refusing = False
        self.forwarded = 0  # Bytes towards the target.
        self._silenced = set()

    def silence(self):
        """The connections that exist pass nothing from now on, not even their end."""
        self._silenced.update(self.sockets)

    def serve(self, near):
        if self.refusing:
            near.shutdown(socket.SHUT_RDWR)
            return
        far = socket.create_connection(self._destination)
        far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sockets.append(far)
        self.spawn(self._pump, far, near, 0)
        self._pump(near, far, 1)

    def take(self, source):
        return source.recv(1 << 18)

    def _pump(self, source, sink, weight):
        with contextlib.suppress(OSError):
            while data := self.take(source):
                if source not in self._silenced:
                    self.forwarded += weight * len(data)
                    sink.sendall(data)
        if source not in self._silenced:
            sink.shutdown(socket.SHUT_WR)


class Link(pdu.Connection):
    """The target's end of a connection."""

    def __init__(self, accepted):
        self.socket = accepted
        self.header_digest = self.data_digest = False
        self.qid = 0

    def next_pdu(self):
        common = self._read(8)
        kind, flags, hlen, pdo, plen = struct.unpack("<BBBBI", common)
        whole = common + self._read(plen - 8)
        data = whole[pdo : plen - 4 * bool(flags & pdu.DDGSTF)] if pdo else b""
        assert not flags & pdu.DDGSTF or whole[-4:] == pdu.digest(data)
        return SimpleNamespace(type=kind, header=whole[:hlen], data=data, pdo=pdo)

    def response(self, cid, status=0, result=0):
        return self.frame(pdu.RESPONSE, struct.pack("<QHHHH", result, 0, self.qid, cid, status << 1))

    def data(self, cid, data, offset=0, flags=pdu.LAST_PDU, length=None):
        specific = struct.pack("<H2xII4x", cid, offset, len(data) if length is None else length)
        return self.frame(pdu.C2H_DATA, specific, bytes(data), flags)

    def r2t(self, cid, offset, length):
        return self.frame(pdu.R2T, struct.pack("<HHII4x", cid, 7, offset, length))


class ScriptedTarget(Server):
    """One subsystem on a RAM disk. Its attributes say what it reports, and may be changed at any time.

    Each entry of `script` takes the place of one I/O command: it is called with the link and the command, and
    returns the bytes to send. `admin_script` does the same for the opcodes that it holds, every time.
    """

    def __init__(self, disk=None, **attributes):
        super().__init__()
        self.export = Export(NQN, "127.0.0.1", self.port)
        self.disk = bytearray(4 * MiB) if disk is None else disk
        self.namespaces = {1: b"\x11" * 16}  # Their UUIDs.
        self.script, self.admin_script = [], {}
        self.ana_state = None
        self.keep_alive_ms = None  # What it grants, if not what is asked for.
        self.instance, self.boot_id, self.is_exclusive = None, b"", False  # As Heddle reports them.
        self.queues, self.cpda, self.boundary, self.max_h2c_data = 8, 0, 0, 8192
        self.subnqn, self.version = NQN, 0x10400
        self.vwc = 0
        self.commands, self.terminations = [], []
        self._event = None
        self._pending_events = []
        self._lock = threading.Lock()
        vars(self).update(attributes)

    def count(self, opcode):
        return sum(command.opcode == opcode for command in self.commands)

    def raise_event(self, event):
        with self._lock:
            self._pending_events.append(event)
            self._deliver_event()

    def _deliver_event(self):
        if self._event and self._pending_events:
            (link, cid), self._event = self._event, None
            link.send(link.response(cid, result=self._pending_events.pop(0)))

    def serve(self, accepted):
        link = Link(accepted)
        try:
            digests = link.next_pdu().header[11]
            fields = (pdu.IC_RESP, 0, 128, 0, 128, 0, self.cpda, digests, self.max_h2c_data)
            link.send(struct.pack("<BBBBIHBBI112x", *fields))
            link.header_digest, link.data_digest = bool(digests & 1), bool(digests & 2)
            self._converse(link)
        finally:
            accepted.shutdown(socket.SHUT_RDWR)

    def _converse(self, link):
        unfinished = {}
        while (received := link.next_pdu()).type != pdu.H2C_TERM:
            assert received.pdo % (4 * self.cpda + 4) == 0
            if received.type == pdu.H2C_DATA:
                cid, ttag, offset = struct.unpack_from("<HHI", received.header, 8)
                command = unfinished.get(cid)
                if command:
                    assert (ttag, offset) == (7, len(command.data)) and len(
                        received.data
                    ) <= self.max_h2c_data
                    command.data += received.data
                    if len(command.data) == command.length:
                        link.send(self.execute(link, unfinished.pop(cid)))
                continue
            opcode, _, cid, nsid, length, *words = struct.unpack_from("<BBHI24xI4x6I", received.header, 8)
            command = SimpleNamespace(opcode=opcode, cid=cid, nsid=nsid, length=length, words=words)
            command.data, command.time = received.data, time.monotonic()
            if opcode == Admin.FABRICS or link.qid == 0:
                link.send(self.admin_script.get(opcode, self.administer)(link, command))
                continue
            self.commands.append(command)
            if self.script:
                link.send(self.script.pop(0)(link, command))
            elif opcode & 1 and len(command.data) < length:
                unfinished[cid] = command
                link.send(link.r2t(cid, 0, length))
            else:
                link.send(self.execute(link, command))
        self.terminations.append(pdu.Fes(received.header[8]))

    def execute(self, link, command):
        start = command.words[0] * BLOCK
        end = start + ((command.words[2] & 0xFFFF) + 1) * BLOCK
        if self.ana_state == 3:
            return link.response(command.cid, 0x302)
        if command.opcode == Io.READ:
            return link.data(command.cid, self.disk[start:end]) + link.response(command.cid)
        if command.opcode == Io.WRITE:
            self.disk[start:end] = command.data
        return link.response(command.cid)

    def administer(self, link, command):
        answer = 0
        selector = command.words[0] & 0xFF
        if command.opcode == Admin.FABRICS:
            answer = self._fabrics(link, command)
        elif command.opcode == Admin.IDENTIFY:
            answer = self._identify(selector, command.nsid)
        elif command.opcode == Admin.GET_LOG_PAGE:
            ana = [(8, "H", 1), (16, "II8xB", 1, 0, self.ana_state)] if selector == Log.ANA else []
            answer = _fill(command.length, *ana)
        elif command.opcode == Admin.SET_FEATURES and selector == Feature.NUMBER_OF_QUEUES:
            answer = (self.queues - 1) * 0x10001
        elif command.opcode == Admin.GET_FEATURES:
            answer = self.keep_alive_ms or link.keep_alive_ms
        elif command.opcode == Admin.ASYNC_EVENT:
            with self._lock:
                self._event = (link, command.cid)
                self._deliver_event()
            return b""
        if answer is None:
            return link.response(command.cid, INVALID_FIELD)
        if isinstance(answer, int):
            return link.response(command.cid, result=answer)
        return link.data(command.cid, answer, flags=pdu.LAST_PDU | pdu.SUCCESS)

    def _fabrics(self, link, command):
        fctype = command.nsid & 0xFF
        if fctype == 1:
            link.qid, link.keep_alive_ms, link.configuration = command.words[0] >> 16, command.words[2], 0
            return 1
        if fctype == 0:
            link.configuration = command.words[2]
            return 0
        status = link.configuration & 1 | 8 * bool(link.configuration & 0xC000)
        return {0: 1 << 37 | 1 << 24 | 63, 8: self.version, 0x1C: status}[command.words[1]]

    def _identify(self, cns, nsid):
        if cns == 0:
            return _fill(
                4096,
                (0, "QQ", *[len(self.disk) // BLOCK] * 2),
                (31, "B", 0x7E),
                (46, "H", self.boundary),
                (92, "I", 1),
                (130, "B", 9),
                (384, "B", self.is_exclusive),
            )
        if cns == 1:
            return _fill(
                4096,
                (76, "BB", 2 | 8 * bool(self.ana_state), 4),  # CMIC, and an MDTS of 64 KiB.
                (92, "I", 0x900),  # OAES
                (320, "H", 1),  # KAS
                (348, "I", 1),  # NANAGRPID
                (516, "IHH", 8, 0x2D, 1),  # NN, ONCS, FUSES
                (525, "B", self.vwc),
                (768, "256s", self.subnqn.encode()),
                (1792, "I", (64 + IN_CAPSULE) // 16),
                (3072, "16s16s", b"heddle instance" * bool(self.instance), self.instance or b""),
                (3104, "16s", self.boot_id),
            )
        if cns == 2:
            return _fill(4096, (0, f"{len(self.namespaces)}I", *self.namespaces))
        if cns == 3:
            return _fill(4096, (0, "BB2x16s", 3, 16, self.namespaces.get(nsid, b"")))
        return None
