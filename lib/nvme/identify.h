/* The data structures of the Identify command. */
#pragma once

#include "nvme/wire.h"

#define NVME_IDENTIFY_SIZE 4096
#define NVME_NAMESPACE_LIST_ENTRIES 1024
#define NVME_CSI_NVM 0

enum nvme_cns {
	NVME_CNS_NAMESPACE = 0x00,
	NVME_CNS_CONTROLLER = 0x01,
	NVME_CNS_ACTIVE_NAMESPACES = 0x02,
	NVME_CNS_NAMESPACE_DESCRIPTORS = 0x03,
	NVME_CNS_CSI_NAMESPACE = 0x05,
	NVME_CNS_CSI_CONTROLLER = 0x06,
	NVME_CNS_CSI_ACTIVE_NAMESPACES = 0x07,
	NVME_CNS_INDEPENDENT_NAMESPACE = 0x08,
	NVME_CNS_COMMAND_SETS = 0x1c,
};

enum nvme_cntrltype {
	NVME_CNTRLTYPE_IO = 1,
	NVME_CNTRLTYPE_DISCOVERY = 2,
	NVME_CNTRLTYPE_ADMIN = 3,
};

#define NVME_CMIC_MULTI_PORT 0x01
#define NVME_CMIC_MULTI_CONTROLLER 0x02
#define NVME_CMIC_ANA 0x08

#define NVME_CTRATT_HOST_ID_128 (1U << 0)
#define NVME_CTRATT_TBKAS (1U << 6)

#define NVME_FRMW_SLOT1_READ_ONLY 0x01
#define NVME_FRMW_SLOTS 0x0e

#define NVME_LPA_SMART_PER_NAMESPACE 0x01
#define NVME_LPA_EFFECTS 0x02
#define NVME_LPA_EXTENDED_DATA 0x04
#define NVME_LPA_SUPPORTED_PAGES 0x20

#define NVME_KAS_UNIT_MS 100
#define NVME_CRDT_UNIT_MS 100

#define NVME_ANACAP_OPTIMIZED 0x01
#define NVME_ANACAP_NON_OPTIMIZED 0x02
#define NVME_ANACAP_INACCESSIBLE 0x04
#define NVME_ANACAP_PERSISTENT_LOSS 0x08
#define NVME_ANACAP_CHANGE 0x10

#define NVME_ONCS_COMPARE 0x0001
#define NVME_ONCS_DATASET_MANAGEMENT 0x0004
#define NVME_ONCS_WRITE_ZEROES 0x0008
#define NVME_ONCS_SAVE_AND_SELECT 0x0010
#define NVME_ONCS_RESERVATIONS 0x0020
#define NVME_ONCS_COPY 0x0100

#define NVME_FUSES_COMPARE_AND_WRITE 0x0001

#define NVME_VWC_PRESENT 0x01
#define NVME_VWC_FLUSH_ALL_SUPPORTED 0x06

#define NVME_OCFS_FORMAT_0 0x0001

#define NVME_SGLS_SUPPORT 0x3U
#define NVME_SGLS_BYTE_ALIGNED 0x1U
#define NVME_SGLS_DWORD_ALIGNED 0x2U
#define NVME_SGLS_KEYED (1U << 2)
#define NVME_SGLS_OFFSET (1U << 20)
#define NVME_SGLS_TRANSPORT (1U << 21)

/* The unit of IOCCSZ, IORCSZ and ICDOFF. */
#define NVME_CAPSULE_UNIT 16

