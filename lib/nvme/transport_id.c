/* Reading and writing transport strings, as key:value pairs and as URIs. */
#include "nvme/transport_id.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "nvme/command.h"
#include "util/text.h"

#define SPACE " \t\r\n"
#define URI_SCHEME "nvme+"

enum key {
	KEY_TRTYPE,
	KEY_ADRFAM,
	KEY_TRADDR,
	KEY_TRSVCID,
	KEY_SUBNQN,
	KEY_HOSTNQN,
	KEY_HOSTADDR,
	KEY_HOSTSVCID,
	KEY_NS,
	KEY_PRIORITY,
	KEY_COUNT,
};

static const char *const key_names[KEY_COUNT] = { "trtype",  "adrfam",	 "traddr",    "trsvcid", "subnqn",
						  "hostnqn", "hostaddr", "hostsvcid", "ns",	 "priority" };

static int set_text(char *field, size_t size, enum key key, const char *value, struct error *error)
{
	if (!text_copy(field, size, value))
		return error_set(error, -EINVAL, "%s is longer than %zu bytes", key_names[key], size - 1);
	return 0;
}

/* Any printable name will do: Linux's target serves subsystems with names such as "testnqn". */
static int set_nqn(char *field, enum key key, const char *value, struct error *error)
{
	return set_text(field, NVME_NQN_MAX_LENGTH + 1, key, value, error);
}

static int set_nsid(uint32_t *nsid, const char *value, struct error *error)
{
	uint64_t number;

	if (!text_to_number(value, NVME_NSID_ALL - 1, &number) || number == 0)
		return nvme_refuse_value(error, "ns", value, "is not a namespace ID, a number from 1");
	*nsid = (uint32_t)number;
	return 0;
}

static int set_priority(uint32_t *priority, const char *value, struct error *error)
{
	uint64_t number;

	if (!text_to_number(value, INT32_MAX, &number))
		return nvme_refuse_value(error, "priority", value,
					 "is not a socket priority, a number from 0");
	*priority = (uint32_t)number;
	return 0;
}

static int set_value(struct nvme_transport_id *id, enum key key, const char *value, struct error *error)
{
	switch (key) {
	case KEY_TRTYPE:
		return nvme_trtype_parse(&id->address.trtype, value, error);
	case KEY_ADRFAM:
		return nvme_adrfam_parse(&id->address.adrfam, value, error);
	case KEY_TRADDR:
		return set_text(id->address.traddr, NVME_TRADDR_SIZE, key, value, error);
	case KEY_TRSVCID:
		return set_text(id->address.trsvcid, NVME_TRSVCID_SIZE, key, value, error);
	case KEY_SUBNQN:
		return set_nqn(id->subnqn, key, value, error);
	case KEY_HOSTNQN:
		return set_nqn(id->hostnqn, key, value, error);
	case KEY_HOSTADDR:
		return set_text(id->hostaddr, NVME_TRADDR_SIZE, key, value, error);
	case KEY_HOSTSVCID:
		if (set_text(id->hostsvcid, NVME_TRSVCID_SIZE, key, value, error))
			return error->code;
		return nvme_port_normalize(id->hostsvcid, key_names[key], error);
	case KEY_PRIORITY:
		return set_priority(&id->priority, value, error);
	default:
		return set_nsid(&id->nsid, value, error);
	}
}

struct parser {
	struct nvme_transport_id *id;
	bool seen[KEY_COUNT];
	bool is_uri;
	struct error *error;
};

/* RFC 3986, section 2.1. Fails for a broken escape, and for %00. */
static bool percent_decode(char *text)
{
	char *out = text;

	for (const char *in = text; *in; in++) {
		uint8_t byte = (uint8_t)*in;

		if (byte == '%') {
			if (strspn(in + 1, HEX_DIGITS) < 2 ||
			    !text_to_bytes((char[]){ in[1], in[2], '\0' }, &byte, 1) || byte == 0)
				return false;
			in += 2;
		}
		*out++ = (char)byte;
	}
	*out = '\0';
	return true;
}

static int read_value(struct parser *parser, enum key key, char *value)
{
	if (parser->seen[key])
		return error_set(parser->error, -EINVAL, "%s is given twice", key_names[key]);
	parser->seen[key] = true;
	if (*value == '\0')
		return error_set(parser->error, -EINVAL, "%s has no value", key_names[key]);
	if (parser->is_uri && !percent_decode(value))
		return error_set(parser->error, -EINVAL,
				 "%s has a '%%' that encodes no character: write %%25", key_names[key]);
	if (!text_is_printable(value))
		return nvme_refuse_value(parser->error, key_names[key], value,
					 "has a control character or is not UTF-8");
	return set_value(parser->id, key, value, parser->error);
}

