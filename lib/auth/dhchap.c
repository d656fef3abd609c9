/* The messages of DH-HMAC-CHAP: what both roles share, then the controller's, then the host's. */
#include "auth/dhchap.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#define NO_CRYPTO "OpenSSL failed"
#define MALFORMED "the peer's message is malformed"
#define BAD_VALUE "the peer's Diffie-Hellman value is not of the group"

/* From a random start, so that a restart repeats none; never 0. */
static bool next_sequence(le32 *sequence)
{
	static _Atomic uint32_t last;
	uint32_t value = 0;

	if (atomic_load(&last) == 0) {
		uint32_t start;

		if (!auth_random(&start, sizeof(start)))
			return false;
		atomic_compare_exchange_strong(&last, &value, start);
	}
	do
		value = atomic_fetch_add(&last, 1) + 1;
	while (value == 0);
	*sequence = to_le32(value);
	return true;
}

static enum nvme_auth_type type_of(enum nvme_auth_id id)
{
	return id >= NVME_AUTH_CHALLENGE && id <= NVME_AUTH_SUCCESS2 ? NVME_AUTH_TYPE_DHCHAP
								     : NVME_AUTH_TYPE_COMMON;
}

/* Overwrites the peer's message with the start of ours. */
static void *compose(struct dhchap *dhchap, enum nvme_auth_id id, size_t length)
{
	memset(&dhchap->message, 0, sizeof(dhchap->message));
	dhchap->message.header =
		(struct nvme_auth_header){ .auth_type = type_of(id), .auth_id = id, .t_id = dhchap->id };
	dhchap->length = length;
	dhchap->stage = id;
	dhchap->action = DHCHAP_SEND;
	return &dhchap->message;
}

static void fail(struct dhchap *dhchap, enum nvme_auth_explanation explanation, const char *reason)
{
	struct nvme_auth_failure *failure =
		compose(dhchap, dhchap->is_host ? NVME_AUTH_FAILURE2 : NVME_AUTH_FAILURE1, sizeof(*failure));

	failure->rcode = NVME_AUTH_RCODE_FAILURE;
	failure->rcodeex = explanation;
	dhchap->failure = reason;
}

static bool make_challenge(struct dhchap *dhchap)
{
	return next_sequence(&dhchap->sequence) &&
	       auth_random(dhchap->challenge, auth_hash_size(dhchap->hash));
}

/* Ties a key to its owner's name, unless the key says not to. */
static bool transform(struct auth_key *key, const char *nqn)
{
	const struct iovec parts[] = { auth_text(nqn), auth_text("NVMe-over-Fabrics") };
	struct iovec secret = { key->bytes, key->length };

	if (key->hash == NVME_AUTH_HASH_NONE)
		return true;
	key->length = auth_hash_size(key->hash);
	return auth_hmac(key->hash, secret, parts, ARRAY_SIZE(parts), key->bytes);
}

/* The answer of the host, or else of the controller, to a challenge. */
static bool respond(const struct dhchap *dhchap, bool of_host, const uint8_t *challenge, le32 sequence,
		    uint8_t *response)
{
	struct auth_key key = of_host ? dhchap->settings.host_key : dhchap->settings.controller_key;
	const char *own = of_host ? dhchap->hostnqn : dhchap->subnqn;
	size_t size = auth_hash_size(dhchap->hash);
	uint8_t augmented[AUTH_MAX_HASH_SIZE];
	uint8_t zero = 0;
	struct iovec parts[] = {
		{ (void *)challenge, size },
		{ &sequence, sizeof(sequence) },
		{ (void *)&dhchap->id, sizeof(dhchap->id) },
		{ &zero, 1 }, /* SC_C */
		auth_text(of_host ? "HostHost" : "Controller"),
		auth_text(own),
		{ &zero, 1 },
		auth_text(of_host ? dhchap->subnqn : dhchap->hostnqn),
	};
	bool good = transform(&key, own);

	if (good && dhchap->group != NVME_AUTH_GROUP_NULL) {
		good = auth_hmac(dhchap->hash, (struct iovec){ (void *)dhchap->session_key, size }, parts, 1,
				 augmented);
		parts[0].iov_base = augmented;
	}
	good = good && auth_hmac(dhchap->hash, (struct iovec){ key.bytes, key.length }, parts,
				 ARRAY_SIZE(parts), response);
	auth_key_wipe(&key);
	explicit_bzero(augmented, sizeof(augmented));
	return good;
}

