/* Transport addresses: reading, checking and showing them. */
#include "nvme/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/defaults.h"
#include "util/text.h"

const char *nvme_trtype_name(enum nvme_trtype trtype)
{
	switch (trtype) {
	case NVME_TRTYPE_RDMA:
		return "RDMA";
	case NVME_TRTYPE_FC:
		return "FC";
	case NVME_TRTYPE_TCP:
		return "TCP";
	case NVME_TRTYPE_PCIE:
		return "PCIe";
	}
	return "unknown";
}

const char *nvme_adrfam_name(enum nvme_adrfam adrfam)
{
	static const char *const names[] = { "unspecified", "IPv4", "IPv6", "IB", "FC" };

	return (size_t)adrfam < ARRAY_SIZE(names) ? names[adrfam] : "unknown";
}

int nvme_refuse_value(struct error *error, const char *key, const char *value, const char *cause)
{
	char shown[NVME_TRADDR_SIZE];

	text_escape(shown, sizeof(shown), value);
	return error_set(error, -EINVAL, "%s '%s' %s", key, shown, cause);
}

int nvme_trtype_parse(enum nvme_trtype *trtype, const char *name, struct error *error)
{
	static const enum nvme_trtype known[] = { NVME_TRTYPE_TCP, NVME_TRTYPE_RDMA, NVME_TRTYPE_PCIE };

	for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
		if (strcasecmp(name, nvme_trtype_name(known[i])) == 0) {
			*trtype = known[i];
			return 0;
		}
	}
	return nvme_refuse_value(error, "trtype", name, "is not supported: use TCP, RDMA or PCIe");
}

int nvme_adrfam_parse(enum nvme_adrfam *adrfam, const char *name, struct error *error)
{
	for (enum nvme_adrfam known = NVME_ADRFAM_IPV4; known <= NVME_ADRFAM_IB; known++) {
		if (strcasecmp(name, nvme_adrfam_name(known)) == 0) {
			*adrfam = known;
			return 0;
		}
	}
	return nvme_refuse_value(error, "adrfam", name, "is not supported: use IPv4 or IPv6");
}

/* [domain:]bus:device.function. Dots may stand for the colons, at which fio would split a file name. */
static bool read_pci_address(const char *text, unsigned long parts[static 4])
{
	size_t count = 0;

	for (;; text++) {
		size_t digits = strspn(text, HEX_DIGITS);

		if (digits == 0 || digits > 8 || count == 4)
			return false;
		parts[count++] = strtoul(text, NULL, 16);
		text += digits;
		if (*text != ':' && *text != '.')
			break;
	}
	if (*text != '\0' || count < 3)
		return false;
	if (count == 3) {
		memmove(parts + 1, parts, 3 * sizeof(*parts));
		parts[0] = 0;
	}
	return parts[1] <= 0xff && parts[2] <= 0x1f && parts[3] <= 7;
}

static int normalize_pci(struct nvme_address *address, struct error *error)
{
	unsigned long parts[4];

	if (!read_pci_address(address->traddr, parts))
		return nvme_refuse_value(error, "traddr", address->traddr,
					 "is not a PCI address such as 0000:04:00.0");
	*address = (struct nvme_address){ .trtype = NVME_TRTYPE_PCIE };
	snprintf(address->traddr, sizeof(address->traddr), "%04lx:%02lx:%02lx.%lx", parts[0], parts[1],
		 parts[2], parts[3]);
	return 0;
}

/* Rewrites a numeric address, which may have brackets and a "%zone". Returns its family, if it is one. */
static enum nvme_adrfam normalize_numeric(char traddr[static NVME_TRADDR_SIZE])
{
	size_t length = strlen(traddr);
	bool bracketed = length > 2 && traddr[0] == '[' && traddr[length - 1] == ']';
	char host[NVME_TRADDR_SIZE];
	char canonical[INET6_ADDRSTRLEN];
	struct in6_addr binary;

	if (inet_pton(AF_INET, traddr, &binary) == 1)
		return NVME_ADRFAM_IPV4;
	text_copy(host, bracketed ? length - 1 : sizeof(host), bracketed ? traddr + 1 : traddr);

	char *zone = host;

