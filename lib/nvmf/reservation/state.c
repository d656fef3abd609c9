/* The rules of reservations. */
#include "nvmf/reservation/state.h"

#define CONFLICT (NVME_STATUS_RESERVATION_CONFLICT | NVME_STATUS_DNR)
#define INVALID (NVME_STATUS_INVALID_FIELD | NVME_STATUS_DNR)

static bool all_registrants_hold(enum nvme_reservation_type type)
{
	return type >= NVME_RTYPE_WRITE_EXCLUSIVE_ALL_REGISTRANTS;
}

static bool registrants_have_access(enum nvme_reservation_type type)
{
	return type >= NVME_RTYPE_WRITE_EXCLUSIVE_REGISTRANTS_ONLY;
}

const struct registrant *reservation_find(const struct reservation_state *state, const struct uuid *hostid)
{
	for (unsigned int i = 0; i < state->count; i++) {
		if (uuid_equal(&state->registrants[i].hostid, hostid))
			return &state->registrants[i];
	}
	return NULL;
}

bool reservation_is_holder(const struct reservation_state *state, const struct uuid *hostid)
{
	if (all_registrants_hold(state->type))
		return reservation_find(state, hostid);
	return state->type != NVME_RTYPE_NONE && uuid_equal(&state->holder, hostid);
}

bool reservation_allows_write(const struct reservation_state *state, const struct uuid *hostid)
{
	if (registrants_have_access(state->type))
		return reservation_find(state, hostid);
	return state->type == NVME_RTYPE_NONE || reservation_is_holder(state, hostid);
}

bool reservation_allows_read(const struct reservation_state *state, const struct uuid *hostid)
{
	/* The odd types are the Write Exclusive ones. */
	return state->type % 2 == 1 || reservation_allows_write(state, hostid);
}

/* Removes the registrants for which `goes` holds, and a reservation that is left without a holder. */
static unsigned int unregister(struct reservation_state *state, const struct reservation_change *change,
			       bool (*goes)(const struct registrant *, const struct reservation_change *))
{
	unsigned int before = state->count;

	state->count = 0;
	for (unsigned int i = 0; i < before; i++) {
		if (!goes(&state->registrants[i], change))
			state->registrants[state->count++] = state->registrants[i];
	}
	if (all_registrants_hold(state->type) ? state->count == 0 : !reservation_find(state, &state->holder))
		state->type = NVME_RTYPE_NONE;
	return before - state->count;
}

static bool is_issuer(const struct registrant *registrant, const struct reservation_change *change)
{
	return uuid_equal(&registrant->hostid, &change->hostid);
}

static bool is_other(const struct registrant *registrant, const struct reservation_change *change)
{
	return !is_issuer(registrant, change);
}

static bool has_victim_key(const struct registrant *registrant, const struct reservation_change *change)
{
	return registrant->key == change->other_key;
}

static bool is_other_with_victim_key(const struct registrant *registrant,
				     const struct reservation_change *change)
{
	return is_other(registrant, change) && has_victim_key(registrant, change);
}

static enum nvme_status set_key(struct reservation_state *state, const struct reservation_change *change)
{
	const struct registrant *known = reservation_find(state, &change->hostid);

	/* In a preempt, a key of 0 has a meaning of its own. */
	if (change->other_key == 0)
		return INVALID;
	if (!known && state->count == RESERVATION_MAX_REGISTRANTS)
		return NVME_STATUS_INTERNAL_ERROR | NVME_STATUS_DNR;
	state->registrants[known ? known - state->registrants : state->count++] =
		(struct registrant){ change->hostid, change->other_key };
	return NVME_STATUS_SUCCESS;
}

/*
 * Linux's ioctl has the meaning of SCSI's REGISTER: a new key of 0 unregisters, and with "ignore" any earlier
 * key is replaced. But many kernels choose between Register and Replace only by whether the old key is 0.
 */
static uint32_t registration_action(const struct reservation_change *change)
{
	uint32_t action = change->cdw10 & NVME_RESERVATION_ACTION;

	if (action == NVME_RREGA_REGISTER && (change->cdw10 & NVME_RESERVATION_IEKEY))
		action = NVME_RREGA_REPLACE;
	return action == NVME_RREGA_REPLACE && change->other_key == 0 ? NVME_RREGA_UNREGISTER : action;
}

static enum nvme_status change_registration(struct reservation_state *state,
					    const struct reservation_change *change,
					    struct reservation_notices *notices)
{
	const struct registrant *known = reservation_find(state, &change->hostid);
	bool key_passes = (change->cdw10 & NVME_RESERVATION_IEKEY) || (known && known->key == change->key);
	enum nvme_reservation_type type = state->type;