/* Whether the peer has answered our challenge. */
static bool is_proof(const struct dhchap *dhchap, const uint8_t *response)
{
	uint8_t expected[AUTH_MAX_HASH_SIZE];
	bool good = respond(dhchap, !dhchap->is_host, dhchap->challenge, dhchap->sequence, expected) &&
		    auth_equal(expected, response, auth_hash_size(dhchap->hash));

	explicit_bzero(expected, sizeof(expected));
	return good;
}

static bool begin_exchange(struct dhchap *dhchap, uint8_t *public_value)
{
	if (dhchap->group == NVME_AUTH_GROUP_NULL)
		return true;
	dhchap->exchange = auth_exchange_begin(dhchap->group, public_value);
	return dhchap->exchange != NULL;
}

static bool finish_exchange(struct dhchap *dhchap, const uint8_t *value, size_t length)
{
	if (dhchap->group == NVME_AUTH_GROUP_NULL)
		return length == 0;
	return auth_exchange_finish(dhchap->exchange, (struct iovec){ (void *)value, length }, dhchap->hash,
				    dhchap->session_key);
}

static bool contains(unsigned int set, unsigned int id)
{
	return id < 32 && (set >> id & 1);
}

/* The controller */

/* Higher IDs are stronger. -1 if none is allowed. */
static int choose(const uint8_t *offered, size_t count, unsigned int allowed)
{
	int best = -1;

	for (size_t i = 0; i < count; i++) {
		if (contains(allowed, offered[i]))
			best = MAX(best, offered[i]);
	}
	return best;
}

/*
 * The smallest, but for the null group. Each queue does an exchange, which costs eleven times as much in
 * ffdhe8192 as in ffdhe2048. It makes no key for the data, and only keeps a recording from being of use.
 */
static int choose_group(const uint8_t *offered, size_t count, unsigned int allowed)
{
	for (unsigned int group = NVME_AUTH_GROUP_NULL + 1; allowed >> group; group++) {
		if (contains(allowed, group) && memchr(offered, (int)group, count))
			return (int)group;
	}
	return choose(offered, count, allowed);
}

static void send_challenge(struct dhchap *dhchap, enum nvme_auth_hash hash, enum nvme_auth_group group)
{
	size_t size = auth_hash_size(hash);
	struct nvme_auth_challenge *challenge =
		compose(dhchap, NVME_AUTH_CHALLENGE, sizeof(*challenge) + size + auth_group_size(group));

	dhchap->hash = hash;
	dhchap->group = group;
	if (!make_challenge(dhchap) || !begin_exchange(dhchap, challenge->values + size)) {
		fail(dhchap, NVME_AUTH_FAILED, NO_CRYPTO);
		return;
	}
	challenge->hl = (uint8_t)size;
	challenge->hashid = hash;
	challenge->dhgid = group;
	challenge->dhvlen = to_le16((uint16_t)auth_group_size(group));
	challenge->seqnum = dhchap->sequence;
	memcpy(challenge->values, dhchap->challenge, size);
}

static void take_offer(struct dhchap *dhchap, const struct nvme_auth_descriptor *offer)
{
	if (offer->halen > sizeof(offer->hashes) || offer->dhlen > sizeof(offer->groups)) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
		return;
	}

	int hash = choose(offer->hashes, offer->halen, dhchap->settings.hashes & AUTH_ALL_HASHES);
	int group = choose_group(offer->groups, offer->dhlen, dhchap->settings.groups & AUTH_ALL_GROUPS);

	if (hash < 0)
		fail(dhchap, NVME_AUTH_HASH_UNUSABLE, "the host offers none of dhchap_digests");
	else if (group < 0)
		fail(dhchap, NVME_AUTH_GROUP_UNUSABLE, "the host offers none of dhchap_dhgroups");
	else
		send_challenge(dhchap, hash, group);
}

