/* The choice of a reactor by the way that a connection came in: the NIC's queue, core and NUMA node. */
#include <net/if.h>

#include "nvmf/transport/tcp/connection.h"
#include "tcp/socket.h"
#include "util/topology.h"

static bool reactors_span_nodes(void)
{
	for (unsigned int i = 1; i < runtime_reactor_count(); i++) {
		if (runtime_reactor(i)->numa_node != runtime_reactor(0)->numa_node)
			return true;
	}
	return false;
}

static int node_of_nic(int fd, int family)
{
	char name[IF_NAMESIZE];

	if (!reactors_span_nodes() || !if_indextoname(tcp_socket_interface(fd, family), name))
		return -1;
	return topology_interface_node("", name);
}

static struct poll_group *group_on_core(int core)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		if (runtime_reactor(i)->core == core)
			return groups_at(i);
	}
	return NULL;
}

static struct poll_group *group_of_nic_queue(struct tcp_transport *transport, uint32_t napi_id, int node)
{
	for (unsigned int i = 0; i < MIN(transport->nic_queues_seen, TCP_KNOWN_NIC_QUEUES); i++) {
		if (transport->nic_queues[i].napi_id == napi_id)
			return transport->nic_queues[i].group;
	}

	struct nic_queue *new = &transport->nic_queues[transport->nic_queues_seen++ % TCP_KNOWN_NIC_QUEUES];

	*new = (struct nic_queue){ napi_id, groups_choose_evenly(NULL, node) };
	return new->group;
}

struct poll_group *placement_choose(struct tcp_transport *transport, int fd, int family)
{
	enum placement placement = target_options()->placement;
	uint32_t napi_id = tcp_socket_napi_id(fd);
	int node = node_of_nic(fd, family);
	struct poll_group *wanted = NULL;

	if (placement == PLACEMENT_NAPI && napi_id)
		wanted = group_of_nic_queue(transport, napi_id, node);
	else if (placement == PLACEMENT_CPU)
		wanted = group_on_core(tcp_socket_cpu(fd));

	struct poll_group *group = groups_choose_evenly(wanted, node);
	struct tcp_stats *stats = &transport->stats[group->reactor->index];

	stats->placed_as_wanted += group == wanted;
	stats->placed_for_balance += wanted && group != wanted;
	stats->placed_without_hint += !wanted;
	stats->on_nic_node += group->reactor->numa_node == node;
	stats->off_nic_node += node >= 0 && group->reactor->numa_node != node;
	stats->with_napi_id += napi_id != 0;
	return group;
}
