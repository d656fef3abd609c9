/* NVMe over Fabrics: the Connect command's data, what describes a port, and RDMA's connection data. */
#pragma once

#include "nvme/wire.h"

enum nvme_trtype {
	NVME_TRTYPE_RDMA = 1,
	NVME_TRTYPE_FC = 2,
	NVME_TRTYPE_TCP = 3,
	NVME_TRTYPE_PCIE = 256, /* Not a fabric, so never on the wire. */
};

enum nvme_adrfam {
	NVME_ADRFAM_NONE = 0,
	NVME_ADRFAM_IPV4 = 1,
	NVME_ADRFAM_IPV6 = 2,
	NVME_ADRFAM_IB = 3,
	NVME_ADRFAM_FC = 4,
};

#define NVME_TREQ_SECURE_CHANNEL 0x03
#define NVME_TREQ_NOT_SPECIFIED 0x00
#define NVME_TREQ_REQUIRED 0x01
#define NVME_TREQ_NOT_REQUIRED 0x02
#define NVME_TREQ_DISABLE_SQ_FLOW 0x04

enum nvme_tcp_sectype {
	NVME_TCP_SECTYPE_NONE = 0,
	NVME_TCP_SECTYPE_TLS_1_2 = 1,
	NVME_TCP_SECTYPE_TLS_1_3 = 2,
};

#define NVME_RDMA_QPTYPE_CONNECTED 1
#define NVME_RDMA_PRTYPE_NOT_SPECIFIED 1
#define NVME_RDMA_CMS_RDMA_CM 1

#define NVME_CNTLID_MAX 0xffef
#define NVME_CNTLID_DYNAMIC 0xffff

/* What every fabrics controller takes on its admin queue; the second, over TCP. */
#define NVME_ADMIN_QUEUE_SIZE 32
#define NVME_ADMIN_IN_CAPSULE_SIZE 8192

struct nvme_connect_data {
	uint8_t hostid[16];
	le16 cntlid;
	uint8_t reserved18[238];
	char subnqn[NVME_NQN_SIZE];
	char hostnqn[NVME_NQN_SIZE];
	uint8_t reserved768[256];
};
NVME_ASSERT_SIZE(struct nvme_connect_data, 1024);
NVME_ASSERT_OFFSET(struct nvme_connect_data, subnqn, 256);

/* The result of a Connect that succeeded. */
#define NVME_CONNECT_CNTLID 0xffffU
#define NVME_CONNECT_AUTHREQ_ATR (1U << 17)
#define NVME_CONNECT_AUTHREQ_ASCR (1U << 18)

/* The result of Connect Invalid Parameters: the field's offset, and whether it lies in the data. */
#define NVME_CONNECT_IPO 0xffffU
#define NVME_CONNECT_IATTR_DATA (1U << 16)

struct nvme_rdma_cm_request {
	le16 recfmt;
	le16 qid;
	le16 hrqsize;
	le16 hsqsize; /* 0's based. */
	le16 cntlid;
	uint8_t reserved10[22];
};
NVME_ASSERT_SIZE(struct nvme_rdma_cm_request, 32);

struct nvme_rdma_cm_accept {
	le16 recfmt;
	le16 crqsize;
	uint8_t reserved4[28];
};
NVME_ASSERT_SIZE(struct nvme_rdma_cm_accept, 32);

struct nvme_rdma_cm_reject {
	le16 recfmt;
	le16 sts;
};
NVME_ASSERT_SIZE(struct nvme_rdma_cm_reject, 4);

enum nvme_rdma_cm_status {
	NVME_RDMA_CM_INVALID_LENGTH = 1,
	NVME_RDMA_CM_INVALID_RECFMT = 2,
	NVME_RDMA_CM_INVALID_QID = 3,
	NVME_RDMA_CM_INVALID_HSQSIZE = 4,
	NVME_RDMA_CM_INVALID_HRQSIZE = 5,
	NVME_RDMA_CM_NO_RESOURCES = 6,
	NVME_RDMA_CM_INVALID_IRD = 7,
	NVME_RDMA_CM_INVALID_ORD = 8,
	NVME_RDMA_CM_INVALID_CNTLID = 9,
};