static void take_negotiate(struct dhchap *dhchap, size_t length)
{
	const struct nvme_auth_negotiate *negotiate = (const void *)&dhchap->message;
	const struct nvme_auth_descriptor *offer = NULL;

	if (length < sizeof(*negotiate) + negotiate->napd * sizeof(*offer)) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
		return;
	}
	for (size_t i = 0; !offer && i < negotiate->napd; i++) {
		if (negotiate->descriptors[i].authid == NVME_AUTH_TYPE_DHCHAP)
			offer = &negotiate->descriptors[i];
	}
	if (negotiate->sc_c != 0)
		fail(dhchap, NVME_AUTH_CONCATENATION_MISMATCH,
		     "the host asks for secure channel concatenation, which is not offered");
	else if (!offer)
		fail(dhchap, NVME_AUTH_PROTOCOL_UNUSABLE, "the host does not offer DH-HMAC-CHAP");
	else if (!dhchap->settings.host_key.type)
		fail(dhchap, NVME_AUTH_FAILED, "there is no dhchap_key for the host");
	else
		take_offer(dhchap, offer);
}

static void send_success1(struct dhchap *dhchap, const struct nvme_auth_reply *reply)
{
	size_t size = auth_hash_size(dhchap->hash);
	uint8_t response[AUTH_MAX_HASH_SIZE] = { 0 };

	dhchap->is_host_proved = true;
	dhchap->is_two_way = reply->cvalid;
	if (dhchap->is_two_way && !respond(dhchap, false, reply->values + size, reply->seqnum, response)) {
		fail(dhchap, NVME_AUTH_FAILED, NO_CRYPTO);
		return;
	}

	struct nvme_auth_success1 *success =
		compose(dhchap, NVME_AUTH_SUCCESS1, sizeof(*success) + (dhchap->is_two_way ? size : 0));

	success->hl = (uint8_t)size;
	success->rvalid = dhchap->is_two_way;
	memcpy(success->response, response, size);
}

static bool is_proof_of_previous_key(struct dhchap *dhchap, const uint8_t *response)
{
	struct dhchap_settings *settings = &dhchap->settings;

	if (!settings->previous_host_key.type)
		return false;
	settings->host_key = settings->previous_host_key;
	settings->controller_key = settings->previous_controller_key;
	dhchap->has_previous_keys = is_proof(dhchap, response);
	return dhchap->has_previous_keys;
}

static void take_reply(struct dhchap *dhchap, size_t length)
{
	const struct nvme_auth_reply *reply = (const void *)&dhchap->message;
	size_t size = auth_hash_size(dhchap->hash);

	if (length < sizeof(*reply) + 2 * size + from_le16(reply->dhvlen) || reply->hl != size ||
	    reply->cvalid > 1 || (reply->cvalid && from_le32(reply->seqnum) == 0))
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
	else if (!finish_exchange(dhchap, reply->values + 2 * size, from_le16(reply->dhvlen)))
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, BAD_VALUE);
	else if (!is_proof(dhchap, reply->values) && !is_proof_of_previous_key(dhchap, reply->values))
		fail(dhchap, NVME_AUTH_FAILED, "the host's response is wrong: it has another dhchap_key");
	else if (reply->cvalid && auth_equal(reply->values + size, dhchap->challenge, size))
		fail(dhchap, NVME_AUTH_FAILED, "the host sent our own challenge back");
	else if (reply->cvalid && !dhchap->settings.controller_key.type)
		fail(dhchap, NVME_AUTH_FAILED,
		     "the host wants the controller's proof, but there is no dhchap_ctrlr_key for it");
	else
		send_success1(dhchap, reply);
}

/* The host */

static uint8_t list_set(unsigned int set, uint8_t *list)
{
	uint8_t count = 0;

	for (uint8_t id = 0; set >> id; id++) {
		if (contains(set, id))
			list[count++] = id;
	}
	return count;
}

