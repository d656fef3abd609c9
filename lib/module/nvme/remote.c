/* An NQN and an NSID are only an address: the target may put other data there at any time. */
#include "module/nvme/remote.h"

#include <stdio.h>
#include <string.h>

#include "control/cascade.h"
#include "control/identity.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/restore.h"
#include "control/result.h"
#include "util/log.h"
#include "util/text.h"

#define IDENTITY_SIZE 256
#define NSID_TEXT_SIZE sizeof("4294967295")

static const char *nsid_text(uint32_t nsid, char text[NSID_TEXT_SIZE])
{
	snprintf(text, NSID_TEXT_SIZE, "%u", nsid);
	return text;
}

static json_t *find_entry(const json_t *namespaces, uint32_t nsid)
{
	char key[NSID_TEXT_SIZE];

	return json_object_get(namespaces, nsid_text(nsid, key));
}

static bool is_zero(const uint8_t *bytes, size_t size)
{
	return memcmp(bytes, &(struct uuid){ 0 }, size) == 0;
}

static void append_identifier(char identity[IDENTITY_SIZE], const char *name, const uint8_t *bytes,
			      size_t size)
{
	size_t length = strlen(identity);
	char digits[2 * sizeof(struct uuid) + 1];

	if (is_zero(bytes, size))
		return;
	text_from_bytes(digits, bytes, size);
	snprintf(identity + length, IDENTITY_SIZE - length, "%s=%s ", name, digits);
}

/* The text is part of the state's format. The serial number counts only where there is nothing better. */
static const char *describe(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
			    char identity[IDENTITY_SIZE])
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	char serial[4 * sizeof(info.serial)];

	identity[0] = '\0';
	append_identifier(identity, "uuid", ns->uuid, sizeof(ns->uuid));
	append_identifier(identity, "nguid", ns->nguid, sizeof(ns->nguid));
	append_identifier(identity, "eui64", ns->eui64, sizeof(ns->eui64));
	if (!identity[0]) {
		heddle_controller_get_info(nvme->handle, &info);
		text_escape(serial, sizeof(serial), info.serial);
		snprintf(identity, IDENTITY_SIZE, "serial=%s ", serial);
	}

	size_t length = strlen(identity);

	snprintf(identity + length, IDENTITY_SIZE - length, "block_size=%u", ns->block_size);
	return identity;
}

/* What the entry leaves out stays as it is. */
static int read_identifiers(const json_t *entry, struct bdev *bdev, struct error *error)
{
	const char *nguid = param_string(entry, "nguid");
	const char *eui64 = param_string(entry, "eui64");

	if ((nguid && !text_to_bytes(nguid, bdev->nguid, sizeof(bdev->nguid))) ||
	    (eui64 && !text_to_bytes(eui64, bdev->eui64, sizeof(bdev->eui64))))
		return error_set(error, -EINVAL, "an nguid has 32 hexadecimal digits, and an eui64 has 16");
	return param_uuid(entry, "uuid", &bdev->uuid, error);
}

int nvme_remote_load(json_t *namespaces, const json_t *list, struct error *error)
{
	char key[NSID_TEXT_SIZE];
	struct bdev unused;

	for (size_t i = 0; i < json_array_size(list); i++) {
		json_t *entry = json_array_get(list, i);

		if (read_identifiers(entry, &unused, error) < 0)
			return error_prefix(error, "'namespaces'");
		if (namespaces &&
		    json_object_set(namespaces, nsid_text((uint32_t)param_number(entry, "nsid", 0), key),
				    entry) < 0)
			return error_set_errno(error, -ENOMEM, "'namespaces'");
	}
	return 0;
}

json_t *nvme_remote_list(const json_t *namespaces)
{
	json_t *list = json_array();
	const char *key;
	json_t *entry;

	json_object_foreach((json_t *)namespaces, key, entry)
		json_array_append(list, entry);
	return list;
}

