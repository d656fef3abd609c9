/* Wire formats against bytes laid out by the specifications, names, and transport strings. */
#include "unit.h"

#include <errno.h>

#include "nvme/command.h"
#include "nvme/identify.h"
#include "nvme/registers.h"
#include "nvme/transport_id.h"

static void a_connect_command_has_the_specifications_bytes(void **state)
{
	static const uint8_t expected[64] = {
		0x7f, 0x40, 0x34,	 0x12, 0x01,	    [24] = 0x88, 0x77, 0x66, 0x55, 0x44,
		0x33, 0x22, 0x11,	 0x00, 0x04,	    0x01,	 0xdd, 0xcc, 0xbb, 0xaa,
		0x4f, 0x00, [42] = 0x03, 0x00, [44] = 0x7f, 0x00,	 0x04, 0x00, 0x10, 0x27,
	};
	struct nvme_command command;

	memset(&command, 0, sizeof(command));
	command.opcode = NVME_OPCODE_FABRICS;
	command.flags = NVME_PSDT_SGL;
	command.cid = to_le16(0x1234);
	command.fctype = NVME_FABRICS_CONNECT;
	command.dptr.sgl = nvme_sgl_keyed(NVME_SGL_KEYED_INVALIDATE, 0x1122334455667788, 0x10400, 0xaabbccdd);
	command.connect.qid = to_le16(3);
	command.connect.sqsize = to_le16(127);
	command.connect.cattr = NVME_CATTR_DISABLE_SQ_FLOW;
	command.connect.kato = to_le32(10000);
	assert_memory_equal(&command, expected, sizeof(expected));
	assert_int_equal(nvme_sgl_keyed_length(&command.dptr.sgl), 0x10400);
	assert_int_equal(nvme_command_direction(&command), NVME_DATA_TO_CONTROLLER);
}

static void a_status_lies_above_the_phase_tag(void **state)
{
	struct nvme_completion completion = { .status = to_le16(0x8505 | 0x8) };
	enum nvme_status status = NVME_STATUS_GUARD_CHECK_ERROR | NVME_STATUS_DNR;

	assert_int_equal(from_le16(nvme_status_to_wire(status)), 0x8504);
	assert_int_equal(nvme_completion_status(&completion), NVME_STATUS_ACCESS_DENIED | NVME_STATUS_DNR);
	assert_int_equal(nvme_status_type(status), NVME_SCT_MEDIA);
	assert_true(nvme_status_is_path_error(NVME_STATUS_ANA_TRANSITION | NVME_STATUS_CRD1));
}

static void a_status_is_named_for_its_kind_of_command(void **state)
{
	assert_string_equal(nvme_status_name(0x4080), "LBA Out of Range");
	assert_string_equal(nvme_status_name(0x182), "Attempted Write to Read Only Range");
	assert_string_equal(nvme_fabrics_status_name(0x182), "Connect Invalid Parameters");
	assert_string_equal(nvme_fabrics_status_name(0x002), "Invalid Field in Command");
	assert_string_equal(nvme_status_name(0x7c0), "Vendor Specific Status");
	assert_string_equal(nvme_status_name(0x5ff), "Unknown Status");
}

static void fields_and_doorbells_follow_cap(void **state)
{
	uint64_t cap = 0x004000220f0107ff;

	assert_int_equal(nvme_field_get(cap, NVME_CAP_MQES), 0x7ff);
	assert_int_equal(nvme_field_get(cap, NVME_CAP_TO), 15);
	assert_int_equal(nvme_field(NVME_CC_IOSQES, NVME_SQES) | nvme_field(NVME_CC_IOCQES, NVME_CQES),
			 0x460000);
	assert_int_equal(nvme_sq_doorbell_offset(cap, 1), 0x1020);
	assert_int_equal(nvme_cq_doorbell_offset(cap, 1), 0x1030);
}

static void the_upper_format_bits_count_only_beyond_16_formats(void **state)
{
	struct nvme_identify_namespace data = { .flbas = 0x21, .nlbaf = 15 };

	assert_ptr_equal(nvme_current_lba_format(&data), &data.lbaf[1]);
	data.nlbaf = 17;
	assert_ptr_equal(nvme_current_lba_format(&data), &data.lbaf[17]);
}