struct nvme_identify_controller {
	le16 vid;
	le16 ssvid;
	char sn[20];
	char mn[40];
	char fr[8];
	uint8_t rab;
	uint8_t ieee[3];
	uint8_t cmic;
	uint8_t mdts;
	le16 cntlid;
	le32 ver;
	le32 rtd3r;
	le32 rtd3e;
	le32 oaes;
	le32 ctratt;
	le16 rrls;
	uint8_t reserved102[9];
	uint8_t cntrltype;
	uint8_t fguid[16];
	le16 crdt[3];
	uint8_t reserved134[119];
	uint8_t nvmsr;
	uint8_t vwci;
	uint8_t mec;
	le16 oacs;
	uint8_t acl;
	uint8_t aerl;
	uint8_t frmw;
	uint8_t lpa;
	uint8_t elpe;
	uint8_t npss;
	uint8_t avscc;
	uint8_t apsta;
	le16 wctemp;
	le16 cctemp;
	le16 mtfa;
	le32 hmpre;
	le32 hmmin;
	struct nvme_le128 tnvmcap;
	struct nvme_le128 unvmcap;
	le32 rpmbs;
	le16 edstt;
	uint8_t dsto;
	uint8_t fwug;
	le16 kas;
	le16 hctma;
	le16 mntmt;
	le16 mxtmt;
	le32 sanicap;
	le32 hmminds;
	le16 hmmaxd;
	le16 nsetidmax;
	le16 endgidmax;
	uint8_t anatt;
	uint8_t anacap;
	le32 anagrpmax;
	le32 nanagrpid;
	le32 pels;
	le16 domainid;
	uint8_t reserved358[10];
	struct nvme_le128 megcap;
	uint8_t reserved384[128];
	uint8_t sqes;
	uint8_t cqes;
	le16 maxcmd;
	le32 nn;
	le16 oncs;
	le16 fuses;
	uint8_t fna;
	uint8_t vwc;
	le16 awun;
	le16 awupf;
	uint8_t icsvscc;
	uint8_t nwpc;
	le16 acwu;
	le16 ocfs;
	le32 sgls;
	le32 mnan;
	struct nvme_le128 maxdna;
	le32 maxcna;
	uint8_t reserved564[204];
	char subnqn[NVME_NQN_SIZE];
	uint8_t reserved1024[768];
	le32 ioccsz;
	le32 iorcsz;
	le16 icdoff;
	uint8_t fcatt;
	uint8_t msdbd;
	le16 ofcs;
	uint8_t dctype;
	uint8_t reserved1807[241];
	uint8_t psd[32][32];
	uint8_t vs[1024];
};
NVME_ASSERT_SIZE(struct nvme_identify_controller, NVME_IDENTIFY_SIZE);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, cntrltype, 111);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, oacs, 256);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, kas, 320);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, anatt, 342);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, sqes, 512);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, sgls, 536);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, subnqn, 768);
NVME_ASSERT_OFFSET(struct nvme_identify_controller, ioccsz, 1792);

/*
 * The start of the vendor specific bytes of a Heddle target. Controllers with the same instance are served by
 * one process, which runs a host's new commands only after the writes of the controllers that it has ended.
 */
#define NVME_INSTANCE_SIGNATURE "heddle instance"

struct nvme_instance {
	char signature[16];
	uint8_t uuid[16];    /* New at every start. */
	uint8_t boot_id[16]; /* The same for all processes of one running kernel; zero if it is not known. */
};

/* In a namespace's first vendor specific byte: no other process has I/O to its storage. */
#define NVME_INSTANCE_EXCLUSIVE 0x01

/* How long after a host's last Keep Alive such a target ends the association. Hosts' timers may run late. */
static inline uint64_t nvme_instance_expiry(uint64_t keep_alive)
{
	return keep_alive + keep_alive / 4;
}

#define NVME_NSFEAT_THINP 0x01
#define NVME_NSFEAT_NSABP 0x02
#define NVME_NSFEAT_OPTPERF 0x10

#define NVME_FLBAS_INDEX_LOW 0x0f
#define NVME_FLBAS_INDEX_HIGH 0x60

#define NVME_NMIC_SHARED 0x01
#define NVME_NSATTR_WRITE_PROTECTED 0x01
#define NVME_NSTAT_READY 0x01

/* Bits 1 to 6 stand for the reservation types of the same number. */
#define NVME_RESCAP_PTPL 0x01
#define NVME_RESCAP_ALL_TYPES 0x7e
#define NVME_RESCAP_IEKEY_1_3 0x80

