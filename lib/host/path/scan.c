/* The steps that read a controller's namespaces and ANA states. Nothing in the answers is trusted. */
#include "host/path/scan.h"

#include <stdlib.h>

#include "host/quirks.h"
#include "nvme/log.h"
#include "nvme/registers.h"

#define MAX_NAMESPACES 8192
#define MIN_BLOCK_SHIFT 9
#define MAX_BLOCK_SHIFT 16
#define MAX_STRIPE_SHIFT 18 /* In pages. */

static void identify_next(struct host_sequence *sequence);

static struct host_scan *scan_of(const struct host_sequence *sequence)
{
	return sequence->context;
}

struct host_scan *host_scan_create(bool ana_only)
{
	struct host_scan *scan = calloc(1, sizeof(*scan));

	if (scan)
		scan->ana_only = ana_only;
	return scan;
}

void host_scan_free(struct host_scan *scan)
{
	if (!scan)
		return;
	free(scan->namespaces);
	free(scan->ana_log);
	free(scan);
}

static int compare_ids(const void *key, const void *member)
{
	uint32_t a = from_le32(*(const le32 *)key);
	uint32_t b = from_le32(*(const le32 *)member);

	return (a > b) - (a < b);
}

enum heddle_ana_state host_scan_ana_state(const struct host_scan *scan, uint32_t id, uint32_t group_id)
{
	size_t offset = sizeof(struct nvme_log_ana);
	uint8_t state = HEDDLE_ANA_CHANGE;
	le32 key = to_le32(id);

	if (!scan->ana_log)
		return HEDDLE_ANA_OPTIMIZED;
	for (size_t left = from_le16(((const struct nvme_log_ana *)scan->ana_log)->ngrps);
	     left > 0 && scan->ana_size - offset >= sizeof(struct nvme_ana_group); left--) {
		const struct nvme_ana_group *group = (const void *)(scan->ana_log + offset);
		size_t count = host_min(from_le32(group->nnsids),
					(scan->ana_size - offset - sizeof(*group)) / sizeof(le32));
		bool listed = bsearch(&key, group->nsids, count, sizeof(le32), compare_ids);

		if (listed || from_le32(group->grpid) == group_id)
			state = group->state & NVME_ANA_STATE;
		if (listed)
			break;
		offset += sizeof(*group) + count * sizeof(le32);
	}
	return state >= NVME_ANA_OPTIMIZED && state <= NVME_ANA_PERSISTENT_LOSS ? state : HEDDLE_ANA_CHANGE;
}

static void finish(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);

	for (size_t i = 0; i < scan->count; i++) {
		struct host_ns_info *found = &scan->namespaces[i];

		found->ana_state = host_scan_ana_state(scan, found->id, found->group);
	}
	sequence->done(sequence);
}

static uint64_t max_log_transfer(const struct host_ctrlr *ctrlr)
{
	return MIN(ctrlr->limits.max_transfer, HOST_ARENA_SIZE);
}

static uint64_t ana_groups_size(uint32_t groups)
{
	return sizeof(struct nvme_log_ana) + (uint64_t)groups * sizeof(struct nvme_ana_group);
}

/* Only the first part clears the event, so a change between two parts raises another. */
static void read_more_groups(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);
	size_t offset = scan->ana_size;
	uint64_t size = ana_groups_size(from_le16(((const struct nvme_log_ana *)scan->ana_log)->ngrps));

	if (offset >= size || !(sequence->ctrlr->identify.lpa & NVME_LPA_EXTENDED_DATA)) {
		finish(sequence);
		return;
	}

	size_t length = host_min(size - offset, max_log_transfer(sequence->ctrlr));
	struct nvme_command command = host_log_command(NVME_LOG_ANA, offset, length);
	uint8_t *log = realloc(scan->ana_log, offset + length);

	if (!log) {
		host_ctrlr_fail(sequence->ctrlr, -ENOMEM, "no memory for the ANA log");
		return;
	}
	scan->ana_log = log;
	scan->ana_size += length;
	memset(log + offset, 0, length);
	command.get_log.lsp = NVME_ANA_RGO | NVME_LOG_RAE;
	host_step(sequence, "Get Log Page (ANA)", command, (struct iovec){ log + offset, length },
		  read_more_groups);
}

