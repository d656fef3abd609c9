/* Commands and completions (NVMe 2.0 base, NVM command set, Fabrics), and the data of I/O commands. */
#pragma once

#include "nvme/status.h"
#include "nvme/wire.h"

#define NVME_NSID_ALL 0xffffffffU

enum nvme_admin_opcode {
	NVME_ADMIN_DELETE_SQ = 0x00,
	NVME_ADMIN_CREATE_SQ = 0x01,
	NVME_ADMIN_GET_LOG_PAGE = 0x02,
	NVME_ADMIN_DELETE_CQ = 0x04,
	NVME_ADMIN_CREATE_CQ = 0x05,
	NVME_ADMIN_IDENTIFY = 0x06,
	NVME_ADMIN_ABORT = 0x08,
	NVME_ADMIN_SET_FEATURES = 0x09,
	NVME_ADMIN_GET_FEATURES = 0x0a,
	NVME_ADMIN_ASYNC_EVENT_REQUEST = 0x0c,
	NVME_ADMIN_NAMESPACE_MANAGEMENT = 0x0d,
	NVME_ADMIN_NAMESPACE_ATTACHMENT = 0x15,
	NVME_ADMIN_KEEP_ALIVE = 0x18,
	NVME_ADMIN_FORMAT_NVM = 0x80,
	NVME_ADMIN_HEDDLE_FENCE =
		0xd0, /* Vendor specific: ends the host's controller with the ID in CDW10. */
};

enum nvme_nvm_opcode {
	NVME_NVM_FLUSH = 0x00,
	NVME_NVM_WRITE = 0x01,
	NVME_NVM_READ = 0x02,
	NVME_NVM_COMPARE = 0x05,
	NVME_NVM_WRITE_ZEROES = 0x08,
	NVME_NVM_DATASET_MANAGEMENT = 0x09,
	NVME_NVM_RESERVATION_REGISTER = 0x0d,
	NVME_NVM_RESERVATION_REPORT = 0x0e,
	NVME_NVM_RESERVATION_ACQUIRE = 0x11,
	NVME_NVM_RESERVATION_RELEASE = 0x15,
	NVME_NVM_COPY = 0x19,
};

/* One opcode on every queue; FCTYPE tells the commands apart. */
#define NVME_OPCODE_FABRICS 0x7f

enum nvme_fctype {
	NVME_FABRICS_PROPERTY_SET = 0x00,
	NVME_FABRICS_CONNECT = 0x01,
	NVME_FABRICS_PROPERTY_GET = 0x04,
	NVME_FABRICS_AUTHENTICATION_SEND = 0x05,
	NVME_FABRICS_AUTHENTICATION_RECEIVE = 0x06,
};

/* nvme_command.flags. The values are in place. */
#define NVME_FUSE 0x03
#define NVME_FUSE_FIRST 0x01
#define NVME_FUSE_SECOND 0x02
#define NVME_PSDT 0xc0
#define NVME_PSDT_PRP 0x00
#define NVME_PSDT_SGL 0x40

/* nvme_sgl.type: the descriptor type in the upper half and the subtype in the lower. */
enum nvme_sgl_type {
	NVME_SGL_DATA_BLOCK = 0x00,
	NVME_SGL_IN_CAPSULE = 0x01, /* A data block whose address is an offset. */
	NVME_SGL_LAST_SEGMENT = 0x30,
	NVME_SGL_KEYED = 0x40,
	NVME_SGL_KEYED_INVALIDATE = 0x4f,
	NVME_SGL_TRANSPORT = 0x5a, /* TCP: the data travels in data PDUs. */
};

#define NVME_SGL_KEYED_MAX_LENGTH 0xffffffU

struct nvme_sgl {
	le64 address;
	union {
		le32 length;
		struct {
			uint8_t length[3];
			le32 key;
		} keyed;
	};
	uint8_t type;
};
NVME_ASSERT_SIZE(struct nvme_sgl, 16);
NVME_ASSERT_OFFSET(struct nvme_sgl, keyed.key, 11);

static inline uint32_t nvme_sgl_keyed_length(const struct nvme_sgl *sgl)
{
	return from_le32(sgl->length) & NVME_SGL_KEYED_MAX_LENGTH;
}

static inline struct nvme_sgl nvme_sgl_keyed(uint8_t type, uint64_t address, uint32_t length, uint32_t key)
{
	return (struct nvme_sgl){
		.address = to_le64(address),
		.keyed = { { (uint8_t)length, (uint8_t)(length >> 8), (uint8_t)(length >> 16) },
			   to_le32(key) },
		.type = type,
	};
}

