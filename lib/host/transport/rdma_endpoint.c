/* NVMe/RDMA: the device that leads to a target, and memory registered with it. */
#include <stdlib.h>
#include <unistd.h>

#include "host/transport/rdma.h"

static int create_domain(void *key, struct host_domain **result, struct error *error)
{
	struct host_rdma_domain *domain = calloc(1, sizeof(*domain));

	if (!domain)
		return error_set(error, -ENOMEM, "out of memory");
	if (rdma_nic_open(&domain->nic, key, error) < 0) {
		free(domain);
		return error->code;
	}
	*result = &domain->base;
	return 0;
}

static int create_window_domain(void *key, struct host_domain **result, struct error *error)
{
	if (create_domain(key, result, error) < 0)
		return error->code;
	container_of(*result, struct host_rdma_domain, base)->uses_windows = true;
	return 0;
}

static void destroy_domain(struct host_domain *base)
{
	struct host_rdma_domain *domain = container_of(base, struct host_rdma_domain, base);

	rdma_nic_close(&domain->nic);
	free(domain);
}

static void fill_mapping(struct host_mapping *mapping, struct ibv_mr *region)
{
	mapping->device_address = (uintptr_t)mapping->start;
	mapping->local_key = region->lkey;
	mapping->remote_key = region->rkey;
	mapping->handle = region;
}

static int map(struct host_domain *domain, struct host_mapping *mapping, struct error *error)
{
	const struct rdma_nic *nic = host_rdma_nic(domain);
	struct ibv_mr *region = rdma_nic_register(
		nic, mapping->start, mapping->length,
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ, error);

	/* Read-only memory can still be the source of writes. */
	if (!region && error->code == -EFAULT)
		region = rdma_nic_register(nic, mapping->start, mapping->length, IBV_ACCESS_REMOTE_READ,
					   error);
	if (!region)
		return error->code;
	fill_mapping(mapping, region);
	return 0;
}

/* The kernel allows windows only on writable memory. Other memory gets no handle, and is bounced. */
static int map_for_windows(struct host_domain *domain, struct host_mapping *mapping, struct error *error)
{
	struct ibv_mr *region = rdma_nic_register(host_rdma_nic(domain), mapping->start, mapping->length,
						  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, error);

	if (!region)
		return error->code == -EFAULT ? 0 : error->code;
	fill_mapping(mapping, region);
	return 0;
}

static void unmap(struct host_domain *domain, struct host_mapping *mapping)
{
	if (mapping->handle)
		ibv_dereg_mr(mapping->handle);
}

static const struct host_domain_ops domain_ops = { create_domain, destroy_domain, map, unmap };
static const struct host_domain_ops window_domain_ops = { create_window_domain, destroy_domain,
							  map_for_windows, unmap };

static void leave_device(struct host_rdma_endpoint *endpoint)
{
	if (endpoint->domain)
		host_domain_put(endpoint->domain);
	endpoint->domain = NULL;
	rdma_sentinel_close(&endpoint->sentinel);
}

/* Without `context`, which is librdmacm's, it takes the device that has the address. */
static int join_device(struct host_rdma_endpoint *endpoint, union socket_address local,
		       struct ibv_context *context, struct error *error)
{
	if (rdma_sentinel_open(&endpoint->sentinel, local, error) < 0)
		return error->code;
	if (!context)
		context = endpoint->sentinel.id->verbs;

	struct ibv_device *device = context->device;

	endpoint->base.numa_node = rdma_device_numa_node(device);
	if (!endpoint->memory->isolates_targets)
		return host_domain_get(endpoint->memory, &domain_ops, device, &endpoint->domain, error);
	if (host_rdma_has_windows(context))
		return host_domain_get(endpoint->memory, &window_domain_ops, device, &endpoint->domain,
				       error);
	return host_domain_get(&endpoint->private_memory, &domain_ops, device, &endpoint->domain, error);
}

int host_rdma_follow_route(struct host_rdma_endpoint *endpoint, struct rdma_cm_id *id, struct error *error)
{
	if (endpoint->domain && endpoint->domain->key == id->verbs->device)
		return 0;
	leave_device(endpoint);
	return join_device(endpoint, rdma_manager_address(rdma_get_local_addr(id)), id->verbs, error);
}

void host_rdma_forget_removed_device(struct host_rdma_endpoint *endpoint)
{
	if (rdma_sentinel_saw_removal(&endpoint->sentinel))
		leave_device(endpoint);
}

/* Connecting a datagram socket consults the routing table, and sends nothing. */
static int find_local_address(const struct host_addresses *addresses, union socket_address *local,
			      struct error *error)
{
	socklen_t length = sizeof(*local);

	*local = addresses->source;
	if (local->any.sa_family != AF_UNSPEC && !socket_address_is_wildcard(local))
		return 0;

	int fd = socket(addresses->target.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int result = 0;

	if (fd < 0 || connect(fd, &addresses->target.any, socket_address_length(&addresses->target)) < 0 ||
	    getsockname(fd, &local->any, &length) < 0)
		result = error_set_errno(error, -errno, "cannot find a route to the target");
	if (fd >= 0)
		close(fd);
	return result;
}

int host_rdma_open_endpoint(struct host_memory *memory, const struct host_endpoint_settings *settings,
			    struct host_endpoint **endpoint, struct error *error)
{
	struct host_rdma_endpoint *new = calloc(1, sizeof(*new));
	union socket_address local;

	if (!new)
		return error_set(error, -ENOMEM, "out of memory");
	new->memory = memory;
	new->settings = settings;
	host_memory_init(&new->private_memory);
	new->base.max_transfer = NVME_SGL_KEYED_MAX_LENGTH;
	if (host_resolve(&new->addresses, &settings->id, error) < 0 ||
	    find_local_address(&new->addresses, &local, error) < 0 ||
	    join_device(new, local, NULL, error) < 0) {
		host_rdma_close_endpoint(&new->base);
		return error->code;
	}
	*endpoint = &new->base;
	return 0;
}

void host_rdma_close_endpoint(struct host_endpoint *base)
{
	struct host_rdma_endpoint *endpoint = container_of(base, struct host_rdma_endpoint, base);

	leave_device(endpoint);
	host_memory_destroy(&endpoint->private_memory);
	free(endpoint);
}