/* One command reads the log, so that it is consistent. If it is too large, only the groups are read. */
static void read_ana_log(struct host_sequence *sequence)
{
	const struct nvme_identify_controller *identify = &sequence->ctrlr->identify;
	struct host_scan *scan = scan_of(sequence);
	uint32_t namespaces = from_le32(identify->mnan) ? from_le32(identify->mnan) : from_le32(identify->nn);
	uint64_t groups_size = ana_groups_size(from_le32(identify->nanagrpid));
	uint64_t size = groups_size + (uint64_t)namespaces * sizeof(le32);
	uint64_t limit = max_log_transfer(sequence->ctrlr);

	sequence->ctrlr->needs_ana_log = false;
	if (!(identify->cmic & NVME_CMIC_ANA)) {
		finish(sequence);
		return;
	}
	scan->ana_size = size <= limit ? size : MIN(groups_size, limit);
	scan->ana_log = calloc(1, scan->ana_size);
	if (!scan->ana_log) {
		host_ctrlr_fail(sequence->ctrlr, -ENOMEM, "no memory for the ANA log");
		return;
	}

	struct nvme_command command = host_log_command(NVME_LOG_ANA, 0, scan->ana_size);

	command.get_log.lsp = size <= limit ? 0 : NVME_ANA_RGO;
	host_step(sequence, "Get Log Page (ANA)", command, (struct iovec){ scan->ana_log, scan->ana_size },
		  groups_size <= limit ? finish : read_more_groups);
}

static void keep_namespace(struct host_sequence *sequence)
{
	struct host_namespace_identity *identity =
		&scan_of(sequence)->namespaces[scan_of(sequence)->count++].identity;

	if (!host_has_identifier(identity))
		memcpy(identity->serial, sequence->ctrlr->identify.sn, sizeof(identity->serial));
	identify_next(sequence);
}

/* A Heddle target's disk is missing. An event follows when it is back. */
static void keep_not_ready(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);

	scan->namespaces[scan->count++] = (struct host_ns_info){ .id = scan->last_id, .is_not_ready = true };
	identify_next(sequence);
}

/* Returns whether the namespace is of the NVM command set. */
static bool read_descriptors(struct host_namespace_identity *identity, const uint8_t *data)
{
	for (size_t offset = 0; offset + sizeof(struct nvme_namespace_descriptor) <= NVME_IDENTIFY_SIZE;) {
		const struct nvme_namespace_descriptor *entry = (const void *)(data + offset);

		offset += sizeof(*entry) + entry->nidl;
		if (entry->nidl == 0 || offset > NVME_IDENTIFY_SIZE)
			break;
		if (entry->nidt == NVME_NIDT_UUID && entry->nidl == sizeof(identity->uuid))
			memcpy(identity->uuid, entry->nid, entry->nidl);
		else if (entry->nidt == NVME_NIDT_NGUID && entry->nidl == sizeof(identity->nguid))
			memcpy(identity->nguid, entry->nid, entry->nidl);
		else if (entry->nidt == NVME_NIDT_EUI64 && entry->nidl == sizeof(identity->eui64))
			memcpy(identity->eui64, entry->nid, entry->nidl);
		else if (entry->nidt == NVME_NIDT_CSI && entry->nid[0] != NVME_CSI_NVM)
			return false;
	}
	return true;
}

static void descriptors_read(struct host_sequence *sequence)
{
	enum nvme_status status = nvme_status_code(sequence->admin.status);
	struct host_namespace_identity *identity =
		&scan_of(sequence)->namespaces[scan_of(sequence)->count].identity;

	/* Invalid Field means that there is no list. No other error may change an identity. */
	if (status == NVME_STATUS_INVALID_FIELD ||
	    (status == NVME_STATUS_SUCCESS && read_descriptors(identity, sequence->data.bytes)))
		keep_namespace(sequence);
	else if (status == NVME_STATUS_SUCCESS || status == NVME_STATUS_INVALID_NAMESPACE)
		identify_next(sequence);
	else if (status == NVME_STATUS_NAMESPACE_NOT_READY)
		keep_not_ready(sequence);
	else
		host_ctrlr_fail(sequence->ctrlr, -EIO, "Identify (Namespace Descriptors) failed: %s",
				nvme_status_name(status));
}