union nvme_dptr {
	struct nvme_sgl sgl;
	struct {
		le64 prp1;
		le64 prp2;
	};
};

/* Dwords 10 to 15 of Read, Write, Compare, Verify and Write Zeroes. */
struct nvme_command_rw {
	le64 slba;
	le16 nlb; /* 0's based. */
	le16 control;
	le32 dsm;
	le32 ilbrt;
	le16 lbat;
	le16 lbatm;
};

#define NVME_RW_MAX_BLOCKS 65536U
#define NVME_RW_DEAC 0x0200 /* Write Zeroes only. */
#define NVME_RW_FUA 0x4000

struct nvme_command_copy {
	le64 sdlba;
	uint8_t nr;	/* 0's based. */
	uint8_t format; /* NVME_COPY_DESFMT, and PRINFOR above it. */
	le16 control;	/* As in struct nvme_command_rw. */
};

#define NVME_COPY_DESFMT 0x0f

struct nvme_command_identify {
	uint8_t cns;
	uint8_t reserved41;
	le16 cntid;
	le16 cnssid;
	uint8_t reserved46;
	uint8_t csi;
};

struct nvme_command_get_log {
	uint8_t lid;
	uint8_t lsp; /* NVME_LOG_LSP and NVME_LOG_RAE. */
	le32 numd;   /* NUMDL and NUMDU; 0's based. */
	le16 lsi;
	le64 lpo;
	uint8_t uidx;
	uint8_t reserved57;
	uint8_t ot; /* NVME_LOG_OT. */
	uint8_t csi;
};

#define NVME_LOG_LSP 0x7f
#define NVME_LOG_RAE 0x80
#define NVME_LOG_OT 0x80

struct nvme_command_abort {
	le16 sqid;
	le16 cid;
};

#define NVME_ABORT_NOT_ABORTED 0x1U /* In the result. */

/* Create I/O Completion Queue and Create I/O Submission Queue (PCIe). */
struct nvme_command_create_queue {
	le16 qid;
	le16 qsize; /* 0's based. */
	le16 flags;
	union {
		le16 iv;
		le16 cqid;
	};
};

#define NVME_QUEUE_PC 0x1
#define NVME_QUEUE_IEN 0x2

struct nvme_command_connect {
	le16 recfmt;
	le16 qid;
	le16 sqsize; /* 0's based. */
	uint8_t cattr;
	uint8_t reserved47;
	le32 kato; /* In milliseconds. */
};

#define NVME_CATTR_DISABLE_SQ_FLOW 0x04

struct nvme_command_property {
	uint8_t attrib;
	uint8_t reserved41[3];
	le32 ofst;
	le64 value; /* Property Set only. */
};

#define NVME_PROPERTY_SIZE 0x07
#define NVME_PROPERTY_SIZE_4 0
#define NVME_PROPERTY_SIZE_8 1

struct nvme_command_authentication {
	uint8_t reserved40;
	uint8_t spsp0;
	uint8_t spsp1;
	uint8_t secp;
	le32 length; /* TL of Send; AL of Receive. */
};

#define NVME_SECP_AUTHENTICATION 0xe9

struct nvme_command {
	uint8_t opcode;
	uint8_t flags;
	le16 cid;
	union {
		le32 nsid;
		uint8_t fctype;
	};
	le32 cdw2;
	le32 cdw3;
	le64 mptr;
	union nvme_dptr dptr;
	union {
		struct {
			le32 cdw10;
			le32 cdw11;
			le32 cdw12;
			le32 cdw13;
			le32 cdw14;
			le32 cdw15;
		};
		struct nvme_command_rw rw;
		struct nvme_command_copy copy;
		struct nvme_command_identify identify;
		struct nvme_command_get_log get_log;
		struct nvme_command_abort abort;
		struct nvme_command_create_queue create_queue;
		struct nvme_command_connect connect;
		struct nvme_command_property property;
		struct nvme_command_authentication authentication;
	};
};
NVME_ASSERT_SIZE(struct nvme_command, 64);
NVME_ASSERT_OFFSET(struct nvme_command, dptr, 24);
NVME_ASSERT_OFFSET(struct nvme_command, cdw10, 40);
NVME_ASSERT_OFFSET(struct nvme_command, rw.control, 50);
NVME_ASSERT_OFFSET(struct nvme_command, identify.csi, 47);
NVME_ASSERT_OFFSET(struct nvme_command, get_log.lpo, 48);
NVME_ASSERT_OFFSET(struct nvme_command, get_log.csi, 59);
NVME_ASSERT_OFFSET(struct nvme_command, connect.kato, 48);
NVME_ASSERT_OFFSET(struct nvme_command, property.value, 48);
NVME_ASSERT_OFFSET(struct nvme_command, authentication.length, 44);