	strsep(&zone, "%");
	if (inet_pton(AF_INET6, host, &binary) != 1)
		return NVME_ADRFAM_NONE;
	inet_ntop(AF_INET6, &binary, canonical, sizeof(canonical));
	snprintf(traddr, NVME_TRADDR_SIZE, "%s%s%s", canonical, zone ? "%" : "", zone ? zone : "");
	return NVME_ADRFAM_IPV6;
}

/* Digits and dots alone are a mistyped IPv4 address, which a resolver might still make something of. */
static bool is_host_name(const char *text)
{
	return text[strspn(text, "0123456789.")] != '\0' && !strpbrk(text, ":[]/% ");
}

/* To a resolver "0x7f.1" is no name but 127.0.0.1, so it must compare and show as that. */
static enum nvme_adrfam normalize_hexadecimal(char traddr[static NVME_TRADDR_SIZE])
{
	struct in_addr binary;

	if (!inet_aton(traddr, &binary))
		return NVME_ADRFAM_NONE;
	inet_ntop(AF_INET, &binary, traddr, NVME_TRADDR_SIZE);
	return NVME_ADRFAM_IPV4;
}

int nvme_port_normalize(char port[NVME_TRSVCID_SIZE], const char *key, struct error *error)
{
	uint64_t number;

	if (!text_to_number(port, UINT16_MAX, &number))
		return nvme_refuse_value(error, key, port, "is not a port number from 0 to 65535");
	snprintf(port, NVME_TRSVCID_SIZE, "%u", (unsigned int)number);
	return 0;
}

int nvme_address_normalize(struct nvme_address *address, struct error *error)
{
	if (address->traddr[0] == '\0')
		return error_set(error, -EINVAL, "traddr is missing");
	if (address->trtype == NVME_TRTYPE_PCIE)
		return normalize_pci(address, error);

	enum nvme_adrfam family = normalize_numeric(address->traddr);

	if (!text_is_printable(address->traddr) || (!family && !is_host_name(address->traddr)))
		return nvme_refuse_value(error, "traddr", address->traddr,
					 "is neither an IP address nor a host name");
	if (!family)
		family = normalize_hexadecimal(address->traddr);
	if (!address->adrfam)
		address->adrfam = family;
	if (family && family != address->adrfam)
		return error_set(error, -EINVAL, "traddr '%s' is an %s address, but adrfam is %s",
				 address->traddr, nvme_adrfam_name(family),
				 nvme_adrfam_name(address->adrfam));
	if (address->trsvcid[0] == '\0')
		text_copy(address->trsvcid, sizeof(address->trsvcid), NVME_DEFAULT_PORT);
	return nvme_port_normalize(address->trsvcid, "trsvcid", error);
}

bool nvme_address_implies_family(const struct nvme_address *address)
{
	struct nvme_address copy = *address;

	return !copy.adrfam || normalize_numeric(copy.traddr) == copy.adrfam;
}

bool nvme_address_equal(const struct nvme_address *a, const struct nvme_address *b)
{
	return a->trtype == b->trtype && a->adrfam == b->adrfam && strcasecmp(a->traddr, b->traddr) == 0 &&
	       strcmp(a->trsvcid, b->trsvcid) == 0;
}

bool nvme_traddr_is_loopback(const char *traddr)
{
	struct in6_addr ipv6;
	struct in_addr ipv4;

	if (inet_pton(AF_INET, traddr, &ipv4) == 1)
		return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return inet_pton(AF_INET6, traddr, &ipv6) == 1 &&
	       (IN6_IS_ADDR_LOOPBACK(&ipv6) ||
		(IN6_IS_ADDR_V4MAPPED(&ipv6) && ipv6.s6_addr[12] == IN_LOOPBACKNET));
}

const char *nvme_address_format(const struct nvme_address *address, char text[NVME_ADDRESS_TEXT_SIZE])
{
	const char *format = strchr(address->traddr, ':') ? "%s [%s]:%s" : "%s %s:%s";

	snprintf(text, NVME_ADDRESS_TEXT_SIZE, address->trsvcid[0] ? format : "%s %s%s",
		 nvme_trtype_name(address->trtype), address->traddr, address->trsvcid);
	return text;
}