static uint32_t read_flags(const struct host_sequence *sequence, const struct nvme_identify_namespace *data)
{
	const struct nvme_identify_controller *identify = &sequence->ctrlr->identify;
	uint16_t oncs = from_le16(identify->oncs);
	const struct {
		bool holds;
		uint32_t flag;
	} features[] = {
		{ data->nsattr & NVME_NSATTR_WRITE_PROTECTED, HEDDLE_NAMESPACE_READ_ONLY },
		{ identify->vwc & NVME_VWC_PRESENT, HEDDLE_NAMESPACE_WRITE_CACHE },
		{ (oncs & NVME_ONCS_WRITE_ZEROES) &&
			  !(sequence->ctrlr->endpoint->quirks & HOST_QUIRK_NO_WRITE_ZEROES),
		  HEDDLE_NAMESPACE_CAN_WRITE_ZEROES },
		{ oncs & NVME_ONCS_DATASET_MANAGEMENT, HEDDLE_NAMESPACE_CAN_DEALLOCATE },
		{ oncs & NVME_ONCS_COMPARE, HEDDLE_NAMESPACE_CAN_COMPARE },
		{ (oncs & NVME_ONCS_COMPARE) && (from_le16(identify->fuses) & NVME_FUSES_COMPARE_AND_WRITE),
		  HEDDLE_NAMESPACE_CAN_COMPARE_AND_WRITE },
		{ (oncs & NVME_ONCS_COPY) && from_le16(data->mssrl) && from_le32(data->mcl),
		  HEDDLE_NAMESPACE_CAN_COPY },
		{ (oncs & NVME_ONCS_RESERVATIONS) && data->rescap, HEDDLE_NAMESPACE_CAN_RESERVE },
		{ (data->dlfeat & NVME_DLFEAT_READ) == NVME_DLFEAT_READ_ZEROES,
		  HEDDLE_NAMESPACE_DEALLOCATED_READS_ZERO },
		{ data->nmic & NVME_NMIC_SHARED, HEDDLE_NAMESPACE_SHARED },
	};
	uint32_t flags = 0;

	for (size_t i = 0; i < ARRAY_SIZE(features); i++)
		flags |= features[i].holds ? features[i].flag : 0;
	return flags;
}

static uint32_t read_boundary(const struct host_sequence *sequence,
			      const struct nvme_identify_namespace *data, uint32_t block_shift)
{
	uint8_t stripe_shift = sequence->ctrlr->identify.vs[3];

	if (from_le16(data->noiob) || !(sequence->ctrlr->endpoint->quirks & HOST_QUIRK_STRIPE_SIZE) ||
	    stripe_shift == 0 || stripe_shift > MAX_STRIPE_SHIFT)
		return from_le16(data->noiob);
	return (uint32_t)NVME_PAGE_SIZE << stripe_shift >> block_shift;
}

/* Returns false for a namespace that is inactive, or whose format makes no sense. */
static bool read_namespace(struct host_ns_info *found, const struct host_sequence *sequence)
{
	const struct nvme_identify_namespace *data = &sequence->data.ns;
	const struct nvme_lba_format *format = nvme_current_lba_format(data);
	uint32_t shift = format->lbads;
	uint64_t blocks = from_le64(data->nsze);
	bool own_units = (data->nsfeat & NVME_NSFEAT_NSABP) && from_le16(data->nacwu);
	uint64_t atomic_blocks = from_le16(own_units ? data->nacwu : sequence->ctrlr->identify.acwu) + 1U;
	uint64_t physical_blocks = data->nsfeat & NVME_NSFEAT_OPTPERF ? from_le16(data->npwg) + 1U : 1;

	if (shift < MIN_BLOCK_SHIFT || shift > MAX_BLOCK_SHIFT ||
	    (1U << shift) > sequence->ctrlr->limits.max_transfer || blocks == 0 ||
	    blocks > UINT64_MAX >> shift)
		return false;
	*found = (struct host_ns_info){
		.id = scan_of(sequence)->last_id,
		.identity = { .block_shift = shift, .metadata_size = from_le16(format->ms) },
		.capacity = blocks << shift,
		.flags = read_flags(sequence, data),
		.physical_block_size = host_min(physical_blocks << shift, GIB),
		.boundary_blocks = read_boundary(sequence, data, shift),
		.max_copy_blocks = host_min(from_le16(data->mssrl), from_le32(data->mcl)),
		.group = from_le32(data->anagrpid),
		.is_exclusive = data->vs[0] & NVME_INSTANCE_EXCLUSIVE,
	};
	if (found->flags & HEDDLE_NAMESPACE_CAN_COMPARE_AND_WRITE)
		found->max_compare_and_write = host_min(atomic_blocks << shift, HOST_BOUNCE_SIZE);
	if (!host_ctrlr_is_fabrics(sequence->ctrlr) && !(found->flags & HEDDLE_NAMESPACE_SHARED))
		found->identity.private_to = sequence->ctrlr->id + 1U;
	memcpy(found->identity.nguid, data->nguid, sizeof(data->nguid));
	memcpy(found->identity.eui64, data->eui64, sizeof(data->eui64));
	return true;
}

