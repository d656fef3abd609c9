/* Transport strings and the names in them. What is accepted has one spelling, which reads back the same. */
#include "fuzz.h"

#include "nvme/socket_address.h"
#include "nvme/transport_id.h"
#include "util/text.h"

static void check_spelling(const struct nvme_transport_id *id)
{
	char shown[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_transport_id again;
	struct error error;
	char first[NVME_URI_SIZE];
	char second[NVME_URI_SIZE];

	require(nvme_transport_id_parse(&again, nvme_transport_id_format_uri(first, id), &error) == 0);
	require(strcmp(first, nvme_transport_id_format_uri(second, &again)) == 0);
	require(again.nsid == id->nsid && strcmp(again.hostnqn, id->hostnqn) == 0);
	nvme_transport_id_format(first, id);
	if (strlen(first) < NVME_TRANSPORT_TEXT_SIZE - 1)
		require(nvme_transport_id_parse(&again, first, &error) == 0 &&
			nvme_transport_id_same_path(id, &again));
	require(nvme_address_equal(&id->address, &again.address));
	require(strstr(nvme_address_format(&id->address, shown), id->address.traddr));
	require(strstr(shown, id->address.trsvcid));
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
