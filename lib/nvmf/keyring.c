/* The list of keys. */
#include "nvmf/keyring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/handover.h"
#include "util/text.h"

static struct list entries = LIST_INITIALIZER(entries);
static struct hash_table by_name;
static struct hash_table by_serial;
static uint64_t last_serial;

const struct keyring_entry *keyring_find(const char *name)
{
	return hash_entry(hash_find_string(&by_name, name), struct keyring_entry, by_name);
}

uint64_t keyring_serial(const char *name)
{
	const struct keyring_entry *entry = name[0] ? keyring_find(name) : NULL;

	return entry ? entry->serial : 0;
}

const struct keyring_entry *keyring_get(const char *name, enum auth_key_type type, struct error *error)
{
	const struct keyring_entry *entry = keyring_find(name);

	if (entry && entry->key.type == type)
		return entry;
	if (entry)
		error_format(error, -EINVAL, "key %s is a %s key, but a %s key is needed", name,
			     auth_key_prefix(entry->key.type), auth_key_prefix(type));
	else if (secret_is_in(name))
		error_format(error, -EINVAL,
			     "give the name that keyring_file_add_key gave a key, not the key");
	else
		error_format(error, -ENOKEY, "key %s is not in the keyring; see keyring_file_add_key", name);
	return NULL;
}

int keyring_add(const char *name, const struct auth_key *key, struct error *error)
{
	if (keyring_find(name))
		return error_set(error, -EEXIST, "key %s exists already; remove it first", name);

	struct keyring_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return error_set_errno(error, -ENOMEM, "cannot add key %s", name);
	text_copy(entry->name, sizeof(entry->name), name);
	entry->key = *key;
	entry->serial = ++last_serial;
	list_append(&entries, &entry->link);
	hash_add_string(&by_name, &entry->by_name, entry->name);
	hash_add(&by_serial, &entry->by_serial, &entry->serial, sizeof(entry->serial));
	return 0;
}

static void free_entry(struct keyring_entry *entry)
{
	list_remove(&entry->link);
	hash_remove(&by_name, &entry->by_name);
	hash_remove(&by_serial, &entry->by_serial);
	auth_key_wipe(&entry->key);
	free(entry);
}

void keyring_remove(const char *name)
{
	const struct keyring_entry *entry = keyring_find(name);

	if (entry)
		free_entry((struct keyring_entry *)entry);
}

void keyring_clear(void)
{
	list_for_each_safe(struct keyring_entry, entry, &entries, link)
		free_entry(entry);
}

const char *keyring_name(uint64_t serial)
{
	const struct keyring_entry *entry =
		hash_entry(hash_find(&by_serial, &serial, sizeof(serial)), struct keyring_entry, by_serial);

	return entry ? entry->name : "";
}

void keyring_hand_over(void)
{
	list_for_each(struct keyring_entry, entry, &entries, link) {
		struct handover_item *item =
			handover_add(&handover_outgoing, NULL, SECRET_SIZE, "key %s", entry->name);

		if (item)
			auth_key_format(&entry->key, (char *)item->data);
	}
}

int keyring_take_over(const char *name, struct error *error)
{
	const char *text = handover_record(handover_find(&handover_incoming, "key %s", name), SECRET_SIZE);
	struct auth_key key;

	if (!text || text[SECRET_SIZE - 1] != '\0')
		return -ENOENT;

	int result = auth_key_parse(&key, text, AUTH_KEY_NONE, error);

	if (result == 0)
		result = keyring_add(name, &key, error);
	auth_key_wipe(&key);
	return result;
}