/* Only the first separator counts, since NQNs, IPv6 addresses and PCI addresses have colons. */
static int read_pair(struct parser *parser, char *pair)
{
	char *value = pair;
	enum key key = KEY_TRTYPE;

	strsep(&value, ":=");
	if (!value)
		return nvme_refuse_value(parser->error, "the word", pair, "is not of the form key:value");
	while (key < KEY_COUNT && strcasecmp(pair, key_names[key]) != 0)
		key++;
	if (key == KEY_COUNT)
		return nvme_refuse_value(
			parser->error, "the key", pair,
			"is unknown: use trtype, adrfam, traddr, trsvcid, subnqn, hostnqn, hostaddr, "
			"hostsvcid, priority or ns; or a URI such as nvme+tcp://HOST:PORT/NQN/NSID");
	return read_value(parser, key, value);
}

static int read_pairs(struct parser *parser, char *text, const char *separators)
{
	char *rest;

	for (char *pair = strtok_r(text, separators, &rest); pair; pair = strtok_r(NULL, separators, &rest)) {
		if (read_pair(parser, pair))
			return parser->error->code;
	}
	return 0;
}

/* HOST, HOST:PORT, [IPV6]:PORT, or a PCI address. */
static int read_authority(struct parser *parser, char *host)
{
	char *bracket = strchr(host, ']');
	char *port = strchr(bracket ? bracket : host, ':');

	if (!port || parser->id->address.trtype == NVME_TRTYPE_PCIE)
		return read_value(parser, KEY_TRADDR, host);
	if (strchr(port + 1, ':'))
		return nvme_refuse_value(parser->error, "the address", host,
					 "has several colons: put an IPv6 address in brackets");
	*port++ = '\0';
	return read_value(parser, KEY_TRADDR, host) ? parser->error->code
						    : read_value(parser, KEY_TRSVCID, port);
}

/* nvme+TRANSPORT://HOST:PORT/NQN/NSID?KEY=VALUE&KEY=VALUE. PCIe has neither a port nor an NQN. */
static int read_uri(struct parser *parser, char *uri)
{
	char *end = uri + strcspn(uri, SPACE);
	char *path = strstr(uri, "://");

	parser->is_uri = true;
	if (!path || end[strspn(end, SPACE)] != '\0')
		return nvme_refuse_value(parser->error, "the URI", uri,
					 "is not one word of the form nvme+tcp://HOST:PORT/NQN/NSID");
	*end = *path = '\0';

	char *query = path + strlen("://");

	path = strsep(&query, "?");
	if (read_value(parser, KEY_TRTYPE, uri + strlen(URI_SCHEME)) ||
	    read_authority(parser, strsep(&path, "/")))
		return parser->error->code;

	char *nqn = parser->id->address.trtype == NVME_TRTYPE_PCIE ? NULL : strsep(&path, "/");

	if ((nqn && *nqn && read_value(parser, KEY_SUBNQN, nqn)) ||
	    (path && *path && read_value(parser, KEY_NS, path)))
		return parser->error->code;
	return query ? read_pairs(parser, query, "&") : 0;
}

bool nvme_is_uri(const char *text)
{
	return strncasecmp(text, URI_SCHEME, strlen(URI_SCHEME)) == 0;
}

int nvme_transport_id_parse(struct nvme_transport_id *id, const char *text, struct error *error)
{
	struct parser parser = { .id = id, .error = error };
	char copy[NVME_URI_SIZE];

	*id = (struct nvme_transport_id){ 0 };
	if (!text_copy(copy, sizeof(copy), text + strspn(text, SPACE)))
		return error_set(error, -EINVAL, "the transport string is longer than %zu bytes",
				 sizeof(copy) - 1);
	if (nvme_is_uri(copy) ? read_uri(&parser, copy) : read_pairs(&parser, copy, SPACE))
		return error->code;
	if (!parser.seen[KEY_TRTYPE])
		return error_set(error, -EINVAL,
				 "trtype is missing: add trtype:TCP, trtype:RDMA or trtype:PCIe");
	return nvme_address_normalize(&id->address, error);
}

/* What stays as it is needs no quoting in a shell either. */
static void append_encoded(char text[NVME_URI_SIZE], const char *before, const char *value)
{
	text_append(text, NVME_URI_SIZE, before);
	for (const unsigned char *each = (const unsigned char *)value; *each; each++) {
		bool is_plain = isascii(*each) && (isalnum(*each) || strchr("-._:@+,", *each));
		char encoded[sizeof("%FF")];

		snprintf(encoded, sizeof(encoded), is_plain ? "%c" : "%%%02X", *each);
		text_append(text, NVME_URI_SIZE, encoded);
	}
}

