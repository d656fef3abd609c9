/* Controller properties, which PCIe calls registers. Fields are masks, as nvme_field() takes them. */
#pragma once

#include "nvme/wire.h"

enum nvme_register {
	NVME_REGISTER_CAP = 0x00, /* 8 bytes, as are ASQ and ACQ. */
	NVME_REGISTER_VS = 0x08,
	NVME_REGISTER_CC = 0x14,
	NVME_REGISTER_CSTS = 0x1c,
	NVME_REGISTER_AQA = 0x24,
	NVME_REGISTER_ASQ = 0x28,
	NVME_REGISTER_ACQ = 0x30,
	NVME_REGISTER_CRTO = 0x68,
	NVME_REGISTER_DOORBELLS = 0x1000,
};

#define NVME_CAP_MQES UINT64_C(0xffff) /* 0's based. */
#define NVME_CAP_CQR (UINT64_C(1) << 16)
#define NVME_CAP_TO (UINT64_C(0xff) << 24)
#define NVME_CAP_DSTRD (UINT64_C(0xf) << 32)
#define NVME_CAP_CSS_NVM (UINT64_C(1) << 37)
#define NVME_CAP_CSS_IO_COMMAND_SETS (UINT64_C(1) << 43)
#define NVME_CAP_MPSMIN (UINT64_C(0xf) << 48)
#define NVME_CAP_CRWMS (UINT64_C(1) << 59)

/* The unit of CAP.TO and CRTO. */
#define NVME_TIMEOUT_UNIT_MS 500

#define NVME_VERSION(major, minor, tertiary) ((uint32_t)(major) << 16 | (minor) << 8 | (tertiary))

#define NVME_CC_EN 0x00000001U
#define NVME_CC_CSS 0x00000070U
#define NVME_CC_MPS 0x00000780U
#define NVME_CC_AMS 0x00003800U
#define NVME_CC_SHN 0x0000c000U
#define NVME_CC_IOSQES 0x000f0000U
#define NVME_CC_IOCQES 0x00f00000U

enum nvme_css {
	NVME_CSS_NVM = 0,
	NVME_CSS_ALL = 6,
	NVME_CSS_ADMIN_ONLY = 7,
};

enum nvme_shn {
	NVME_SHN_NONE = 0,
	NVME_SHN_NORMAL = 1,
	NVME_SHN_ABRUPT = 2,
};

/* The sizes of a command and of a completion, as powers of two. */
#define NVME_SQES 6
#define NVME_CQES 4

#define NVME_CSTS_RDY 0x01U
#define NVME_CSTS_CFS 0x02U
#define NVME_CSTS_SHST 0x0cU

enum nvme_shst {
	NVME_SHST_NORMAL = 0,
	NVME_SHST_OCCURRING = 1,
	NVME_SHST_COMPLETE = 2,
};

/* Both are 0's based. */
#define NVME_AQA_ASQS 0x00000fffU
#define NVME_AQA_ACQS 0x0fff0000U

#define NVME_CRTO_CRWMT 0x0000ffffU

static inline size_t nvme_sq_doorbell_offset(uint64_t cap, uint16_t qid)
{
	return NVME_REGISTER_DOORBELLS + ((size_t)qid * 8 << nvme_field_get(cap, NVME_CAP_DSTRD));
}

static inline size_t nvme_cq_doorbell_offset(uint64_t cap, uint16_t qid)
{
	return nvme_sq_doorbell_offset(cap, qid) + ((size_t)4 << nvme_field_get(cap, NVME_CAP_DSTRD));
}
