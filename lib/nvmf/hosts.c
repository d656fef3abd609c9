/* Which hosts may use a subsystem. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/discovery.h"
#include "nvmf/queue.h"
#include "util/text.h"

void host_list_init(struct host_list *hosts)
{
	*hosts = (struct host_list){ .all = LIST_INITIALIZER(hosts->all) };
}

struct allowed_host *host_list_find(const struct host_list *hosts, const char *nqn)
{
	return hash_entry(hash_find_string(&hosts->by_nqn, nqn), struct allowed_host, by_nqn);
}

int host_list_add(struct host_list *hosts, const char *nqn, struct error *error)
{
	if (nvme_nqn_check(nqn, error) < 0)
		return error_prefix(error, "host");

	struct allowed_host *host = calloc(1, sizeof(*host));

	if (!host)
		return error_set_errno(error, -ENOMEM, "cannot add host %s", nqn);
	text_copy(host->nqn, sizeof(host->nqn), nqn);
	list_append(&hosts->all, &host->link);
	hash_add_string(&hosts->by_nqn, &host->by_nqn, host->nqn);
	return 0;
}

void host_list_remove(struct host_list *hosts, struct allowed_host *host)
{
	list_remove(&host->link);
	hash_remove(&hosts->by_nqn, &host->by_nqn);
}

void host_list_clear(struct host_list *hosts)
{
	list_for_each_safe(struct allowed_host, host, &hosts->all, link) {
		host_list_remove(hosts, host);
		free(host);
	}
}

struct allowed_host *subsystem_find_host(const struct subsystem *subsystem, const char *nqn)
{
	return host_list_find(&subsystem->hosts, nqn);
}

bool subsystem_host_allowed(const struct subsystem *subsystem, const char *hostnqn)
{
	return subsystem->options.allow_any_host || subsystem_find_host(subsystem, hostnqn);
}

static const struct keyring_entry *find_psk(const struct subsystem *subsystem, const char *hostnqn,
					    bool is_previous, struct error *error)
{
	const struct allowed_host *host = subsystem_find_host(subsystem, hostnqn);
	const char *name = host ? (is_previous ? &host->previous : &host->keys)->psk : "";

	if (name[0])
		return keyring_get(name, AUTH_KEY_TLS, error);
	error_format(error, -ENOKEY, "the host has no psk; see nvmf_subsystem_add_host");
	return NULL;
}

int subsystems_find_psk(const char *identity, bool is_previous, struct psk_candidates *candidates,
			struct tls_peer *peer, struct error *error)
{
	struct psk_names *names = &peer->names;

	peer->key_serial = 0;
	if (!psk_read_names(identity, names)) {
		*names = (struct psk_names){ 0 };
		return error_set(error, -EINVAL, "'%.64s' is no NVMe identity", identity);
	}

	const struct subsystem *subsystem = subsystem_find(names->subnqn);
	const struct keyring_entry *entry =
		subsystem ? find_psk(subsystem, names->hostnqn, is_previous, error) : NULL;

	if (entry && psk_derive_for(candidates, &entry->key, identity)) {
		peer->key_serial = entry->serial;
		return 0;
	}
	if (entry || !subsystem)
		error_format(error, -ENOKEY, "%s",
			     entry ? "the host's TLS identity belongs to a different key"
				   : "there is no such subsystem");
	return error->code;
}

/* Those that have not sent Connect have no controller to close them. */
static void close_tls_connections(const struct subsystem *subsystem, const char *hostnqn)
{
	list_for_each(struct listener, listener, &subsystem->listeners, link) {
		list_for_each(struct queue, queue, &listener->port->queues, port_link) {
			const struct tls_peer *peer = queue->tls_peer;

			if (peer && strcmp(peer->names.hostnqn, hostnqn) == 0 &&
			    strcmp(peer->names.subnqn, subsystem->nqn) == 0)
				queue_request_close(queue, false);
		}
	}
}

void subsystem_allow_any_host(struct subsystem *subsystem, bool allow)
{
	if (subsystem->options.allow_any_host == allow)
		return;
	subsystem->options.allow_any_host = allow;
	subsystem_close_refused(subsystem, NULL);
	discovery_unlisted_hosts_changed(subsystem);
}

void subsystem_set_loopback_users(struct subsystem *subsystem, const struct loopback_users *users)
{
	subsystem->options.loopback_users = *users;
	subsystem_close_refused(subsystem, NULL);
}

void subsystem_set_host_keys(struct subsystem *subsystem, struct allowed_host *host,
			     const struct host_keys *keys, const struct host_keys *previous)
{
	bool is_first_psk = keys->psk[0] && !host->keys.psk[0];

	host->keys = *keys;
	host->previous = *previous;
	subsystem_close_refused(subsystem, host->nqn);
	if (is_first_psk)
		discovery_host_changed(subsystem, host->nqn, true);
}

int subsystem_add_host(struct subsystem *subsystem, const char *nqn, const struct host_keys *keys,
		       struct error *error)
{
	if (subsystem_find_host(subsystem, nqn))
		return error_set(error, -EEXIST, "subsystem %s already allows host %s", subsystem->nqn, nqn);
	if (host_list_add(&subsystem->hosts, nqn, error) < 0)
		return error->code;
	subsystem_find_host(subsystem, nqn)->keys = *keys;
	subsystem_close_refused(subsystem, nqn);
	discovery_host_changed(subsystem, nqn, keys->psk[0]);
	return 0;
}

int subsystem_remove_host(struct subsystem *subsystem, const char *nqn, done_fn *done, void *context,
			  struct error *error)
{
	struct allowed_host *host = subsystem_find_host(subsystem, nqn);

	if (!host)
		return error_set(error, -ENOENT, "host %s is not on the list of subsystem %s", nqn,
				 subsystem->nqn);
	host_list_remove(&subsystem->hosts, host);
	host->removal = (struct removal){ .host = host, .done = done, .context = context };
	subsystem_disconnect(subsystem, &host->removal);
	close_tls_connections(subsystem, nqn);
	discovery_host_changed(subsystem, nqn, host->keys.psk[0]);
	return 0;
}