#define NVME_DLFEAT_READ 0x07
#define NVME_DLFEAT_READ_ZEROES 0x01
#define NVME_DLFEAT_WRITE_ZEROES_DEAC 0x08

struct nvme_lba_format {
	le16 ms;
	uint8_t lbads;
	uint8_t rp;
};

struct nvme_identify_namespace {
	le64 nsze;
	le64 ncap;
	le64 nuse;
	uint8_t nsfeat;
	uint8_t nlbaf;
	uint8_t flbas;
	uint8_t mc;
	uint8_t dpc;
	uint8_t dps;
	uint8_t nmic;
	uint8_t rescap;
	uint8_t fpi;
	uint8_t dlfeat;
	le16 nawun;
	le16 nawupf;
	le16 nacwu;
	le16 nabsn;
	le16 nabo;
	le16 nabspf;
	le16 noiob;
	struct nvme_le128 nvmcap;
	le16 npwg;
	le16 npwa;
	le16 npdg;
	le16 npda;
	le16 nows;
	le16 mssrl;
	le32 mcl;
	uint8_t msrc;
	uint8_t reserved81[11];
	le32 anagrpid;
	uint8_t reserved96[3];
	uint8_t nsattr;
	le16 nvmsetid;
	le16 endgid;
	uint8_t nguid[16];
	uint8_t eui64[8];
	struct nvme_lba_format lbaf[64];
	uint8_t vs[3712];
};
NVME_ASSERT_SIZE(struct nvme_identify_namespace, NVME_IDENTIFY_SIZE);
NVME_ASSERT_OFFSET(struct nvme_identify_namespace, npwg, 64);
NVME_ASSERT_OFFSET(struct nvme_identify_namespace, anagrpid, 92);
NVME_ASSERT_OFFSET(struct nvme_identify_namespace, nguid, 104);

/* The format in use. The upper bits of its index count only when there are more than 16 formats. */
static inline const struct nvme_lba_format *
nvme_current_lba_format(const struct nvme_identify_namespace *data)
{
	uint64_t high = data->nlbaf >= 16 ? nvme_field_get(data->flbas, NVME_FLBAS_INDEX_HIGH) : 0;

	return &data->lbaf[high << 4 | (data->flbas & NVME_FLBAS_INDEX_LOW)];
}

enum nvme_nidt {
	NVME_NIDT_END = 0,
	NVME_NIDT_EUI64 = 1,
	NVME_NIDT_NGUID = 2,
	NVME_NIDT_UUID = 3,
	NVME_NIDT_CSI = 4,
};

/* CNS 03h is a sequence of these. */
struct nvme_namespace_descriptor {
	uint8_t nidt;
	uint8_t nidl;
	uint8_t reserved2[2];
	uint8_t nid[];
};
NVME_ASSERT_SIZE(struct nvme_namespace_descriptor, 4);

/* CNS 05h of the NVM command set. */
struct nvme_identify_nvm_namespace {
	le64 lbstm;
	uint8_t pic;
	uint8_t reserved9[3];
	le32 elbaf[64];
	uint8_t reserved268[3828];
};
NVME_ASSERT_SIZE(struct nvme_identify_nvm_namespace, NVME_IDENTIFY_SIZE);

/* CNS 06h of the NVM command set. */
struct nvme_identify_nvm_controller {
	uint8_t vsl;
	uint8_t wzsl;
	uint8_t wusl;
	uint8_t dmrl;
	le32 dmrsl;
	le64 dmsl;
	uint8_t reserved16[4080];
};
NVME_ASSERT_SIZE(struct nvme_identify_nvm_controller, NVME_IDENTIFY_SIZE);

/* CNS 08h. */
struct nvme_identify_independent_namespace {
	uint8_t nsfeat;
	uint8_t nmic;
	uint8_t rescap;
	uint8_t fpi;
	le32 anagrpid;
	uint8_t nsattr;
	uint8_t reserved9;
	le16 nvmsetid;
	le16 endgid;
	uint8_t nstat;
	uint8_t reserved15[4081];
};
NVME_ASSERT_SIZE(struct nvme_identify_independent_namespace, NVME_IDENTIFY_SIZE);
