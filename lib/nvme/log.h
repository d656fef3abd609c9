/* The log pages. */
#pragma once

#include "nvme/wire.h"

enum nvme_lid {
	NVME_LOG_SUPPORTED_PAGES = 0x00,
	NVME_LOG_ERROR = 0x01,
	NVME_LOG_SMART = 0x02,
	NVME_LOG_FIRMWARE_SLOT = 0x03,
	NVME_LOG_CHANGED_NAMESPACES = 0x04,
	NVME_LOG_EFFECTS = 0x05,
	NVME_LOG_ANA = 0x0c,
	NVME_LOG_FEATURE_EFFECTS = 0x12,
	NVME_LOG_DISCOVERY = 0x70,
	NVME_LOG_RESERVATION_NOTIFICATION = 0x80,
};

#define NVME_LID_LSUPP 0x1U

struct nvme_log_supported_pages {
	le32 lids[256];
};

struct nvme_log_error_entry {
	le64 error_count;
	le16 sqid;
	le16 cid;
	le16 status;
	le16 parameter_error_location;
	le64 lba;
	le32 nsid;
	uint8_t vs;
	uint8_t trtype;
	uint8_t reserved30[2];
	le64 command_specific;
	le16 trtype_specific;
	uint8_t reserved42[22];
};
NVME_ASSERT_SIZE(struct nvme_log_error_entry, 64);

/* Data units are thousands of 512-byte blocks, rounded up. */
#define NVME_SMART_DATA_UNIT 512000U
#define NVME_CRITICAL_WARNING_TEMPERATURE 0x02

struct nvme_log_smart {
	uint8_t critical_warning;
	le16 composite_temperature; /* In kelvins. */
	uint8_t available_spare;
	uint8_t available_spare_threshold;
	uint8_t percentage_used;
	uint8_t endurance_group_warning;
	uint8_t reserved7[25];
	struct nvme_le128 data_units_read;
	struct nvme_le128 data_units_written;
	struct nvme_le128 host_read_commands;
	struct nvme_le128 host_write_commands;
	struct nvme_le128 controller_busy_time;
	struct nvme_le128 power_cycles;
	struct nvme_le128 power_on_hours;
	struct nvme_le128 unsafe_shutdowns;
	struct nvme_le128 media_errors;
	struct nvme_le128 error_log_entries;
	le32 warning_temperature_time;
	le32 critical_temperature_time;
	le16 temperature_sensors[8];
	uint8_t reserved216[296];
};
NVME_ASSERT_SIZE(struct nvme_log_smart, 512);
NVME_ASSERT_OFFSET(struct nvme_log_smart, data_units_read, 32);

struct nvme_log_firmware_slot {
	uint8_t afi;
	uint8_t reserved1[7];
	char frs[7][8];
	uint8_t reserved64[448];
};
NVME_ASSERT_SIZE(struct nvme_log_firmware_slot, 512);

/* When more have changed than fit, the first entry is NVME_NSID_ALL and the rest are zero. */
struct nvme_log_changed_namespaces {
	le32 nsids[1024];
};

#define NVME_EFFECTS_CSUPP 0x01U
#define NVME_EFFECTS_LBCC 0x02U

struct nvme_log_effects {
	le32 acs[256];
	le32 iocs[256];
	uint8_t reserved2048[2048];
};
NVME_ASSERT_SIZE(struct nvme_log_effects, 4096);

#define NVME_FID_FSUPP 0x1U
#define NVME_FID_SCOPE_NAMESPACE (1U << 20)
#define NVME_FID_SCOPE_CONTROLLER (1U << 21)

struct nvme_log_feature_effects {
	le32 fids[256];
};

enum nvme_ana_state {
	NVME_ANA_OPTIMIZED = 0x1,
	NVME_ANA_NON_OPTIMIZED = 0x2,
	NVME_ANA_INACCESSIBLE = 0x3,
	NVME_ANA_PERSISTENT_LOSS = 0x4,
	NVME_ANA_CHANGE = 0xf,
};

#define NVME_ANA_STATE 0x0f
#define NVME_ANA_RGO 0x01 /* In LSP: return the groups without their namespaces. */

/* NGRPS times struct nvme_ana_group follow. */
struct nvme_log_ana {
	le64 chgcnt;
	le16 ngrps;
	uint8_t reserved10[6];
};
NVME_ASSERT_SIZE(struct nvme_log_ana, 16);

struct nvme_ana_group {
	le32 grpid;
	le32 nnsids;
	le64 chgcnt;
	uint8_t state;
	uint8_t reserved17[15];
	le32 nsids[];
};
NVME_ASSERT_SIZE(struct nvme_ana_group, 32);

/* As a shift, each is also its bit in the Reservation Notification Mask feature. */
enum nvme_reservation_notification {
	NVME_NOTIFICATION_EMPTY = 0,
	NVME_NOTIFICATION_REGISTRATION_PREEMPTED = 1,
	NVME_NOTIFICATION_RESERVATION_RELEASED = 2,
	NVME_NOTIFICATION_RESERVATION_PREEMPTED = 3,
};

struct nvme_log_reservation_notification {
	le64 count;
	uint8_t type;
	uint8_t available;
	uint8_t reserved10[2];
	le32 nsid;
	uint8_t reserved16[48];
};
NVME_ASSERT_SIZE(struct nvme_log_reservation_notification, 64);

enum nvme_subtype {
	NVME_SUBTYPE_REFERRAL = 1,
	NVME_SUBTYPE_NVM = 2,
	NVME_SUBTYPE_CURRENT_DISCOVERY = 3,
};

#define NVME_EFLAGS_DUPRETINFO 0x1
#define NVME_EFLAGS_EPCSD 0x2

/* TRSVCID and TRADDR are padded with spaces or zeroes; SUBNQN is terminated. */
struct nvme_discovery_entry {
	uint8_t trtype;
	uint8_t adrfam;
	uint8_t subtype;
	uint8_t treq;
	le16 portid;
	le16 cntlid;
	le16 asqsz;
	le16 eflags;
	uint8_t reserved12[20];
	char trsvcid[32];
	uint8_t reserved64[192];
	char subnqn[NVME_NQN_SIZE];
	char traddr[256];
	union {
		uint8_t bytes[256];
		struct {
			uint8_t qptype;
			uint8_t prtype;
			uint8_t cms;
			uint8_t reserved3[5];
			le16 pkey;
		} rdma;
		struct {
			uint8_t sectype;
		} tcp;
	} tsas;
};
NVME_ASSERT_SIZE(struct nvme_discovery_entry, 1024);
NVME_ASSERT_OFFSET(struct nvme_discovery_entry, subnqn, 256);

struct nvme_log_discovery {
	le64 genctr;
	le64 numrec;
	le16 recfmt;
	uint8_t reserved18[1006];
	struct nvme_discovery_entry entries[];
};
NVME_ASSERT_SIZE(struct nvme_log_discovery, 1024);