static void append_query(char text[NVME_URI_SIZE], const struct nvme_transport_id *id)
{
	char priority[sizeof("4294967295")];
	const char *const values[KEY_COUNT] = {
		[KEY_ADRFAM] = nvme_address_implies_family(&id->address)
				       ? NULL
				       : nvme_adrfam_name(id->address.adrfam),
		[KEY_HOSTNQN] = id->hostnqn,
		[KEY_HOSTADDR] = id->hostaddr,
		[KEY_HOSTSVCID] = id->hostsvcid,
		[KEY_PRIORITY] = id->priority ? priority : NULL,
	};

	snprintf(priority, sizeof(priority), "%u", id->priority);
	for (size_t key = 0; key < KEY_COUNT; key++) {
		if (!values[key] || !values[key][0])
			continue;
		append_encoded(text, strchr(text, '?') ? "&" : "?", key_names[key]);
		append_encoded(text, "=", values[key]);
	}
}

const char *nvme_transport_id_format_uri(char text[NVME_URI_SIZE], const struct nvme_transport_id *id)
{
	const struct nvme_address *address = &id->address;
	bool is_fabrics = address->trtype != NVME_TRTYPE_PCIE;
	bool has_brackets = is_fabrics && strchr(address->traddr, ':');
	char nsid[sizeof("/4294967295")];

	snprintf(text, NVME_URI_SIZE, URI_SCHEME "%s://", nvme_trtype_name(address->trtype));
	for (char *each = text; *each; each++)
		*each = (char)tolower((unsigned char)*each);
	append_encoded(text, has_brackets ? "[" : "", address->traddr);
	text_append(text, NVME_URI_SIZE, has_brackets ? "]" : "");
	if (address->trsvcid[0])
		append_encoded(text, ":", address->trsvcid);
	if (is_fabrics && (id->subnqn[0] || id->nsid))
		append_encoded(text, "/", id->subnqn);
	snprintf(nsid, sizeof(nsid), "/%u", id->nsid);
	text_append(text, NVME_URI_SIZE, id->nsid ? nsid : "");
	append_query(text, id);
	return text;
}

void nvme_transport_id_format(char text[NVME_TRANSPORT_TEXT_SIZE], const struct nvme_transport_id *id)
{
	const char *const values[KEY_COUNT] = {
		[KEY_ADRFAM] = id->address.adrfam ? nvme_adrfam_name(id->address.adrfam) : NULL,
		[KEY_TRADDR] = id->address.traddr,
		[KEY_TRSVCID] = id->address.trsvcid,
		[KEY_SUBNQN] = id->subnqn,
		[KEY_HOSTADDR] = id->hostaddr,
		[KEY_HOSTSVCID] = id->hostsvcid,
	};

	/* In a list of pairs, the space would start another key. */
	if (strchr(id->subnqn, ' ')) {
		struct nvme_transport_id path = *id;
		char uri[NVME_URI_SIZE];

		path.hostnqn[0] = '\0';
		path.nsid = path.priority = 0;
		text_copy(text, NVME_TRANSPORT_TEXT_SIZE, nvme_transport_id_format_uri(uri, &path));
		return;
	}
	snprintf(text, NVME_TRANSPORT_TEXT_SIZE, "trtype:%s", nvme_trtype_name(id->address.trtype));
	for (size_t key = 0; key < KEY_COUNT; key++) {
		size_t length = strlen(text);

		if (values[key] && values[key][0])
			snprintf(text + length, NVME_TRANSPORT_TEXT_SIZE - length, " %s:%s", key_names[key],
				 values[key]);
	}
}

bool nvme_transport_id_same_path(const struct nvme_transport_id *a, const struct nvme_transport_id *b)
{
	if (!nvme_address_equal(&a->address, &b->address))
		return false;
	return a->address.trtype == NVME_TRTYPE_PCIE ||
	       (strcmp(a->subnqn, b->subnqn) == 0 && strcmp(a->hostaddr, b->hostaddr) == 0 &&
		strcmp(a->hostsvcid, b->hostsvcid) == 0);
}

bool nvme_transport_id_needs_discovery(const struct nvme_transport_id *id)
{
	return id->address.trtype != NVME_TRTYPE_PCIE &&
	       (!id->subnqn[0] || strcmp(id->subnqn, NVME_DISCOVERY_NQN) == 0);
}