static void send_reply(struct dhchap *dhchap, const struct nvme_auth_challenge *challenge)
{
	size_t size = auth_hash_size(dhchap->hash);
	size_t value_size = auth_group_size(dhchap->group);
	uint8_t value[AUTH_MAX_GROUP_SIZE] = { 0 };
	uint8_t response[AUTH_MAX_HASH_SIZE];
	bool is_prepared = begin_exchange(dhchap, value) && (!dhchap->is_two_way || make_challenge(dhchap));

	if (is_prepared && !finish_exchange(dhchap, challenge->values + size, from_le16(challenge->dhvlen))) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, BAD_VALUE);
	} else if (!is_prepared || !respond(dhchap, true, challenge->values, challenge->seqnum, response)) {
		fail(dhchap, NVME_AUTH_FAILED, NO_CRYPTO);
	} else {
		struct nvme_auth_reply *reply =
			compose(dhchap, NVME_AUTH_REPLY, sizeof(*reply) + 2 * size + value_size);

		reply->hl = (uint8_t)size;
		reply->cvalid = dhchap->is_two_way;
		reply->dhvlen = to_le16((uint16_t)value_size);
		reply->seqnum = dhchap->sequence;
		memcpy(reply->values, response, size);
		memcpy(reply->values + size, dhchap->challenge, size);
		memcpy(reply->values + 2 * size, value, value_size);
	}
}

static void take_challenge(struct dhchap *dhchap, size_t length)
{
	const struct nvme_auth_challenge *challenge = (const void *)&dhchap->message;

	if (!contains(dhchap->settings.hashes & AUTH_ALL_HASHES, challenge->hashid)) {
		fail(dhchap, NVME_AUTH_HASH_UNUSABLE,
		     "the target chose a hash that is not in dhchap_digests");
	} else if (!contains(dhchap->settings.groups & AUTH_ALL_GROUPS, challenge->dhgid)) {
		fail(dhchap, NVME_AUTH_GROUP_UNUSABLE,
		     "the target chose a group that is not in dhchap_dhgroups");
	} else if (challenge->hl != auth_hash_size(challenge->hashid) ||
		   length < sizeof(*challenge) + challenge->hl + from_le16(challenge->dhvlen)) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
	} else {
		dhchap->hash = challenge->hashid;
		dhchap->group = challenge->dhgid;
		send_reply(dhchap, challenge);
	}
}

static void take_success1(struct dhchap *dhchap, size_t length)
{
	const struct nvme_auth_success1 *success = (const void *)&dhchap->message;

	if (!dhchap->is_two_way)
		dhchap->action = DHCHAP_DONE;
	else if (!success->rvalid)
		fail(dhchap, NVME_AUTH_FAILED, "the target gave no proof of dhchap_ctrlr_key");
	else if (success->hl != auth_hash_size(dhchap->hash) || length < sizeof(*success) + success->hl)
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
	else if (!is_proof(dhchap, success->response))
		fail(dhchap, NVME_AUTH_FAILED,
		     "the target's response is wrong: it has another dhchap_ctrlr_key");
	else
		compose(dhchap, NVME_AUTH_SUCCESS2, sizeof(struct nvme_auth_success2));
}

/* The order of messages */

static void await(struct dhchap *dhchap, enum nvme_auth_id id)
{
	memset(&dhchap->message, 0, sizeof(dhchap->message));
	dhchap->stage = id;
	dhchap->action = DHCHAP_RECEIVE;
}

void dhchap_begin_controller(struct dhchap *dhchap, const struct dhchap_settings *settings,
			     const char *hostnqn, const char *subnqn)
{
	memset(dhchap, 0, sizeof(*dhchap));
	dhchap->settings = *settings;
	dhchap->hostnqn = hostnqn;
	dhchap->subnqn = subnqn;
	await(dhchap, NVME_AUTH_NEGOTIATE);
}

void dhchap_begin_host(struct dhchap *dhchap, const struct dhchap_settings *settings, const char *hostnqn,
		       const char *subnqn)
{
	static _Atomic uint16_t transactions;

	dhchap_begin_controller(dhchap, settings, hostnqn, subnqn);
	dhchap->is_host = true;
	dhchap->is_two_way = settings->controller_key.type != AUTH_KEY_NONE;
	dhchap->id = to_le16(atomic_fetch_add(&transactions, 1));

	struct nvme_auth_negotiate *negotiate = compose(
		dhchap, NVME_AUTH_NEGOTIATE, sizeof(*negotiate) + sizeof(struct nvme_auth_descriptor));
	struct nvme_auth_descriptor *offer = negotiate->descriptors;

	negotiate->napd = 1;
	offer->authid = NVME_AUTH_TYPE_DHCHAP;
	offer->halen = list_set(settings->hashes & AUTH_ALL_HASHES, offer->hashes);
	offer->dhlen = list_set(settings->groups & AUTH_ALL_GROUPS, offer->groups);
}

