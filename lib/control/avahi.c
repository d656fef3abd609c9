/*
 * Avahi's client waits for its D-Bus answers, so it has a thread of its own, from the first use to the end of
 * the process. When that ends, Avahi withdraws the records. They are those of the NVMe Base Specification's
 * "Automated Discovery of Discovery Controllers for IP Based Fabrics".
 */
#include "control/avahi.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <avahi-client/publish.h>
#include <avahi-common/domain.h>
#include <avahi-common/error.h>
#include <avahi-common/simple-watch.h>

#include "util/log.h"

#define SERVICE_TYPE "_nvme-disc._tcp"
#define RETRY_MILLISECONDS 2000

/* Between the two threads. */
static struct {
	pthread_mutex_t lock;
	int wakeup; /* An eventfd, or -1 until the thread runs. */
	union socket_address *addresses;
	size_t count;
	bool is_new; /* The thread has not taken them yet. */
	int state;
	struct error error;
} shared = { .lock = PTHREAD_MUTEX_INITIALIZER, .wakeup = -1 };

/* The thread's own. */
static struct {
	AvahiSimplePoll *poll;
	AvahiClient *client;
	AvahiEntryGroup *group;
	union socket_address *addresses;
	size_t count;
	unsigned int collisions;
	bool is_due; /* The records must be published anew. */
	bool must_reconnect;
} own;

static void set_state(int state, const char *cause)
{
	pthread_mutex_lock(&shared.lock);

	bool is_news = state != shared.state && !shared.is_new;

	if (is_news)
		shared.state = state;
	if (state < 0)
		error_format(&shared.error, state, "mDNS announces nothing: %s", cause);
	pthread_mutex_unlock(&shared.lock);
	if (is_news && state < 0)
		log_warning("mDNS announces nothing: %s", cause);
	else if (is_news && state > 0)
		log_notice("discovery is announced by mDNS");
}

static void fail(int code)
{
	char cause[ERROR_MESSAGE_SIZE / 2];

	snprintf(cause, sizeof(cause), "%s. It needs avahi-daemon, and goes on when that answers",
		 avahi_strerror(code));
	set_state(-ENOTCONN, cause);
	own.must_reconnect = true;
}

static void group_changed(AvahiEntryGroup *group, AvahiEntryGroupState state, void *unused)
{
	if (state == AVAHI_ENTRY_GROUP_ESTABLISHED)
		set_state(1, NULL);
	else if (state == AVAHI_ENTRY_GROUP_FAILURE)
		fail(avahi_client_errno(avahi_entry_group_get_client(group)));
	own.collisions += state == AVAHI_ENTRY_GROUP_COLLISION;
	own.is_due |= state == AVAHI_ENTRY_GROUP_COLLISION;
}

static void client_changed(AvahiClient *client, AvahiClientState state, void *unused)
{
	if (state == AVAHI_CLIENT_FAILURE)
		fail(avahi_client_errno(client));
	own.is_due = true;
}

static bool has_address(const struct ifaddrs *interface, const union socket_address *address)
{
	const union socket_address *found = (const union socket_address *)interface->ifa_addr;

	if (!found || found->any.sa_family != address->any.sa_family)
		return false;
	if (found->any.sa_family == AF_INET)
		return found->ipv4.sin_addr.s_addr == address->ipv4.sin_addr.s_addr;
	return IN6_ARE_ADDR_EQUAL(&found->ipv6.sin6_addr, &address->ipv6.sin6_addr);
}

/* Hosts on another network could not reach the address. */
static AvahiIfIndex find_interface(const union socket_address *address)
{
	struct ifaddrs *all;
	unsigned int index = 0;

	if (getifaddrs(&all) < 0)
		return AVAHI_IF_UNSPEC;
	for (const struct ifaddrs *each = all; each && !index; each = each->ifa_next)
		index = has_address(each, address) ? if_nametoindex(each->ifa_name) : 0;
	freeifaddrs(all);
	return index ? (AvahiIfIndex)index : AVAHI_IF_UNSPEC;
}

/* Such as "heddle-192-0-2-1-8009". The machine's name stands in for a wildcard. */
static void make_label(const union socket_address *address, char label[AVAHI_LABEL_MAX])
{
	const char *machine = avahi_client_get_host_name(own.client);
	struct nvme_address text;

	socket_address_to_nvme(address, NVME_TRTYPE_TCP, &text);
	if (socket_address_is_wildcard(address))
		snprintf(text.traddr, sizeof(text.traddr), "%.30s-%s", machine ? machine : "",
			 nvme_adrfam_name(text.adrfam));
	text.traddr[strcspn(text.traddr, "%")] = '\0';
	for (char *mark; (mark = strpbrk(text.traddr, ".:"));)
		*mark = '-';
	snprintf(label, AVAHI_LABEL_MAX, own.collisions ? "heddle-%.40s-%.5s-%u" : "heddle-%.40s-%.5s",
		 text.traddr, text.trsvcid, own.collisions + 1);
}