enum nvme_direction {
	NVME_DATA_NONE = 0,
	NVME_DATA_TO_CONTROLLER = 1,
	NVME_DATA_TO_HOST = 2,
	NVME_DATA_BOTH = 3,
};

/* The way that data travels if the command has any: the two low bits of its opcode or FCTYPE. */
static inline enum nvme_direction nvme_command_direction(const struct nvme_command *command)
{
	uint8_t code = command->opcode == NVME_OPCODE_FABRICS ? command->fctype : command->opcode;

	return (enum nvme_direction)(code & 3);
}

struct nvme_completion {
	le64 result; /* Dwords 0 and 1. */
	le16 sqhd;
	le16 sqid;
	le16 cid;
	le16 status; /* The phase tag, and an enum nvme_status above it. */
};
NVME_ASSERT_SIZE(struct nvme_completion, 16);

#define NVME_COMPLETION_PHASE 0x1
#define NVME_SQHD_NO_FLOW_CONTROL 0xffff

static inline enum nvme_status nvme_completion_status(const struct nvme_completion *completion)
{
	return (enum nvme_status)(from_le16(completion->status) >> 1);
}

static inline le16 nvme_status_to_wire(enum nvme_status status)
{
	return to_le16((uint16_t)(status << 1));
}

/* Dataset Management: NR (0's based) is in dword 10, the attributes are in dword 11. */
#define NVME_DSM_NR 0xffU
#define NVME_DSM_DEALLOCATE 0x4U

struct nvme_dsm_range {
	le32 attributes;
	le32 length; /* In blocks; not 0's based. */
	le64 slba;
};
NVME_ASSERT_SIZE(struct nvme_dsm_range, 16);

/* Source range formats 0h and 2h. Only 2h has SNSID and SOPT. */
struct nvme_copy_range {
	le32 snsid;
	uint8_t reserved4[4];
	le64 slba;
	le16 nlb; /* 0's based. */
	uint8_t reserved18[4];
	le16 sopt;
	le32 eilbrt;
	le16 elbat;
	le16 elbatm;
};
NVME_ASSERT_SIZE(struct nvme_copy_range, 32);

enum nvme_feature {
	NVME_FEATURE_ARBITRATION = 0x01,
	NVME_FEATURE_POWER_MANAGEMENT = 0x02,
	NVME_FEATURE_TEMPERATURE_THRESHOLD = 0x04,
	NVME_FEATURE_ERROR_RECOVERY = 0x05,
	NVME_FEATURE_VOLATILE_WRITE_CACHE = 0x06,
	NVME_FEATURE_NUMBER_OF_QUEUES = 0x07,
	NVME_FEATURE_WRITE_ATOMICITY = 0x0a,
	NVME_FEATURE_ASYNC_EVENT_CONFIGURATION = 0x0b,
	NVME_FEATURE_KEEP_ALIVE_TIMER = 0x0f,
	NVME_FEATURE_HOST_BEHAVIOR = 0x16,
	NVME_FEATURE_IO_COMMAND_SET_PROFILE = 0x19,
	NVME_FEATURE_HOST_IDENTIFIER = 0x81,
	NVME_FEATURE_RESERVATION_NOTIFICATION_MASK = 0x82,
	NVME_FEATURE_RESERVATION_PERSISTENCE = 0x83,
};

/* Dword 10 of Get Features and Set Features. */
#define NVME_FEATURE_FID 0xffU
#define NVME_FEATURE_SEL 0x700U
#define NVME_FEATURE_SV 0x80000000U

enum nvme_feature_select {
	NVME_SELECT_CURRENT = 0,
	NVME_SELECT_DEFAULT = 1,
	NVME_SELECT_SAVED = 2,
	NVME_SELECT_CAPABILITIES = 3,
};

/* The result of NVME_SELECT_CAPABILITIES. */
#define NVME_FEATURE_NAMESPACE_SPECIFIC 0x2U
#define NVME_FEATURE_CHANGEABLE 0x4U

/* Dword 11 of single features. The queue counts are 0's based. */
#define NVME_QUEUES_NSQ 0x0000ffffU
#define NVME_QUEUES_NCQ 0xffff0000U
#define NVME_TEMPERATURE_TMPTH 0x00ffffU
#define NVME_TEMPERATURE_TMPSEL 0x0f0000U
#define NVME_TEMPERATURE_THSEL 0x300000U
#define NVME_ERROR_RECOVERY_DULBE 0x10000U
#define NVME_HOST_IDENTIFIER_EXHID 0x1U

