/* Keys as nvme-cli writes them, and DH-HMAC-CHAP between the two roles. The guest tests hold it to Linux. */
#include "unit.h"

#include <errno.h>

#include "auth/dhchap.h"
#include "util/text.h"

#define HOSTNQN "nqn.2016-06.io.example:host"
#define SUBNQN "nqn.2016-06.io.example:disk"

/* From nvme-cli 2.3. The first has the bytes 0 to 31. */
static const char *const made_by_nvme_cli[] = {
	"DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:",
	"DHHC-1:01:COOiTFmrEQjcf6b4vz1qTKm198LnJ6R7RdYFRZJQdf32gtiD:",
	"DHHC-1:02:0Q8ZjTk0bXkdVOjW3kk/Js5fodEoAO/Q5IIytoQBfYVMZxwA1apq3Ab4FNDpxtmUfqWKrw==:",
	("DHHC-1:03:Ejs2mKmDzxWh8dQ5ODVJj15wsNErjpK1L0kBx8ak7LjupRNuCmCmais0lk6gxylx7MCd6EHXa7dXnKnG43qkB+"
	 "85rvo=:"),
	"NVMeTLSkey-1:02:7e9wiZVYLK+rxC+pUekVv5gOCqlaSavWUvKeUVAq2OtRFWu1Q0XFpxzRZ8+URpmpbv5Ckg==:",
};

struct pair {
	struct dhchap host;
	struct dhchap controller;
};

static struct dhchap_settings settings_of(int host_key, int controller_key)
{
	struct dhchap_settings settings = { .hashes = AUTH_ALL_HASHES, .groups = 1U << NVME_AUTH_FFDHE2048 };
	struct error error;

	if (host_key >= 0)
		auth_key_parse(&settings.host_key, made_by_nvme_cli[host_key], AUTH_KEY_DHCHAP, &error);
	if (controller_key >= 0)
		auth_key_parse(&settings.controller_key, made_by_nvme_cli[controller_key], AUTH_KEY_DHCHAP,
			       &error);
	return settings;
}

static void begin(struct pair *pair, struct dhchap_settings host, struct dhchap_settings controller)
{
	dhchap_begin_host(&pair->host, &host, HOSTNQN, SUBNQN);
	dhchap_begin_controller(&pair->controller, &controller, HOSTNQN, SUBNQN);
}

static struct dhchap *sender_of(struct pair *pair)
{
	return pair->host.action == DHCHAP_SEND ? &pair->host : &pair->controller;
}

/* Moves up to `count` messages. */
static void advance(struct pair *pair, int count)
{
	for (; count > 0 && sender_of(pair)->action == DHCHAP_SEND; count--) {
		struct dhchap *from = sender_of(pair);
		struct dhchap *to = from == &pair->host ? &pair->controller : &pair->host;
		size_t length = from->length;
		bool listens = to->action == DHCHAP_RECEIVE;

		to->message = from->message;
		dhchap_sent(from);
		if (listens)
			dhchap_received(to, length);
	}
}

/* Returns a bit for each side that is content: 1 for the host, 2 for the controller. */
static int finish(struct pair *pair)
{
	advance(pair, 8);

	int content = (pair->host.action == DHCHAP_DONE) | (pair->controller.action == DHCHAP_DONE) << 1;

	dhchap_end(&pair->host);
	dhchap_end(&pair->controller);
	return content;
}

static void keys_of_nvme_cli_are_read_and_written_alike(void **state)
{
	char text[SECRET_SIZE];
	struct auth_key key;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(made_by_nvme_cli); i++) {
		assert_int_equal(auth_key_parse(&key, made_by_nvme_cli[i], AUTH_KEY_NONE, &error), 0);
		auth_key_format(&key, text);
		assert_string_equal(text, made_by_nvme_cli[i]);
	}
	assert_int_equal(auth_key_parse(&key, made_by_nvme_cli[0], AUTH_KEY_DHCHAP, &error), 0);
	assert_int_equal(key.length, 32);
	for (size_t i = 0; i < key.length; i++)
		assert_int_equal(key.bytes[i], i);
	assert_int_equal(auth_key_parse(&key, made_by_nvme_cli[0], AUTH_KEY_TLS, &error), -EINVAL);
}

static void a_key_that_is_cut_or_has_a_slip_is_refused_and_not_quoted(void **state)
{
	char text[SECRET_SIZE];
	struct auth_key key;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(made_by_nvme_cli); i++) {
		for (size_t at = 0; made_by_nvme_cli[i][at]; at++) {
			text_copy(text, sizeof(text), made_by_nvme_cli[i]);
			text[at] = text[at] == 'x' ? 'y' : 'x';
			assert_int_equal(auth_key_parse(&key, text, AUTH_KEY_NONE, &error), -EINVAL);
			assert_null(strstr(error.message, made_by_nvme_cli[i] + 40));
			text[at] = '\0';
			assert_int_equal(auth_key_parse(&key, text, AUTH_KEY_NONE, &error), -EINVAL);
			assert_int_equal(key.type, AUTH_KEY_NONE);
		}
	}
}

