"""Commands, status codes and data structures of the NVMe base and NVM command set specifications, 2.0."""

import struct
from enum import IntEnum
from types import SimpleNamespace

ALL_NAMESPACES = 0xFFFFFFFF
FUA = 1 << 30
DEALLOCATE = 1 << 25  # In Write Zeroes.
FUSED_FIRST, FUSED_SECOND = 1, 2


class Admin(IntEnum):
    GET_LOG_PAGE = 0x02
    IDENTIFY = 0x06
    ABORT = 0x08
    SET_FEATURES = 0x09
    GET_FEATURES = 0x0A
    ASYNC_EVENT = 0x0C
    KEEP_ALIVE = 0x18
    FABRICS = 0x7F


class Io(IntEnum):
    FLUSH = 0x00
    WRITE = 0x01
    READ = 0x02
    COMPARE = 0x05
    WRITE_ZEROES = 0x08
    DATASET_MANAGEMENT = 0x09
    RESERVATION_REGISTER = 0x0D
    RESERVATION_REPORT = 0x0E
    RESERVATION_ACQUIRE = 0x11
    RESERVATION_RELEASE = 0x15
    COPY = 0x19


class Property(IntEnum):
    CAP = 0x00
    VS = 0x08
    CC = 0x14
    CSTS = 0x1C
    CRTO = 0x68


class Feature(IntEnum):
    ARBITRATION = 0x01
    POWER_MANAGEMENT = 0x02
    TEMPERATURE_THRESHOLD = 0x04
    ERROR_RECOVERY = 0x05
    VOLATILE_WRITE_CACHE = 0x06
    NUMBER_OF_QUEUES = 0x07
    WRITE_ATOMICITY = 0x0A
    ASYNC_EVENTS = 0x0B
    TIMESTAMP = 0x0E
    KEEP_ALIVE_TIMER = 0x0F
    HOST_BEHAVIOR = 0x16
    HOST_IDENTIFIER = 0x81
    RESERVATION_MASK = 0x82
    RESERVATION_PERSISTENCE = 0x83


class Log(IntEnum):
    SUPPORTED = 0x00
    ERROR = 0x01
    SMART = 0x02
    FIRMWARE = 0x03
    CHANGED_NAMESPACES = 0x04
    EFFECTS = 0x05
    ANA = 0x0C
    FEATURE_EFFECTS = 0x12
    DISCOVERY = 0x70
    RESERVATION = 0x80


class Event(IntEnum):
    """Dword 0 of an Asynchronous Event Request's completion: log page, information, type."""

    NAMESPACE_CHANGED = 0x04_00_02
    ANA_CHANGED = 0x0C_03_02
    DISCOVERY_CHANGED = 0x70_F0_02
    RESERVATION_LOG = 0x80_00_06


NAMESPACE_NOTICES, ANA_NOTICES, DISCOVERY_NOTICES = 1 << 8, 1 << 11, 1 << 31


class Status(IntEnum):
    """The status code type, then the status code."""

    SUCCESS = 0x000
    INVALID_OPCODE = 0x001
    INVALID_FIELD = 0x002
    DATA_TRANSFER_ERROR = 0x004
    INTERNAL_ERROR = 0x006
    ABORT_REQUESTED = 0x007
    ABORTED_SQ_DELETION = 0x008
    FAILED_FUSED = 0x009
    MISSING_FUSED = 0x00A
    INVALID_NAMESPACE = 0x00B
    COMMAND_SEQUENCE_ERROR = 0x00C
    DATA_SGL_LENGTH_INVALID = 0x00F
    SGL_TYPE_INVALID = 0x011
    ATOMIC_WRITE_UNIT_EXCEEDED = 0x014
    SGL_OFFSET_INVALID = 0x016
    HOST_IDENTIFIER_INCONSISTENT = 0x018
    ABORTED_PREEMPT = 0x01B
    WRITE_PROTECTED = 0x020
    TRANSIENT_TRANSPORT_ERROR = 0x022
    LBA_OUT_OF_RANGE = 0x080
    CAPACITY_EXCEEDED = 0x081
    NAMESPACE_NOT_READY = 0x082
    RESERVATION_CONFLICT = 0x083
    EVENT_LIMIT_EXCEEDED = 0x105
    INVALID_LOG_PAGE = 0x109
    FEATURE_NOT_SAVEABLE = 0x10D
    FEATURE_NOT_CHANGEABLE = 0x10E
    INCOMPATIBLE_FORMAT = 0x180
    CONTROLLER_BUSY = 0x181
    CONNECT_INVALID_PARAMETERS = 0x182
    SIZE_LIMIT_EXCEEDED = 0x183
    CONNECT_INVALID_HOST = 0x184
    AUTHENTICATION_REQUIRED = 0x191
    WRITE_FAULT = 0x280
    UNRECOVERED_READ_ERROR = 0x281
    COMPARE_FAILURE = 0x285
    INTERNAL_PATH_ERROR = 0x300
    ANA_PERSISTENT_LOSS = 0x301
    ANA_INACCESSIBLE = 0x302
    ANA_TRANSITION = 0x303

    @classmethod
    def describe(cls, value):
        return cls(value).name if value in set(cls) else f"{value:#05x}"