static void an_nqn_is_any_printable_name(void **state)
{
	static const char *const bad[] = { "", "a\tb", "nqn.2016-06.a\nb", "nqn.2016-06.a\xff" };
	char field[NVME_NQN_SIZE];
	struct error error;

	assert_int_equal(nvme_nqn_check(NVME_DISCOVERY_NQN, &error), 0);
	assert_int_equal(nvme_nqn_check("nqn.2014-08.local:nvme:esxi-1", &error), 0);
	assert_int_equal(nvme_nqn_check("my backups", &error), 0);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(nvme_nqn_check(bad[i], &error), -EINVAL);
	memset(field, 'a', sizeof(field));
	memcpy(field, NVME_DISCOVERY_NQN, sizeof(NVME_DISCOVERY_NQN) - 1);
	assert_int_equal(nvme_nqn_check(field, &error), -EINVAL);
	field[NVME_NQN_MAX_LENGTH] = '\0';
	assert_int_equal(nvme_nqn_check(field, &error), 0);
}

static void every_key_of_a_transport_string_is_read(void **state)
{
	struct nvme_transport_id id;
	struct error error;

	assert_int_equal(
		nvme_transport_id_parse(&id,
					" TrType=tcp\tadrfam:ipv6 traddr:::1 trsvcid=8009 subnqn:nqn.a:b=c "
					"hostnqn=nqn.d:e hostaddr:::1 hostsvcid:5 ns=7\r\n",
					&error),
		0);
	assert_int_equal(id.address.trtype, NVME_TRTYPE_TCP);
	assert_int_equal(id.address.adrfam, NVME_ADRFAM_IPV6);
	assert_string_equal(id.address.traddr, "::1");
	assert_string_equal(id.address.trsvcid, "8009");
	assert_string_equal(id.subnqn, "nqn.a:b=c");
	assert_string_equal(id.hostnqn, "nqn.d:e");
	assert_string_equal(id.hostaddr, "::1");
	assert_string_equal(id.hostsvcid, "5");
	assert_int_equal(id.nsid, 7);
}

static void a_uri_says_what_the_pairs_do_and_is_written_back(void **state)
{
	static const char *const cases[][3] = {
		{ "nvme+tcp://127.0.0.1:4421/nqn.a:b/7",
		  "trtype:TCP traddr:127.0.0.1 trsvcid:4421 subnqn:nqn.a:b ns:7" },
		{ " NVMe+RDMA://[0::1]/a%2fb\r\n", "trtype:RDMA traddr:::1 subnqn:a/b",
		  "nvme+rdma://[::1]:4420/a%2Fb" },
		{ "nvme+tcp://[fe80::1%25lo]:1", "trtype:TCP traddr:fe80::1%lo trsvcid:1" },
		{ "nvme+tcp://localhost/", "trtype:TCP traddr:localhost", "nvme+tcp://localhost:4420" },
		{ "nvme+tcp://localhost:1//2?adrfam=IPv6&hostnqn=h:%26&priority=3",
		  "trtype:TCP traddr:localhost trsvcid:1 ns:2 adrfam:IPv6 hostnqn:h:& priority:3" },
		{ "nvme+pcie://0000:04:00.0/2", "trtype:PCIe traddr:4:0.0 ns:2" },
	};
	struct nvme_transport_id from_uri;
	struct nvme_transport_id from_pairs;
	char text[NVME_URI_SIZE];
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *written = cases[i][2] ? cases[i][2] : cases[i][0];

		assert_int_equal(nvme_transport_id_parse(&from_uri, cases[i][0], &error), 0);
		assert_int_equal(nvme_transport_id_parse(&from_pairs, cases[i][1], &error), 0);
		assert_true(nvme_transport_id_same_path(&from_uri, &from_pairs));
		assert_string_equal(nvme_transport_id_format_uri(text, &from_uri), written);
		assert_string_equal(nvme_transport_id_format_uri(text, &from_pairs), written);
	}
}

