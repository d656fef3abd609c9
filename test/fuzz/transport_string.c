/* Transport strings and the names in them. What is accepted has one spelling, which reads back the same. */
#include "fuzz.h"

#include "nvme/socket_address.h"
#include "util/text.h"

static void add_pair(FILE *stream, const char *key, const char *value)
{
	require(text_is_printable(value));
	if (value[0])
		fprintf(stream, "%s:%s ", key, value);
}

static char *spell(const struct nvme_transport_id *id)
{
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	require(stream);
	add_pair(stream, "trtype", nvme_trtype_name(id->address.trtype));
	add_pair(stream, "adrfam", id->address.adrfam ? nvme_adrfam_name(id->address.adrfam) : "");
	add_pair(stream, "traddr", id->address.traddr);
	add_pair(stream, "trsvcid", id->address.trsvcid);
	add_pair(stream, "subnqn", id->subnqn);
	add_pair(stream, "hostnqn", id->hostnqn);
	add_pair(stream, "hostaddr", id->hostaddr);
	add_pair(stream, "hostsvcid", id->hostsvcid);
	if (id->nsid)
		fprintf(stream, "ns:%u", id->nsid);
	require(fclose(stream) == 0);
	return text;
}

static void check_spelling(const struct nvme_transport_id *id)
{
	char shown[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_transport_id again;
	struct error error;
	char *first = spell(id);

	require(nvme_transport_id_parse(&again, first, &error) == 0);

	char *second = spell(&again);

	require(strcmp(first, second) == 0);
	require(nvme_address_equal(&id->address, &again.address));
	require(strstr(nvme_address_format(&id->address, shown), id->address.traddr));
	require(strstr(shown, id->address.trsvcid));
	free(first);
	free(second);
}

/* The conversion is numeric and asks no resolver. A zone would make it look for an interface. */
static void check_socket_address(const struct nvme_address *address)
{
	union socket_address binary;
	struct nvme_address again;
	struct error error;

	if (address->trtype == NVME_TRTYPE_PCIE || strchr(address->traddr, '%') ||
	    !succeeded(socket_address_from_nvme(&binary, address, &error), &error))
		return;
	socket_address_to_nvme(&binary, address->trtype, &again);
	require(nvme_address_equal(address, &again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = take_text(&(struct input){ data, size });
	struct nvme_transport_id id;
	struct error error;

	if (succeeded(nvme_transport_id_parse(&id, text, &error), &error)) {
		check_spelling(&id);
		check_socket_address(&id.address);
	} else {
		require(text_is_printable(error.message));
	}
	if (succeeded(nvme_nqn_check(text, &error), &error))
		require(strlen(text) <= NVME_NQN_MAX_LENGTH && text_is_printable(text));
	else
		require(text_is_printable(error.message));
	free(text);
	return 0;
}