def command(opcode, nsid=0, cdw10=0, cdw11=0, cdw12=0, cdw13=0, cdw14=0, cdw15=0, fuse=0, psdt=1):
    """A submission queue entry. The queue fills in the command ID and the data pointer."""
    dwords = (cdw10, cdw11, cdw12, cdw13, cdw14, cdw15)
    return struct.pack("<BBxxI32x6I", opcode, psdt << 6 | fuse, nsid, *dwords)


def blocks(opcode, lba, count, nsid=1, flags=0, **options):
    """Read, Write, Compare or Write Zeroes."""
    return command(opcode, nsid, lba & 0xFFFFFFFF, lba >> 32, flags | (count - 1), **options)


def get_log_page(log, length, offset=0, nsid=ALL_NAMESPACES, retain=False, specific=0, csi=0):
    dwords = length // 4 - 1
    cdw10 = log | specific << 8 | retain << 15 | (dwords & 0xFFFF) << 16
    return command(
        Admin.GET_LOG_PAGE, nsid, cdw10, dwords >> 16, offset & 0xFFFFFFFF, offset >> 32, csi << 24
    )


def identify(cns, nsid=0, csi=0, cntid=0):
    return command(Admin.IDENTIFY, nsid, cns | cntid << 16, csi << 24)


def property_get(offset, size=4):
    return command(Admin.FABRICS, 0x04, int(size == 8), offset)


def property_set(offset, value, size=4):
    return command(Admin.FABRICS, 0x00, int(size == 8), offset, value & 0xFFFFFFFF, value >> 32)


def connect(qid, sqsize, kato=0, attributes=0, record_format=0):
    return command(Admin.FABRICS, 0x01, record_format | qid << 16, sqsize | attributes << 16, kato)


def connect_data(subnqn, hostnqn, hostid, cntlid=0xFFFF):
    return struct.pack("<16sH238x256s256s256x", hostid, cntlid, subnqn.encode(), hostnqn.encode())


def deallocate_ranges(ranges):
    """Dataset Management's data, from (LBA, count) pairs."""
    return b"".join(struct.pack("<4xIQ", count, lba) for lba, count in ranges)


def copy_ranges(ranges):
    """Copy's data in descriptor format 0, from (LBA, count) pairs."""
    return b"".join(struct.pack("<8xQH14x", lba, count - 1) for lba, count in ranges)


def deallocate(ranges, attributes=1 << 2):
    """These two give a command and its data, for Queue.execute()."""
    return command(Io.DATASET_MANAGEMENT, 1, len(ranges) - 1, attributes), deallocate_ranges(ranges)


def copy(destination, ranges, descriptor_format=0, flags=0):
    cdw12 = flags | descriptor_format << 8 | len(ranges) - 1
    return command(Io.COPY, 1, destination & 0xFFFFFFFF, destination >> 32, cdw12), copy_ranges(ranges)


class Layout:
    """Named fields at (offset, size). A size given as a string keeps the field as bytes."""

    def __init__(self, **fields):
        self._fields = fields

    def __call__(self, data):
        values = {"raw": bytes(data)}
        for name, (offset, size) in self._fields.items():
            field = bytes(data[offset : offset + int(size)])
            values[name] = field if isinstance(size, str) else int.from_bytes(field, "little")
        return SimpleNamespace(**values)