static void namespace_identified(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);
	enum nvme_status status = nvme_status_code(sequence->admin.status);

	if (status == NVME_STATUS_NAMESPACE_NOT_READY)
		keep_not_ready(sequence);
	else if (status != NVME_STATUS_SUCCESS && status != NVME_STATUS_INVALID_NAMESPACE)
		host_ctrlr_fail(sequence->ctrlr, -EIO, "Identify Namespace %u failed: %s", scan->last_id,
				nvme_status_name(status));
	else if (status != NVME_STATUS_SUCCESS || !read_namespace(&scan->namespaces[scan->count], sequence))
		identify_next(sequence);
	else if (sequence->ctrlr->version >= NVME_VERSION(1, 3, 0) &&
		 !(sequence->ctrlr->endpoint->quirks & HOST_QUIRK_NO_DESCRIPTOR_LIST))
		host_step_identify(sequence, NULL, NVME_CNS_NAMESPACE_DESCRIPTORS, scan->last_id,
				   &sequence->data, descriptors_read);
	else
		keep_namespace(sequence);
}

static void list_more(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);

	scan->position = 0;
	if (sequence->ctrlr->version >= NVME_VERSION(1, 1, 0)) {
		host_step_identify(sequence, "Identify (Active Namespaces)", NVME_CNS_ACTIVE_NAMESPACES,
				   scan->last_id, scan->list, identify_next);
		return;
	}
	for (uint32_t i = 0, id = scan->last_id + 1; i < NVME_NAMESPACE_LIST_ENTRIES; i++, id++)
		scan->list[i] = to_le32(id <= from_le32(sequence->ctrlr->identify.nn) ? id : 0);
	host_step_after(sequence, 0, identify_next);
}

static bool make_room(struct host_scan *scan)
{
	if (scan->count < scan->capacity)
		return true;

	size_t capacity = 2 * scan->capacity + 8;
	struct host_ns_info *namespaces = reallocarray(scan->namespaces, capacity, sizeof(*namespaces));

	if (!namespaces)
		return false;
	scan->namespaces = namespaces;
	scan->capacity = capacity;
	return true;
}

static void identify_next(struct host_sequence *sequence)
{
	struct host_scan *scan = scan_of(sequence);

	if (scan->position == NVME_NAMESPACE_LIST_ENTRIES) {
		list_more(sequence);
		return;
	}

	uint32_t id = from_le32(scan->list[scan->position++]);

	if (id == 0) {
		read_ana_log(sequence);
	} else if (id <= scan->last_id || id == NVME_NSID_ALL || ++scan->listed > MAX_NAMESPACES) {
		host_ctrlr_fail(sequence->ctrlr, -EPROTO,
				"its list of namespaces is out of order, or longer than %d", MAX_NAMESPACES);
	} else if (!make_room(scan)) {
		host_ctrlr_fail(sequence->ctrlr, -ENOMEM, "no memory for the namespaces");
	} else {
		scan->last_id = id;
		/* Scanning many namespaces over a slow link takes long, so progress extends the timeout. */
		if (sequence->ctrlr->state == HOST_CTRLR_INITIALIZING)
			sequence->ctrlr->deadline =
				MAX(sequence->ctrlr->deadline,
				    host_ctrlr_now(sequence->ctrlr) +
					    sequence->ctrlr->settings.connect_timeout / 2);
		host_step_identify(sequence, NULL, NVME_CNS_NAMESPACE, id, &sequence->data,
				   namespace_identified);
	}
}

void host_scan_start(struct host_scan *scan, struct host_sequence *sequence, host_step_fn *done)
{
	struct iovec data = { &sequence->data, sizeof(struct nvme_log_changed_namespaces) };

	host_sequence_begin(sequence, scan, done);
	if (scan->ana_only) {
		read_ana_log(sequence);
		return;
	}
	sequence->ctrlr->needs_scan = false;
	/* A full scan has no use for this log, but reading it lets the event be raised again. */
	if (from_le32(sequence->ctrlr->identify.oaes) & NVME_AEC_NAMESPACE_CHANGED)
		host_step(sequence, NULL, host_log_command(NVME_LOG_CHANGED_NAMESPACES, 0, data.iov_len),
			  data, list_more);
	else
		list_more(sequence);
}
