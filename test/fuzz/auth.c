/*
 * Authentication. An input whose first byte is odd is the text of a key, a TLS identity or a list of names,
 * and is also read as a ClientHello's pre_shared_key extension.
 * Any other runs DH-HMAC-CHAP between our two roles, and alters the messages of both on their way.
 */
#include "fuzz.h"

#include "auth/client_hello.h"
#include "auth/dhchap.h"

#define HOSTNQN "nqn.2016-06.io.example:host"
#define SUBNQN "nqn.2016-06.io.example:disk"
#define LONGEST_TRANSACTION 5

/* One of 24 keys, which differ in their bytes, length or transform; or none. */
static struct auth_key take_key(struct input *input)
{
	uint8_t choice = take_byte(input);
	struct auth_key key = { .type = AUTH_KEY_DHCHAP,
				.hash = choice & 3,
				.length = 32 + (choice >> 3) % 3 * 16 };

	memset(key.bytes, choice & 4 ? 'a' : 'b', key.length);
	return choice & 0x80 ? (struct auth_key){ 0 } : key;
}

static bool is_same_key(const struct auth_key *a, const struct auth_key *b)
{
	return a->type && a->type == b->type && a->hash == b->hash && a->length == b->length &&
	       memcmp(a->bytes, b->bytes, a->length) == 0;
}

/* The large groups take most of a second between them, so only one value of the byte allows them. */
static struct dhchap_settings take_settings(struct input *input)
{
	struct dhchap_settings settings = { .host_key = take_key(input) };
	uint8_t groups = take_byte(input);

	settings.controller_key = take_key(input);
	settings.hashes = take_byte(input) & AUTH_ALL_HASHES;
	settings.groups = groups == 0xff ? AUTH_ALL_GROUPS : groups & 3U;
	return settings;
}

/* The low bits of a byte count the edits; its high bits cut the message, or put another in its place. */
static bool deliver(struct dhchap *from, struct dhchap *to, struct input *input)
{
	uint8_t choice = take_byte(input);
	size_t length = choice & 0xc0 ? take_number(input, 2) % (DHCHAP_MESSAGE_SIZE + 1) : from->length;

	require(from->length <= DHCHAP_MESSAGE_SIZE);
	memcpy(to->message.bytes, from->message.bytes, length);
	if (choice & 0x80) {
		take_bytes(input, to->message.bytes, length);
		to->message.header.t_id = from->message.header.t_id;
	}
	take_edits(input, choice & 7, to->message.bytes, length);
	dhchap_sent(from);
	dhchap_received(to, length);
	return choice & 0xc7;
}

/* Returns whether any message was altered. */
static bool converse(struct dhchap *host, struct dhchap *controller, struct input *input)
{
	bool altered = false;

	for (int count = 0; host->action == DHCHAP_SEND || controller->action == DHCHAP_SEND; count++) {
		struct dhchap *from = host->action == DHCHAP_SEND ? host : controller;
		struct dhchap *to = from == host ? controller : host;

		require(count <= LONGEST_TRANSACTION);
		if (to->action == DHCHAP_RECEIVE)
			altered |= deliver(from, to, input);
		else
			dhchap_sent(from);
	}
	return altered;
}

/* Nobody is believed without the key, whatever happens on the way; and with the keys, both are. */
static void fuzz_transaction(struct input input)
{
	struct dhchap_settings hosts = take_settings(&input);
	struct dhchap_settings controllers = take_settings(&input);
	bool host_is_true = is_same_key(&hosts.host_key, &controllers.host_key);
	bool controller_is_true =
		!hosts.controller_key.type || is_same_key(&hosts.controller_key, &controllers.controller_key);
	struct dhchap controller;
	struct dhchap host;

	/* A host without a key starts no transaction. */
	if (!hosts.host_key.type)
		return;
	dhchap_begin_host(&host, &hosts, HOSTNQN, SUBNQN);
	dhchap_begin_controller(&controller, &controllers, HOSTNQN, SUBNQN);

	bool altered = converse(&host, &controller, &input);
	bool can_agree = (hosts.hashes & controllers.hashes) && (hosts.groups & controllers.groups);

	require(controller.action != DHCHAP_DONE || host_is_true);
	require(host.action != DHCHAP_DONE || controller_is_true);
	require(host.action != DHCHAP_FAILED || host.failure);
	require(controller.action != DHCHAP_FAILED || controller.failure);
	if (!altered && can_agree && host_is_true && controller_is_true)
		require(host.action == DHCHAP_DONE && controller.action == DHCHAP_DONE);
	dhchap_end(&host);
	dhchap_end(&controller);
}