static void an_address_has_one_spelling(void **state)
{
	static const char *const cases[][2] = {
		{ "trtype:TCP traddr:0x7f.1", "TCP 127.0.0.1:4420" },
		{ "trtype:TCP traddr:127.0.0.1", "TCP 127.0.0.1:4420" },
		{ "trtype:rdma traddr:[0:0::0001] trsvcid:04421", "RDMA [::1]:4421" },
		{ "trtype:TCP traddr:FE80::1%lo trsvcid:1", "TCP [fe80::1%lo]:1" },
		{ "trtype:TCP traddr:localhost", "TCP localhost:4420" },
		{ "trtype=PCIe traddr=0000.D8.00.1", "PCIe 0000:d8:00.1" },
		{ "trtype:pcie traddr:4:0.0", "PCIe 0000:04:00.0" },
		{ "trtype:PCIe traddr:10000:01:1f.7", "PCIe 10000:01:1f.7" },
	};
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_transport_id id;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(nvme_transport_id_parse(&id, cases[i][0], &error), 0);
		assert_string_equal(nvme_address_format(&id.address, text), cases[i][1]);
	}
}

static void a_bad_transport_string_gets_its_key_and_cause(void **state)
{
	static const char *const cases[][2] = {
		{ "", "trtype is missing" },
		{ "trtype:TCP", "traddr is missing" },
		{ "trtype:FC traddr:x", "trtype 'FC' is not supported" },
		{ "trtype:TCP trtype:TCP", "trtype is given twice" },
		{ "trtype:TCP traddr:", "traddr has no value" },
		{ "trtype:TCP port:1", "the key 'port' is unknown" },
		{ "trtype:TCP 127.0.0.1", "'127.0.0.1' is not of the form key:value" },
		{ "trtype:TCP traddr:127.0.0.1:4420", "traddr '127.0.0.1:4420' is neither" },
		{ "trtype:TCP traddr:127.0.1", "traddr '127.0.1' is neither" },
		{ "trtype:TCP adrfam:IPv4 traddr:::1", "is an IPv6 address, but adrfam is IPv4" },
		{ "trtype:TCP adrfam:IPv5", "adrfam 'IPv5' is not supported" },
		{ "trtype:TCP traddr:::1 trsvcid:65536", "trsvcid '65536' is not a port" },
		{ "trtype:TCP traddr:::1 ns:0", "ns '0' is not a namespace ID" },
		{ "trtype:TCP traddr:::1 subnqn:a\033b", "subnqn 'a\\x1" },
		{ "nvme+tcp:/a", "is not one word of the form" },
		{ "nvme+tcp://a/my disk", "is not one word of the form" },
		{ "nvme+fc://a", "trtype 'fc' is not supported" },
		{ "nvme+tcp:///n", "traddr has no value" },
		{ "nvme+tcp://::1/n", "put an IPv6 address in brackets" },
		{ "nvme+tcp://a/n%2", "subnqn has a '%' that encodes no character" },
		{ "nvme+tcp://a/n%00", "subnqn has a '%' that encodes no character" },
		{ "nvme+tcp://a/n%0a", "has a control character" },
		{ "nvme+tcp://a/n/1/2", "ns '1/2' is not a namespace ID" },
		{ "nvme+tcp://a/n?subnqn=m", "subnqn is given twice" },
		{ "trtype:PCIe traddr:0000:04:20.0", "is not a PCI address" },
		{ "trtype:PCIe traddr:0:0:0:0:0", "is not a PCI address" },
	};
	struct nvme_transport_id id;
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(nvme_transport_id_parse(&id, cases[i][0], &error), -EINVAL);
		assert_contains(error.message, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_connect_command_has_the_specifications_bytes),
		cmocka_unit_test(a_status_lies_above_the_phase_tag),
		cmocka_unit_test(a_status_is_named_for_its_kind_of_command),
		cmocka_unit_test(fields_and_doorbells_follow_cap),
		cmocka_unit_test(the_upper_format_bits_count_only_beyond_16_formats),
		cmocka_unit_test(an_nqn_is_any_printable_name),
		cmocka_unit_test(every_key_of_a_transport_string_is_read),
		cmocka_unit_test(a_uri_says_what_the_pairs_do_and_is_written_back),
		cmocka_unit_test(an_address_has_one_spelling),
		cmocka_unit_test(a_bad_transport_string_gets_its_key_and_cause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