struct nvme_host_behavior {
	uint8_t acre;
	uint8_t etdas;
	uint8_t lbafee;
	uint8_t hdisns;
	le16 cdfe;
	uint8_t reserved6[506];
};
NVME_ASSERT_SIZE(struct nvme_host_behavior, 512);

/* Asynchronous Event Configuration. The notices have the same bits in OAES. */
#define NVME_AEC_CRITICAL_WARNINGS 0xffU
#define NVME_AEC_NAMESPACE_CHANGED (1U << 8)
#define NVME_AEC_ANA_CHANGE (1U << 11)
#define NVME_AEC_DISCOVERY_CHANGE (1U << 31)

/* The result of Asynchronous Event Request. */
#define NVME_AER_TYPE 0x000007U
#define NVME_AER_INFO 0x00ff00U
#define NVME_AER_LID 0xff0000U

/* Whole results: the log page, the information and the type. */
enum nvme_aer {
	NVME_AER_TEMPERATURE = 0x020101,
	NVME_AER_NAMESPACE_CHANGED = 0x040002,
	NVME_AER_ANA_CHANGE = 0x0c0302,
	NVME_AER_DISCOVERY_CHANGE = 0x70f002,
	NVME_AER_RESERVATION_LOG = 0x800006,
};

/* Dword 10 of Reservation Register, Acquire and Release. */
#define NVME_RESERVATION_ACTION 0x7U
#define NVME_RESERVATION_IEKEY 0x8U
#define NVME_RESERVATION_RTYPE 0xff00U
#define NVME_RESERVATION_CPTPL 0xc0000000U
/* Dword 11 of Reservation Report. */
#define NVME_RESERVATION_EDS 0x1U

enum nvme_reservation_type {
	NVME_RTYPE_NONE = 0,
	NVME_RTYPE_WRITE_EXCLUSIVE = 1,
	NVME_RTYPE_EXCLUSIVE_ACCESS = 2,
	NVME_RTYPE_WRITE_EXCLUSIVE_REGISTRANTS_ONLY = 3,
	NVME_RTYPE_EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 4,
	NVME_RTYPE_WRITE_EXCLUSIVE_ALL_REGISTRANTS = 5,
	NVME_RTYPE_EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 6,
};

enum nvme_rrega {
	NVME_RREGA_REGISTER = 0,
	NVME_RREGA_UNREGISTER = 1,
	NVME_RREGA_REPLACE = 2,
};

enum nvme_racqa {
	NVME_RACQA_ACQUIRE = 0,
	NVME_RACQA_PREEMPT = 1,
	NVME_RACQA_PREEMPT_AND_ABORT = 2,
};

enum nvme_rrela {
	NVME_RRELA_RELEASE = 0,
	NVME_RRELA_CLEAR = 1,
};

enum nvme_cptpl {
	NVME_CPTPL_NO_CHANGE = 0,
	NVME_CPTPL_CLEAR = 2,
	NVME_CPTPL_PERSIST = 3,
};

/* The data of Register and Acquire. Release carries CRKEY alone. */
struct nvme_reservation_keys {
	le64 crkey;
	union {
		le64 nrkey;
		le64 prkey;
	};
};
NVME_ASSERT_SIZE(struct nvme_reservation_keys, 16);

#define NVME_RCSTS_HOLDER 0x1

struct nvme_registrant {
	le16 cntlid;
	uint8_t rcsts;
	uint8_t reserved3[5];
	uint8_t hostid[8];
	le64 rkey;
};
NVME_ASSERT_SIZE(struct nvme_registrant, 24);

struct nvme_registrant_extended {
	le16 cntlid;
	uint8_t rcsts;
	uint8_t reserved3[5];
	le64 rkey;
	uint8_t hostid[16];
	uint8_t reserved32[32];
};
NVME_ASSERT_SIZE(struct nvme_registrant_extended, 64);

/* Without EDS, REGCTL times struct nvme_registrant follow. */
struct nvme_reservation_status {
	le32 gen;
	uint8_t rtype;
	le16 regctl;
	uint8_t reserved7[2];
	uint8_t ptpls;
	uint8_t reserved10[14];
};
NVME_ASSERT_SIZE(struct nvme_reservation_status, 24);

struct nvme_reservation_status_extended {
	struct nvme_reservation_status status;
	uint8_t reserved24[40];
	struct nvme_registrant_extended registrants[];
};
NVME_ASSERT_SIZE(struct nvme_reservation_status_extended, 64);