static int compare(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns, struct error *error)
{
	const char *saved = param_string(find_entry(nvme->namespaces, ns->id), "identity");
	char found[IDENTITY_SIZE];

	if (!saved || !saved[0] || strcmp(saved, describe(nvme, ns, found)) == 0)
		return 0;
	return error_set(error, -EMEDIUMTYPE,
			 "bdev %sn%u is another namespace: it was '%.160s' and is now '%s'", nvme->name,
			 ns->id, saved, found);
}

static int name_remedy(const struct bdev_nvme *nvme, uint32_t nsid, struct error *error)
{
	return error_set(
		error, -EMEDIUMTYPE,
		"%s. If it has the same data, run: heddlectl heddle_accept_namespace '%sn%u'. If not, "
		"add --new-uuid",
		error->message, nvme->name, nsid);
}

static bool find_info(const struct bdev_nvme *nvme, uint32_t nsid, struct heddle_namespace_info *info)
{
	const struct heddle_namespace *ns = heddle_namespace_find(nvme->handle, nsid);

	info->size = sizeof(*info);
	return ns && heddle_namespace_get_info(ns, info) == 0;
}

int nvme_remote_check(const struct bdev_nvme *nvme, uint32_t nsid, struct error *error)
{
	struct heddle_namespace_info ns;

	if (!find_info(nvme, nsid, &ns) || compare(nvme, &ns, error) == 0)
		return 0;
	return name_remedy(nvme, nsid, error);
}

int nvme_remote_require(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
			struct error *error)
{
	if (compare(nvme, ns, error) == 0)
		return 0;
	return error_set(error, -EMEDIUMTYPE, "%s. To serve it, leave it out of 'namespaces'",
			 error->message);
}

/* The keys of all that depends on a namespace's bdev, however far above it. */
static json_t *collect_users(const struct bdev_nvme *nvme, uint32_t nsid)
{
	char name[BDEV_NAME_SIZE + NSID_TEXT_SIZE];
	json_t *users = json_object();

	snprintf(name, sizeof(name), "%sn%u", nvme->name, nsid);
	dependency_for_each_on_name(dependency, name) {
		if (!dependency->is_optional)
			cascade_collect(dependency->object->key, users, NULL);
	}
	return users;
}

/* They went with the bdev. Pending, they are shown, and come back when the namespace is accepted. */
static void set_users_pending(const struct bdev_nvme *nvme, uint32_t nsid, const char *cause)
{
	json_t *users = collect_users(nvme, nsid);
	const char *key;
	json_t *unused;

	if (json_object_size(users) == 0) /* An array goes on without it, and volumes are pending already. */
		log_limited(LOG_LEVEL_WARNING, "%s", cause);
	json_object_foreach(users, key, unused) {
		struct object *user = object_find(key);

		if (user->state == OBJECT_ACTIVE && user->entry && user->handler->run && !user->is_deleting)
			restore_set_pending(user, cause);
	}
	json_decref(users);
	restore_schedule_retry();
}

bool nvme_remote_withhold(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns)
{
	char name[BDEV_NAME_SIZE + NSID_TEXT_SIZE];
	struct error cause;

	snprintf(name, sizeof(name), "%sn%u", nvme->name, ns->id);
	if (compare(nvme, ns, &cause) == 0 ||
	    (!dependency_next_on_name(name, NULL) && !identity_is_any_volume_missing()))
		return false;
	name_remedy(nvme, ns->id, &cause);
	set_users_pending(nvme, ns->id, cause.message);
	return true;
}

void nvme_remote_restore(const struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
			 struct bdev *bdev)
{
	struct error unused;

	if (compare(nvme, ns, &unused) == 0)
		read_identifiers(find_entry(nvme->namespaces, ns->id), bdev, &unused);
}