	switch (registration_action(change)) {
	case NVME_RREGA_REGISTER:
		return known && known->key != change->other_key ? CONFLICT : set_key(state, change);
	case NVME_RREGA_REPLACE:
		return key_passes ? set_key(state, change) : CONFLICT;
	case NVME_RREGA_UNREGISTER:
		if (!known || !key_passes)
			return CONFLICT;
		unregister(state, change, is_issuer);
		if (registrants_have_access(type) && state->type == NVME_RTYPE_NONE)
			notices->remaining = NVME_NOTIFICATION_RESERVATION_RELEASED;
		return NVME_STATUS_SUCCESS;
	default:
		return INVALID;
	}
}

static enum nvme_status apply_register(struct reservation_state *state,
				       const struct reservation_change *change,
				       struct reservation_notices *notices)
{
	uint64_t cptpl = nvme_field_get(change->cdw10, NVME_RESERVATION_CPTPL);

	if (cptpl == 1)
		return INVALID;

	enum nvme_status status = change_registration(state, change, notices);

	if (status)
		return status;
	/* Linux always asks for persistence, whether or not the namespace offers it. */
	if (cptpl != NVME_CPTPL_NO_CHANGE)
		state->persists = cptpl == NVME_CPTPL_PERSIST && change->can_persist;
	state->generation++;
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status preempt(struct reservation_state *state, const struct reservation_change *change,
				enum nvme_reservation_type type, struct reservation_notices *notices)
{
	enum nvme_reservation_type before = state->type;
	bool shared = all_registrants_hold(before);
	bool takes_over =
		shared ? change->other_key == 0
		       : before && reservation_find(state, &state->holder)->key == change->other_key;

	if (takes_over) {
		unregister(state, change, shared ? is_other : is_other_with_victim_key);
		state->type = type;
		state->holder = change->hostid;
		if (type != before)
			notices->remaining = NVME_NOTIFICATION_RESERVATION_RELEASED;
	} else if (before && change->other_key == 0) {
		return INVALID;
	} else if (unregister(state, change, has_victim_key) == 0) {
		return CONFLICT;
	}
	notices->removed = NVME_NOTIFICATION_REGISTRATION_PREEMPTED;
	state->generation++;
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status acquire(struct reservation_state *state, const struct reservation_change *change,
				enum nvme_reservation_type type)
{
	if (state->type != NVME_RTYPE_NONE)
		return reservation_is_holder(state, &change->hostid) && state->type == type
			       ? NVME_STATUS_SUCCESS
			       : CONFLICT;
	state->type = type;
	state->holder = change->hostid;
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status release(struct reservation_state *state, const struct reservation_change *change,
				enum nvme_reservation_type type, struct reservation_notices *notices)
{
	if (!reservation_is_holder(state, &change->hostid))
		return NVME_STATUS_SUCCESS;
	if (state->type != type)
		return INVALID;
	if (registrants_have_access(type))
		notices->remaining = NVME_NOTIFICATION_RESERVATION_RELEASED;
	state->type = NVME_RTYPE_NONE;
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status clear(struct reservation_state *state, struct reservation_notices *notices)
{
	state->type = NVME_RTYPE_NONE;
	state->count = 0;
	state->generation++;
	notices->removed = NVME_NOTIFICATION_RESERVATION_PREEMPTED;
	return NVME_STATUS_SUCCESS;
}

enum nvme_status reservation_apply(struct reservation_state *state, const struct reservation_change *change,
				   struct reservation_notices *notices)
{
	const struct registrant *issuer = reservation_find(state, &change->hostid);
	enum nvme_reservation_type type = nvme_field_get(change->cdw10, NVME_RESERVATION_RTYPE);
	uint32_t action = change->cdw10 & NVME_RESERVATION_ACTION;
	bool acquires = change->opcode == NVME_NVM_RESERVATION_ACQUIRE;

	*notices = (struct reservation_notices){ 0 };
	if (change->opcode == NVME_NVM_RESERVATION_REGISTER)
		return apply_register(state, change, notices);

	if ((change->cdw10 & NVME_RESERVATION_IEKEY) ||
	    action > (acquires ? NVME_RACQA_PREEMPT_AND_ABORT : NVME_RRELA_CLEAR) ||
	    (acquires && (type == NVME_RTYPE_NONE || type > NVME_RTYPE_EXCLUSIVE_ACCESS_ALL_REGISTRANTS)))
		return INVALID;
	if (!issuer || issuer->key != change->key)
		return CONFLICT;
	if (acquires)
		return action == NVME_RACQA_ACQUIRE ? acquire(state, change, type)
						    : preempt(state, change, type, notices);
	return action == NVME_RRELA_RELEASE ? release(state, change, type, notices) : clear(state, notices);
}