/* The machine's own name may lead to any address of the interface, so a single address gets a name too. */
static int add_service(const union socket_address *address)
{
	bool is_ipv4 = address->any.sa_family == AF_INET;
	bool is_wildcard = socket_address_is_wildcard(address);
	AvahiIfIndex interface = is_wildcard ? AVAHI_IF_UNSPEC : find_interface(address);
	AvahiAddress record = { .proto = is_ipv4 ? AVAHI_PROTO_INET : AVAHI_PROTO_INET6 };
	char label[AVAHI_LABEL_MAX];
	char host[AVAHI_LABEL_MAX + sizeof(".local")];
	int result = 0;

	make_label(address, label);
	snprintf(host, sizeof(host), "%s.local", label);
	if (is_ipv4)
		record.data.ipv4.address = address->ipv4.sin_addr.s_addr;
	else
		memcpy(record.data.ipv6.address, &address->ipv6.sin6_addr, sizeof(record.data.ipv6.address));
	if (!is_wildcard)
		result = avahi_entry_group_add_address(own.group, interface, record.proto,
						       AVAHI_PUBLISH_NO_REVERSE, host, &record);
	if (result < 0)
		return result;
	return avahi_entry_group_add_service(
		own.group, interface, record.proto, 0, label, SERVICE_TYPE, NULL, is_wildcard ? NULL : host,
		ntohs(is_ipv4 ? address->ipv4.sin_port : address->ipv6.sin6_port), "p=tcp",
		"nqn=" NVME_DISCOVERY_NQN, NULL);
}

/* While Avahi chooses the machine's name, the records are withdrawn. */
static void publish(void)
{
	own.is_due = false;
	if (!own.group && !(own.group = avahi_entry_group_new(own.client, group_changed, NULL))) {
		fail(avahi_client_errno(own.client));
		return;
	}

	int result = avahi_entry_group_reset(own.group);

	if (avahi_client_get_state(own.client) != AVAHI_CLIENT_S_RUNNING)
		return;
	for (size_t i = 0; result == 0 && i < own.count; i++)
		result = add_service(&own.addresses[i]);
	if (result == 0)
		result = avahi_entry_group_commit(own.group);
	own.collisions += result == AVAHI_ERR_COLLISION;
	if (result < 0)
		fail(result);
}

static void disconnect(void)
{
	if (own.client)
		avahi_client_free(own.client);
	own.client = NULL;
	own.group = NULL;
	own.must_reconnect = false;
}

static void take_addresses(AvahiWatch *watch, int fd, AvahiWatchEvent events, void *unused)
{
	eventfd_read(fd, &(eventfd_t){ 0 });
	pthread_mutex_lock(&shared.lock);
	if (shared.is_new) {
		free(own.addresses);
		own.addresses = shared.addresses;
		own.count = shared.count;
		own.is_due = true;
	}
	shared.addresses = NULL;
	shared.is_new = false;
	pthread_mutex_unlock(&shared.lock);
}

static void *run(void *unused)
{
	int code = AVAHI_ERR_FAILURE;

	pthread_setname_np(pthread_self(), "mdns");
	for (;;) {
		if (!own.client && own.count > 0 &&
		    !(own.client = avahi_client_new(avahi_simple_poll_get(own.poll), 0, client_changed, NULL,
						    &code)))
			fail(code);
		if (own.client && own.count > 0 && own.is_due && !own.must_reconnect)
			publish();
		if (own.must_reconnect || own.count == 0)
			disconnect();
		avahi_simple_poll_iterate(own.poll, !own.client && own.count > 0 ? RETRY_MILLISECONDS : -1);
	}
	return NULL;
}

static int start(struct error *error)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	int result = fd < 0 ? -errno : -ENOMEM;
	pthread_t thread = { 0 };

	own.poll = fd < 0 ? NULL : avahi_simple_poll_new();
	if (own.poll) {
		const AvahiPoll *poll = avahi_simple_poll_get(own.poll);

		if (poll->watch_new(poll, fd, AVAHI_WATCH_IN, take_addresses, NULL))
			result = -pthread_create(&thread, NULL, run, NULL);
	}
	if (result == 0) {
		pthread_detach(thread);
		shared.wakeup = fd;
		return 0;
	}
	if (own.poll)
		avahi_simple_poll_free(own.poll);
	if (fd >= 0)
		close(fd);
	return error_set_errno(error, result, "cannot start the thread for mDNS");
}

int avahi_announce(union socket_address *addresses, size_t count, struct error *error)
{
	if (shared.wakeup < 0 && (count == 0 || start(error) < 0)) {
		free(addresses);
		return count == 0 ? 0 : error->code;
	}
	pthread_mutex_lock(&shared.lock);
	free(shared.addresses);
	shared.addresses = addresses;
	shared.count = count;
	shared.is_new = true;
	shared.state = 0;
	pthread_mutex_unlock(&shared.lock);
	eventfd_write(shared.wakeup, 1);
	return 0;
}

int avahi_state(struct error *error)
{
	pthread_mutex_lock(&shared.lock);

	int state = shared.state;

	*error = shared.error;
	pthread_mutex_unlock(&shared.lock);
	return state;
}