def text(field):
    """A string that is padded with spaces or ended by a zero."""
    return field.partition(b"\0")[0].rstrip(b" ").decode()


# fmt: off
CONTROLLER = Layout(
    sn=(4, "20"), mn=(24, "40"), fr=(64, "8"), cmic=(76, 1), mdts=(77, 1), cntlid=(78, 2), ver=(80, 4),
    oaes=(92, 4), ctratt=(96, 4), cntrltype=(111, 1), crdt1=(128, 2), crdt2=(130, 2), crdt3=(132, 2),
    oacs=(256, 2), acl=(258, 1), aerl=(259, 1), frmw=(260, 1), lpa=(261, 1), elpe=(262, 1), npss=(263, 1),
    wctemp=(266, 2), cctemp=(268, 2), kas=(320, 2), anatt=(342, 1), anacap=(343, 1), anagrpmax=(344, 4),
    nanagrpid=(348, 4), sqes=(512, 1), cqes=(513, 1), maxcmd=(514, 2), nn=(516, 4), oncs=(520, 2),
    fuses=(522, 2), vwc=(525, 1), acwu=(532, 2), ocfs=(534, 2), sgls=(536, 4), mnan=(540, 4),
    subnqn=(768, "256"), ioccsz=(1792, 4), iorcsz=(1796, 4), icdoff=(1800, 2), fcatt=(1802, 1),
    msdbd=(1803, 1),
)
NVM_CONTROLLER = Layout(wzsl=(1, 1), dmrl=(3, 1), dmrsl=(4, 4), dmsl=(8, 8))
NAMESPACE = Layout(
    nsze=(0, 8), ncap=(8, 8), nuse=(16, 8), nsfeat=(24, 1), nlbaf=(25, 1), flbas=(26, 1), dps=(29, 1),
    nmic=(30, 1), rescap=(31, 1), dlfeat=(33, 1), nacwu=(38, 2), mssrl=(74, 2), mcl=(76, 4), msrc=(80, 1),
    anagrpid=(92, 4), nsattr=(99, 1), nguid=(104, "16"), eui64=(120, "8"), ms=(128, 2), lbads=(130, 1),
)
INDEPENDENT_NAMESPACE = Layout(nmic=(1, 1), rescap=(2, 1), anagrpid=(4, 4), nsattr=(8, 1), nstat=(14, 1))
SMART = Layout(
    warning=(0, 1), temperature=(1, 2), spare=(3, 1), spare_threshold=(4, 1), units_read=(32, 16),
    units_written=(48, 16), reads=(64, 16), writes=(80, 16), media_errors=(160, 16), error_entries=(176, 16),
)
ERROR_ENTRY = Layout(
    count=(0, 8), sqid=(8, 2), cid=(10, 2), status=(12, 2), location=(14, 2), lba=(16, 8), nsid=(24, 4),
)
DISCOVERY_HEADER = Layout(genctr=(0, 8), numrec=(8, 8), recfmt=(16, 2))
DISCOVERY_ENTRY = Layout(
    trtype=(0, 1), adrfam=(1, 1), subtype=(2, 1), treq=(3, 1), portid=(4, 2), cntlid=(6, 2), asqsz=(8, 2),
    eflags=(10, 2), trsvcid=(32, "32"), subnqn=(256, "256"), traddr=(512, "256"), sectype=(768, 1),
)
# fmt: on


def dwords(data):
    return list(struct.unpack(f"<{len(data) // 4}I", data))


def nsid_list(data):
    """A list of NSIDs, which must hold nothing but zeroes after its end."""
    entries = dwords(data)
    count = entries.index(0) if 0 in entries else len(entries)
    assert not any(entries[count:]), "NSIDs after the list's end"
    return entries[:count]


def descriptors(data):
    """{type: value} of a Namespace Identification Descriptor list."""
    found = {}
    while data[1]:
        assert data[0] not in found, f"descriptor type {data[0]} comes twice"
        found[data[0]] = data[4 : 4 + data[1]]
        data = data[4 + data[1] :]
    assert not any(data), "bytes after the last descriptor"
    return found