void dhchap_sent(struct dhchap *dhchap)
{
	if (dhchap->failure)
		dhchap->action = DHCHAP_FAILED;
	else if (dhchap->stage == (dhchap->is_two_way ? NVME_AUTH_SUCCESS2 : NVME_AUTH_SUCCESS1))
		dhchap->action = DHCHAP_DONE;
	else
		await(dhchap, dhchap->stage + 1);
}

static const char *explain_refusal(const struct dhchap *dhchap)
{
	const struct nvme_auth_failure *failure = (const void *)&dhchap->message;

	if (failure->rcodeex == NVME_AUTH_HASH_UNUSABLE)
		return "the two ends have no hash in common; compare their dhchap_digests";
	if (failure->rcodeex == NVME_AUTH_GROUP_UNUSABLE)
		return "the two ends have no group in common; compare their dhchap_dhgroups";
	if (failure->rcodeex != NVME_AUTH_FAILED)
		return "the peer found fault with our message";
	if (!dhchap->is_host)
		return "the host rejected the controller's response: it has another dhchap_ctrlr_key";
	if (dhchap->is_two_way)
		return "the target has another dhchap_key for this host, or no dhchap_ctrlr_key";
	return "the target has another dhchap_key for this host";
}

static bool is_message(const struct dhchap *dhchap, enum nvme_auth_id id)
{
	return dhchap->message.header.auth_id == id && dhchap->message.header.auth_type == type_of(id);
}

void dhchap_received(struct dhchap *dhchap, size_t length)
{
	errno = 0;
	if (dhchap->stage == NVME_AUTH_NEGOTIATE)
		dhchap->id = dhchap->message.header.t_id;

	if (length < sizeof(struct nvme_auth_failure) || length > sizeof(dhchap->message)) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, MALFORMED);
	} else if (is_message(dhchap, dhchap->is_host ? NVME_AUTH_FAILURE1 : NVME_AUTH_FAILURE2)) {
		dhchap->failure = explain_refusal(dhchap);
		dhchap->action = DHCHAP_FAILED;
	} else if (!is_message(dhchap, dhchap->stage)) {
		fail(dhchap, NVME_AUTH_INCORRECT_MESSAGE, "the peer's message is out of turn");
	} else if (from_le16(dhchap->message.header.t_id) != from_le16(dhchap->id)) {
		fail(dhchap, NVME_AUTH_INCORRECT_PAYLOAD, "the peer's message is of another transaction");
	} else if (dhchap->stage == NVME_AUTH_NEGOTIATE) {
		take_negotiate(dhchap, length);
	} else if (dhchap->stage == NVME_AUTH_CHALLENGE) {
		take_challenge(dhchap, length);
	} else if (dhchap->stage == NVME_AUTH_REPLY) {
		take_reply(dhchap, length);
	} else if (dhchap->stage == NVME_AUTH_SUCCESS1) {
		take_success1(dhchap, length);
	} else {
		dhchap->action = DHCHAP_DONE;
	}
	/* A calculation without memory looks like a wrong key or value. Only errno tells them apart. */
	if (dhchap->failure && dhchap->action == DHCHAP_SEND && errno == ENOMEM)
		fail(dhchap, NVME_AUTH_FAILED, "OpenSSL ran out of memory");
}

void dhchap_end(struct dhchap *dhchap)
{
	auth_exchange_free(dhchap->exchange);
	explicit_bzero(dhchap, sizeof(*dhchap));
}

struct iovec dhchap_command(struct dhchap *dhchap, struct nvme_command *command)
{
	bool sends = dhchap->action == DHCHAP_SEND;
	size_t length = sends ? dhchap->length : sizeof(dhchap->message);

	*command = (struct nvme_command){
		.opcode = NVME_OPCODE_FABRICS,
		.fctype = sends ? NVME_FABRICS_AUTHENTICATION_SEND : NVME_FABRICS_AUTHENTICATION_RECEIVE,
		.authentication = { .spsp0 = NVME_AUTH_SPSP,
				    .spsp1 = NVME_AUTH_SPSP,
				    .secp = NVME_SECP_AUTHENTICATION,
				    .length = to_le32((uint32_t)length) },
	};
	return (struct iovec){ &dhchap->message, length };
}