int nvme_remote_record(struct bdev_nvme *nvme, const struct heddle_namespace_info *ns,
		       const struct bdev *bdev)
{
	char identity[IDENTITY_SIZE];
	char uuid[UUID_TEXT_SIZE];
	char nguid[2 * sizeof(bdev->nguid) + 1];
	char eui64[2 * sizeof(bdev->eui64) + 1];
	char key[NSID_TEXT_SIZE];

	uuid_to_text(&bdev->uuid, uuid);
	text_from_bytes(nguid, bdev->nguid, sizeof(bdev->nguid));
	text_from_bytes(eui64, bdev->eui64, sizeof(bdev->eui64));

	json_t *entry = json_pack("{s:I, s:s, s:s, s:s, s:s}", "nsid", (json_int_t)ns->id, "identity",
				  describe(nvme, ns, identity), "uuid", uuid, "nguid", nguid, "eui64", eui64);

	if (json_equal(entry, find_entry(nvme->namespaces, ns->id))) {
		json_decref(entry);
		return 0;
	}
	return json_object_set_new(nvme->namespaces, nsid_text(ns->id, key), entry) < 0 ? -ENOMEM : 1;
}

/* Whether hosts would see one of the saved identifiers again. Without any, the UUID derives from the address.
 */
static bool repeats_identifier(const json_t *entry, const struct heddle_namespace_info *ns)
{
	const uint8_t *const own[] = { ns->uuid, ns->nguid };
	struct bdev known = { 0 };
	struct error unused;
	bool has_any = false;

	read_identifiers(entry, &known, &unused);
	for (size_t i = 0; i < ARRAY_SIZE(own); i++) {
		if (is_zero(own[i], sizeof(ns->uuid)))
			continue;
		if (memcmp(own[i], known.uuid.bytes, sizeof(ns->uuid)) == 0 ||
		    memcmp(own[i], known.nguid, sizeof(ns->uuid)) == 0)
			return true;
		has_any = true;
	}
	return !has_any || (!is_zero(ns->eui64, sizeof(ns->eui64)) &&
			    memcmp(ns->eui64, known.eui64, sizeof(ns->eui64)) == 0);
}

/* Its own identifiers do, unless they repeat or may lie under volumes. Two gateways derive the same ones. */
static void renew(json_t *entry, const struct heddle_namespace_info *ns, const char *identity)
{
	struct uuid parts[2] = { uuid_derive(identity, strlen(identity)) };
	struct error unused;

	param_uuid(entry, "uuid", &parts[1], &unused);

	struct uuid uuid = uuid_mark_renewed(uuid_derive(parts, sizeof(parts)));
	char text[UUID_TEXT_SIZE];

	if (!repeats_identifier(entry, ns) && !identity_is_any_volume_missing()) {
		json_object_del(entry, "uuid");
		json_object_del(entry, "nguid");
		json_object_del(entry, "eui64");
		return;
	}
	uuid_to_text(&uuid, text);
	put_string(entry, "uuid", text);
	text_from_bytes(text, uuid.bytes, sizeof(uuid.bytes));
	put_string(entry, "nguid", text);
	put_string(entry, "eui64", "0000000000000000");
}

json_t *nvme_remote_accept(const struct bdev_nvme *nvme, uint32_t nsid, bool has_new_uuid,
			   struct error *error)
{
	struct heddle_namespace_info ns;
	char identity[IDENTITY_SIZE];

	if (!find_info(nvme, nsid, &ns) || compare(nvme, &ns, error) == 0) {
		error_format(error, -EINVAL, "controller '%s' has no namespace %u that waits to be accepted",
			     nvme->name, nsid);
		return NULL;
	}

	if (has_new_uuid && identity_check_users(collect_users(nvme, nsid), error) < 0)
		return NULL;

	json_t *namespaces = json_deep_copy(nvme->namespaces);
	json_t *entry = find_entry(namespaces, nsid);

	put_string(entry, "identity", describe(nvme, &ns, identity));
	if (has_new_uuid)
		renew(entry, &ns, identity);

	json_t *list = nvme_remote_list(namespaces);

	json_decref(namespaces);
	if (!list)
		error_format_errno(error, -ENOMEM, "cannot accept it");
	return list;
}
