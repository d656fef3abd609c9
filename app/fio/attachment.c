/* Connects a controller from its description. */
#include "attachment.h"

#include <stdio.h>
#include <string.h>

#include "util/library_error.h"
#include "util/secret.h"
#include "util/text.h"

const char *const key_use_names[KEY_USES] = { "dhchap_key", "dhchap_ctrlr_key", "psk" };

int security_set_key_file(struct security *security, enum key_use use, const char *path, struct error *error)
{
	char *file = security->key_files[use];

	if (!path)
		return 0;
	memset(file, 0, ATTACHMENT_KEY_PATH_SIZE); /* Attachments are compared byte by byte. */
	if (path[0] && text_copy(file, ATTACHMENT_KEY_PATH_SIZE, path))
		return 0;
	return error_set(error, -EINVAL, "the path of %s must have 1 to %d bytes", key_use_names[use],
			 ATTACHMENT_KEY_PATH_SIZE - 1);
}

static bool path_equal(const struct attachment_path *a, const struct attachment_path *b)
{
	if (!nvme_transport_id_same_path(&a->id, &b->id))
		return false;
	/* A PCIe device can be opened only once, so the options of the first job to come hold for all. */
	return a->id.address.trtype == NVME_TRTYPE_PCIE ||
	       (strcmp(a->id.hostnqn, b->id.hostnqn) == 0 &&
		strcmp(a->congestion_control, b->congestion_control) == 0 &&
		memcmp(&a->options, &b->options, sizeof(a->options)) == 0 &&
		memcmp(&a->security, &b->security, sizeof(a->security)) == 0);
}

bool attachment_equal(const struct attachment *a, const struct attachment *b)
{
	if (a->policy != b->policy || a->path_count != b->path_count)
		return false;
	if (strcmp(a->name, b->name) != 0 && !attachment_uses_pcie(a))
		return false;
	for (size_t i = 0; i < a->path_count; i++) {
		if (!path_equal(&a->paths[i], &b->paths[i]))
			return false;
	}
	return true;
}

bool attachment_uses_pcie(const struct attachment *attachment)
{
	for (size_t i = 0; i < attachment->path_count; i++) {
		if (attachment->paths[i].id.address.trtype == NVME_TRTYPE_PCIE)
			return true;
	}
	return false;
}

/* Not through fio's log, which is not made for threads that fio did not start. */
static void show_event(void *user, const struct heddle_event *event)
{
	if (event->transport[0])
		fprintf(stderr, "heddle: %s: %s\n", heddle_event_name(event->type),
			event->message[0] ? event->message : event->transport);
}

static struct heddle_connect_options options_of(const struct attachment_path *path,
						char keys[KEY_USES][SECRET_SIZE])
{
	struct heddle_connect_options options = path->options;

	options.host_nqn = path->id.hostnqn[0] ? path->id.hostnqn : NULL;
	options.on_event = show_event;
	options.psk = keys[KEY_PSK];
	options.dhchap_key = keys[KEY_DHCHAP];
	options.dhchap_ctrlr_key = keys[KEY_DHCHAP_CTRLR];
	options.dhchap_digests = path->security.dhchap_digests;
	options.dhchap_dhgroups = path->security.dhchap_dhgroups;
	options.congestion_control = path->congestion_control;
	return options;
}

static int connect_with_keys(const struct attachment_path *path, char keys[KEY_USES][SECRET_SIZE],
			     struct heddle_context *context, struct heddle_controller **controller,
			     struct error *error)
{
	struct heddle_connect_options options = options_of(path, keys);
	struct nvme_transport_id id = path->id;
	char transport[HEDDLE_TRANSPORT_SIZE];
	struct heddle_error cause;

	if (nvme_transport_id_needs_discovery(&id))
		id.subnqn[0] = '\0';
	nvme_transport_id_format(transport, &id);
	if (*controller ? heddle_path_add(*controller, transport, &options, &cause)
			: heddle_connect(context, transport, &options, controller, &cause))
		return error_from_library(error, &cause);
	return 0;
}

static int connect_path(const struct attachment_path *path, struct heddle_context *context,
			struct heddle_controller **controller, struct error *error)
{
	char keys[KEY_USES][SECRET_SIZE];
	int result = 0;

	for (enum key_use use = 0; result == 0 && use < KEY_USES; use++) {
		const char *file = path->security.key_files[use];

		result = secret_read(file[0] ? file : NULL, keys[use], error);
	}
	if (result == 0)
		result = connect_with_keys(path, keys, context, controller, error);
	explicit_bzero(keys, sizeof(keys));
	return result;
}

int attachment_connect(const struct attachment *attachment, struct heddle_context *context,
		       struct heddle_controller **controller, struct error *error)
{
	struct heddle_controller *connected = NULL;

	for (size_t i = 0; i < attachment->path_count; i++) {
		if (connect_path(&attachment->paths[i], context, &connected, error)) {
			heddle_disconnect(connected);
			return error->code;
		}
	}
	heddle_controller_set_policy(connected, attachment->policy);
	*controller = connected;
	return 0;
}
