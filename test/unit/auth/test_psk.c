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
	struct psk_candidates accepted;

	assert_int_equal(auth_key_parse(&key, text, AUTH_KEY_TLS, &error), 0);
	assert_true(psk_derive(&offered, &key, scheme, HOSTNQN, SUBNQN));
	assert_string_equal(offered.identity, identity);
	text_from_bytes(found, offered.bytes, key.length);
	assert_string_equal(found, hexadecimal);
	assert_true(psk_derive_for(&accepted, &key, identity));
	assert_true(accepted.schemes & 1U << scheme);
	assert_memory_equal(accepted.bytes[scheme], offered.bytes, key.length);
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

/* From here on: what libnvme hands to add_key(). Releases 1.16 to 1.16.2 give these, and those above. */
static void version_1_gives_the_keys_of_libnvme_1_16(void **state)
{
	check(KEY_32, PSK_VERSION_1, "NVMe1R01" NAMES " iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU=",
	      "8FC3C0BADFD4C0C66FA3CA33AADD0314F85536CC9BC47338B60F3E6E563786CA");
	check(KEY_48, PSK_VERSION_1,
	      "NVMe1R02" NAMES " QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a",
	      "A2B2F943F479FC682555CEC89857C80ED004CE92F32A973D5764155BB7E36B17A85368A0666D250AFAC9282DDA2E62"
	      "CA");
	check(KEY_RETAINED, PSK_VERSION_1, "NVMe1R01" NAMES " quJVUJjp/BImWR0UQay/MjSfEgyAr6TyBOWybS/B404=",
	      "A45D08EE4639C7570729BB3E57E905E466A49A15ECE5401AF906830C4D3BDB0B");
}

/* Each release from 1.4 to 1.15, on OpenSSL 3.0.19, gives the keys of one scheme for each version. */
static void older_releases_of_libnvme_have_their_schemes(void **state)
{
	check(KEY_32, PSK_VERSION_0_LIBNVME_1_4, "NVMe0R01" NAMES,
	      "03186A88BB7A5CC1705025CDB2B75969816D73CF82F8D0D7B694E2929999C2E7");
	check(KEY_48, PSK_VERSION_0_LIBNVME_1_4, "NVMe0R02" NAMES,
	      "A393FAEEAE291EEA32086D3C14EB8C783ABEDD10DFE2D07B847AC5903A4FD9141E4C9F85712B6119579E3F8C914022"
	      "B6");
	check(KEY_32, PSK_VERSION_0_LIBNVME_1_7, "NVMe0R01" NAMES,
	      "09FB1983AC6D6D0353E7CAE4F23DADDD651C367FA347C59D9CF6936F5A83EAFB");
	check(KEY_48, PSK_VERSION_0_LIBNVME_1_7, "NVMe0R02" NAMES,
	      "2EE4754186A625B28A3936EF4A40D839C3AD958B2E017562EE07E2501F172CE999DC9C29033EA7EE33F814F192C13F"
	      "47");
	check(KEY_RETAINED, PSK_VERSION_0_LIBNVME_1_7, "NVMe0R01" NAMES,
	      "E2B16189378B34ADBA9FEC995AB479040CEDEC0BC7C6B47728EE4D8DE6FF52BA");
	check(KEY_32, PSK_VERSION_1_LIBNVME_1_7,
	      "NVMe1R01" NAMES " 66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM=",
	      "3A18E5F719D469D055102758A9C3C3A2F6F4E856F11C54D4C350ADFA449D8A3C");
	check(KEY_48, PSK_VERSION_1_LIBNVME_1_7,
	      "NVMe1R02" NAMES " RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz",
	      "62CFD49ACE938D85965C3D3950AAA1ECBC7749B4E72FDAD220BE08D22173E8BA047705C9B43B0166F6F97941372F5D"
	      "7F");
	check(KEY_32, PSK_VERSION_1_LIBNVME_1_11,
	      "NVMe1R01" NAMES " 66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM=",
	      "B9F5AB2A41BA6E72A23A12066302A2F775FA6C0942C8E0B18CA8AC07EDF305E2");
	check(KEY_48, PSK_VERSION_1_LIBNVME_1_11,
	      "NVMe1R02" NAMES " RsKmYJ3nAn1ApjjMloJFbAkLPivONDAX/xW327YBUsn2eGShXSjCZvBaOxscLqmz",
	      "FCEFE2E2A2E682B1447DCABF1EC268F78F08C63CD075753ABCC8BDA2C5C34D48D3014AA8D76AD80107E4F5C9F27E21"
	      "49");
	check(KEY_RETAINED, PSK_VERSION_1_LIBNVME_1_11,
	      "NVMe1R01" NAMES " quJVUJjp/BImWR0UQay/MjSfEgyAr6TyBOWybS/B404=",
	      "D50F6D3DD79345B6E8217744524DF5AC0DC66964FF70CC5FD18E1B9D57CE7FCF");
}