static void the_strongest_common_hash_and_the_smallest_group_are_used(void **state)
{
	struct pair pair;

	for (int group = NVME_AUTH_GROUP_NULL; group <= NVME_AUTH_FFDHE8192; group++) {
		struct dhchap_settings host = settings_of(group % 4, (group + 1) % 4);
		struct dhchap_settings controller = host;
		int hash = 1 + group % 3;

		host.groups = group ? (AUTH_ALL_GROUPS >> group << group) | 1U << NVME_AUTH_GROUP_NULL : 1U;
		controller.groups = AUTH_ALL_GROUPS;
		controller.hashes = (2U << hash) - 1;
		begin(&pair, host, controller);
		advance(&pair, 2);
		assert_int_equal(pair.host.group, group);
		assert_int_equal(pair.host.hash, hash);
		assert_int_equal(finish(&pair), 3);
	}
}

static void a_wrong_or_missing_key_contents_nobody(void **state)
{
	static const int cases[][5] = {
		{ 0, -1, 0, -1, 3 },  { 0, -1, 0, 1, 3 }, { 0, -1, 1, -1, 0 },
		{ 0, -1, -1, -1, 0 }, { 0, 1, 0, 2, 0 },  { 0, 1, 0, -1, 0 },
	};
	struct pair pair;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		begin(&pair, settings_of(cases[i][0], cases[i][1]), settings_of(cases[i][2], cases[i][3]));
		assert_int_equal(finish(&pair), cases[i][4]);
	}
}

static void a_message_of_an_earlier_transaction_proves_nothing(void **state)
{
	struct dhchap_settings settings = settings_of(1, 2);
	struct dhchap recorded;
	struct pair pair;

	settings.groups = 1U << NVME_AUTH_GROUP_NULL;
	/* The Reply, then Success1. */
	for (int before = 2; before <= 3; before++) {
		begin(&pair, settings, settings);
		advance(&pair, before);
		recorded = *sender_of(&pair);
		assert_int_equal(finish(&pair), 3);

		begin(&pair, settings, settings);
		advance(&pair, before);
		recorded.message.header.t_id = sender_of(&pair)->message.header.t_id;
		sender_of(&pair)->message = recorded.message;
		assert_int_equal(finish(&pair), 0);
	}
}

static void a_controller_cannot_leave_its_proof_out(void **state)
{
	struct pair pair;

	begin(&pair, settings_of(1, 2), settings_of(1, 2));
	advance(&pair, 3);
	((struct nvme_auth_success1 *)&pair.controller.message)->rvalid = 0;
	assert_int_equal(finish(&pair), 0);
}

static void values_outside_the_group_are_refused(void **state)
{
	uint8_t value[AUTH_MAX_GROUP_SIZE];
	uint8_t key[AUTH_MAX_HASH_SIZE];
	struct auth_exchange *exchange = auth_exchange_begin(NVME_AUTH_FFDHE2048, value);

	assert_true(auth_exchange_finish(exchange, (struct iovec){ value, 256 }, NVME_AUTH_SHA256, key));
	assert_false(auth_exchange_finish(exchange, (struct iovec){ value, 260 }, NVME_AUTH_SHA256, key));
	memset(value, 0xff, 256);
	assert_false(auth_exchange_finish(exchange, (struct iovec){ value, 256 }, NVME_AUTH_SHA256, key));
	memset(value, 0, 256);
	for (value[255] = 0; value[255] < 2; value[255]++)
		assert_false(
			auth_exchange_finish(exchange, (struct iovec){ value, 256 }, NVME_AUTH_SHA256, key));
	auth_exchange_free(exchange);
}

/* Under the sanitizers this is also the test that no length is trusted. */
static void damage_to_any_message_never_admits_a_wrong_key(void **state)
{
	uint64_t seed = 8;
	struct pair pair;

	for (int round = 0; round < 2000; round++) {
		struct dhchap_settings host = settings_of(0, 2);
		struct dhchap_settings controller = settings_of(1, 3);

		host.groups = controller.groups = round % 20 ? 1U : 2U;
		begin(&pair, host, controller);
		advance(&pair, (int)random_below(&seed, 4));

		struct dhchap *sender = sender_of(&pair);

		for (int i = 0; i < 3; i++)
			sender->message.bytes[random_below(&seed, 16)] =
				(uint8_t)random_next(&seed) >> round % 8;
		if (round % 4 == 0)
			sender->length = random_below(&seed, DHCHAP_MESSAGE_SIZE);
		assert_int_equal(finish(&pair), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_of_nvme_cli_are_read_and_written_alike),
		cmocka_unit_test(a_key_that_is_cut_or_has_a_slip_is_refused_and_not_quoted),
		cmocka_unit_test(the_strongest_common_hash_and_the_smallest_group_are_used),
		cmocka_unit_test(a_wrong_or_missing_key_contents_nobody),
		cmocka_unit_test(a_message_of_an_earlier_transaction_proves_nothing),
		cmocka_unit_test(a_controller_cannot_leave_its_proof_out),
		cmocka_unit_test(values_outside_the_group_are_refused),
		cmocka_unit_test(damage_to_any_message_never_admits_a_wrong_key),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
