/* The keys of TLS against values that other implementations have computed. */
#include "unit.h"

#include "auth/psk.h"
#include "util/text.h"

/* The first is the example in the NVMe/TCP specification. */
#define KEY_32 "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define KEY_48 "NVMeTLSkey-1:02:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/w0S89ELi3W2LxIcLXVsDn8kXZQ==:"
#define KEY_RETAINED "NVMeTLSkey-1:00:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define HOSTNQN "nqn.psk-test-host"
#define SUBNQN "nqn.psk-test-subsys"
#define NAMES " " HOSTNQN " " SUBNQN

static void check(const char *text, enum psk_scheme scheme, const char *identity, const char *hexadecimal)
{
	char found[2 * sizeof(((struct psk *)0)->bytes) + 1];
	struct auth_key key;
	struct error error;
	struct psk offered;
	struct psk accepted;

	assert_int_equal(auth_key_parse(&key, text, AUTH_KEY_TLS, &error), 0);
	assert_true(psk_derive(&offered, &key, scheme, HOSTNQN, SUBNQN));
	assert_string_equal(offered.identity, identity);
	text_from_bytes(found, offered.bytes, key.length);
	assert_string_equal(found, hexadecimal);
	assert_true(psk_derive_for(&accepted, &key, identity));
	assert_memory_equal(accepted.bytes, offered.bytes, key.length);
}

/* What the functions of SPDK v26.05 return. */
static void version_0_gives_the_keys_of_spdk(void **state)
{
	check(KEY_32, PSK_VERSION_0, "NVMe0R01" NAMES,
	      "05C6503551AD136E6EE32E6EEB3F6D500B69701D84EC71E328F65C7F51566F68");
	check(KEY_48, PSK_VERSION_0, "NVMe0R02" NAMES,
	      "F42BA63824CDFE421914C582921F85B5B5B7E2D4DF084CAEEDC9BE20B212E8BB0FE8A23E9D59A1C8FC6449DA4970A7"
	      "8D");
	check(KEY_RETAINED, PSK_VERSION_0, "NVMe0R01" NAMES,
	      "EC85300BA827726BD3BC4FC07F3A34AEC5FE7C8CCAC05FEFC2F021C74E0DF9EF");
}

/* The identities are those that libnvme's tests expect; the keys are what its functions return. */
static void version_1_gives_the_identities_and_keys_of_libnvme(void **state)
{
	check(KEY_32, PSK_VERSION_1, "NVMe1R01" NAMES " iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU=",
	      "8FC3C0BADFD4C0C66FA3CA33AADD0314F85536CC9BC47338B60F3E6E563786CA");
	check(KEY_48, PSK_VERSION_1,
	      "NVMe1R02" NAMES " QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a",
	      "A2B2F943F479FC682555CEC89857C80ED004CE92F32A973D5764155BB7E36B17A85368A0666D250AFAC9282DDA2E62"
	      "CA");
	check(KEY_32, PSK_VERSION_1_OLD_LIBNVME,
	      "NVMe1R01" NAMES " 66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM=",
	      "B9F5AB2A41BA6E72A23A12066302A2F775FA6C0942C8E0B18CA8AC07EDF305E2");
	check(KEY_48, PSK_VERSION_1_OLD_LIBNVME,
	      "NVMe1R02" NAMES " RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz",
	      "FCEFE2E2A2E682B1447DCABF1EC268F78F08C63CD075753ABCC8BDA2C5C34D48D3014AA8D76AD80107E4F5C9F27E21"
	      "49");
}

static void an_identity_that_is_not_exactly_the_keys_gets_none(void **state)
{
	static const char *const identities[] = {
		"",
		"NVMe0R01",
		"NVMe0R01 " HOSTNQN,
		"NVMe0R01 " HOSTNQN " ",
		"NVMe0R02" NAMES,
		"NVMe0G01" NAMES,
		"NVMe2R01" NAMES,
		"NVMe1R01" NAMES,
		"NVMe0R01" NAMES " more",
		"NVMe1R01" NAMES " iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEV=",
	};
	struct auth_key key;
	struct error error;
	struct psk psk;

	assert_int_equal(auth_key_parse(&key, KEY_32, AUTH_KEY_TLS, &error), 0);
	for (size_t i = 0; i < ARRAY_SIZE(identities); i++)
		assert_false(psk_derive_for(&psk, &key, identities[i]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(version_0_gives_the_keys_of_spdk),
		cmocka_unit_test(version_1_gives_the_identities_and_keys_of_libnvme),
		cmocka_unit_test(an_identity_that_is_not_exactly_the_keys_gets_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