/* The other end finds the same key from the identity alone. */
static void check_identity(const struct auth_key *key, const char *text, enum psk_scheme scheme)
{
	struct psk_names names;
	struct psk_candidates found;
	struct psk psk;
	bool is_known = psk_derive_for(&found, key, text);

	if (!psk_read_names(text, &names)) {
		require(!is_known);
		return;
	}
	require(psk_derive(&psk, key, scheme, names.hostnqn, names.subnqn) ==
		psk_scheme_fits(scheme, names.hostnqn, names.subnqn));
	if (!psk_scheme_fits(scheme, names.hostnqn, names.subnqn))
		return;
	require((strcmp(psk.identity, text) == 0) == ((found.schemes & 1U << scheme) != 0));
	require(psk_derive_for(&found, key, psk.identity) && found.hash == psk.hash);
	require(memcmp(found.bytes[scheme], psk.bytes, auth_hash_size(psk.hash)) == 0);
}

/* Every offer is part of the input, and no binder that was made without the key is taken for one. */
static void check_offers(const struct auth_key *key, struct input input)
{
	struct iovec hello = { (void *)input.data, input.size };
	struct psk_candidates candidates;
	struct psk_offers offers;

	psk_read_offers(&offers, input.data, input.size);
	require(offers.count <= PSK_MAX_OFFERS && offers.binders_size <= input.size);
	for (size_t i = 0; i < offers.count; i++) {
		const struct psk_offer *offer = &offers.offers[i];
		size_t covered = input.size - offers.binders_size;

		require(offer->identity[0] &&
			memmem(input.data, covered, offer->identity, strlen(offer->identity)));
		require(memmem(input.data + covered, offers.binders_size, offer->binder,
			       MIN(offer->binder_length, sizeof(offer->binder))));
		if (psk_derive_for(&candidates, key, offer->identity))
			require((int)psk_choose(&candidates, &offers, i, hello) ==
				__builtin_ctz(candidates.schemes));
	}
}

static void fuzz_text(struct input input, uint8_t choice)
{
	struct auth_key tls = { .type = AUTH_KEY_TLS, .length = choice & 1 ? 48 : 32 };
	struct input whole = input;
	char *text = take_text(&input);
	char again[SECRET_SIZE];
	unsigned int set = 0;
	struct auth_key key;
	struct error error;

	if (succeeded(auth_key_parse(&key, text, choice % 3, &error), &error)) {
		auth_key_format(&key, again);
		require(strncmp(text, again, strlen(again)) == 0);
		require(choice % 3 == AUTH_KEY_NONE || key.type == choice % 3U);
	} else {
		require(key.type == AUTH_KEY_NONE && key.length == 0);
	}
	if (choice & 2)
		tls.hash = choice & 1 ? NVME_AUTH_SHA384 : NVME_AUTH_SHA256;
	check_identity(&tls, text, (choice >> 2) % PSK_SCHEMES);
	check_offers(&tls, whole);
	if (succeeded(auth_parse_hashes(text, &set, &error), &error))
		require(set && !(set & ~AUTH_ALL_HASHES));
	if (succeeded(auth_parse_groups(text, &set, &error), &error))
		require(set && !(set & ~AUTH_ALL_GROUPS));
	free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	uint8_t first = take_byte(&input);

	if (first & 1)
		fuzz_text(input, first / 2);
	else
		fuzz_transaction(input);
	return 0;
}