/* The same releases on OpenSSL 3.0.8. */
static void so_they_have_on_an_old_openssl(void **state)
{
	check(KEY_32, PSK_VERSION_0_LIBNVME_OLD_OPENSSL, "NVMe0R01" NAMES,
	      "C45FFD126B73C01299C932A315772290F626038B92CA2FF01248DE7807A160D8");
	check(KEY_48, PSK_VERSION_0_LIBNVME_OLD_OPENSSL, "NVMe0R02" NAMES,
	      "10A715CF116BA0C3068B2BA7278E7678BEBDCC77FCB4C0B7B509DEA46395881D6F90F408517C2C69E4F771F04F0FBC"
	      "D1");
	check(KEY_RETAINED, PSK_VERSION_0_LIBNVME_OLD_OPENSSL, "NVMe0R01" NAMES,
	      "16D719D9E86368C51E623A88159962AFE3800C91FE3BA77F63CBAC5CC46C5D07");
	check(KEY_32, PSK_VERSION_1_LIBNVME_1_7_OLD_OPENSSL,
	      "NVMe1R01" NAMES " mJUDthe4jhFVFSnaBaydV/EHJK6OvIuw8xap5IkTnG0=",
	      "BEA6EB0052262A67A56C1106C917DB9523B9CC7E61674ED712A90F5E20DDCF55");
	check(KEY_48, PSK_VERSION_1_LIBNVME_1_7_OLD_OPENSSL,
	      "NVMe1R02" NAMES " J6B5sIVRCNLtZutDfmNnfPeqOFbnewwc8KEkhcOcO0dAWfdJYe/DrMyIC7znu00M",
	      "9758AC216ECAF962BF42DB594D2845CCC0D70A42B2F913A80701DED8EBBD4EAB183927DD8D95AC2760B3E604BADC36"
	      "9E");
	check(KEY_32, PSK_VERSION_1_LIBNVME_1_11_OLD_OPENSSL,
	      "NVMe1R01" NAMES " mJUDthe4jhFVFSnaBaydV/EHJK6OvIuw8xap5IkTnG0=",
	      "1D822F4A3B1F3DA94354BC23C899A5DC8C1DB901D0E0604EC1AC5FB9476B4E80");
	check(KEY_48, PSK_VERSION_1_LIBNVME_1_11_OLD_OPENSSL,
	      "NVMe1R02" NAMES " J6B5sIVRCNLtZutDfmNnfPeqOFbnewwc8KEkhcOcO0dAWfdJYe/DrMyIC7znu00M",
	      "F5887CAC40CAFD177FDD53039D179A125800103F922E3D99E5847231B98B023CD663A97F717D05326E3933255DB961"
	      "00");
	check(KEY_RETAINED, PSK_VERSION_1_LIBNVME_1_11_OLD_OPENSSL,
	      "NVMe1R01" NAMES " quJVUJjp/BImWR0UQay/MjSfEgyAr6TyBOWybS/B404=",
	      "90782CC416C103D0BBD411D047219868FC293264DFD94907B40234E85EF7E869");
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
	struct psk_candidates candidates;

	assert_int_equal(auth_key_parse(&key, KEY_32, AUTH_KEY_TLS, &error), 0);
	for (size_t i = 0; i < ARRAY_SIZE(identities); i++)
		assert_false(psk_derive_for(&candidates, &key, identities[i]));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(version_0_gives_the_keys_of_spdk),
		cmocka_unit_test(version_1_gives_the_keys_of_libnvme_1_16),
		cmocka_unit_test(older_releases_of_libnvme_have_their_schemes),
		cmocka_unit_test(so_they_have_on_an_old_openssl),
		cmocka_unit_test(an_identity_that_is_not_exactly_the_keys_gets_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
