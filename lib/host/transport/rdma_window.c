/*
 * NVMe/RDMA without HEDDLE_CONTEXT_TRUST_TARGETS: a type 2 memory window for each command. Registered memory
 * allows no remote access. A window opens one command's data to one queue pair, in one direction.
 */
#include <stdlib.h>

#include "host/transport/rdma.h"

#define SOFT_ROCE_VENDOR 0xffffff

/*
 * A library may lack the windows that its device reports, as bnxt_re's does. Soft-RoCE's are of no use: it
 * checks an access against the bounds of the region, and not of the window.
 */
bool host_rdma_has_windows(struct ibv_context *context)
{
	struct ibv_device_attr limits;

	if (ibv_query_device(context, &limits) != 0 || limits.vendor_id == SOFT_ROCE_VENDOR ||
	    !(limits.device_cap_flags & (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)))
		return false;

	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mw *window = pd ? ibv_alloc_mw(pd, IBV_MW_TYPE_2) : NULL;
	bool has_windows = window != NULL;

	if (window)
		ibv_dealloc_mw(window);
	if (pd)
		ibv_dealloc_pd(pd);
	return has_windows;
}

int host_rdma_open_windows(struct host_rdma_queue *queue, struct error *error)
{
	const struct rdma_nic *nic = host_rdma_nic(queue->base.domain);

	queue->windows = calloc(queue->base.depth, sizeof(*queue->windows));
	if (!queue->windows)
		return error_set(error, -ENOMEM, "no memory for %u commands", queue->base.depth);
	for (uint32_t i = 0; i < queue->base.depth; i++) {
		struct ibv_mw *window = ibv_alloc_mw(nic->pd, IBV_MW_TYPE_2);

		if (!window)
			return rdma_nic_explain(nic, -errno, "make a memory window", error);
		/* A failed completion shows the ID of unsignalled work too. */
		queue->windows[i].bind =
			(struct ibv_send_wr){ .wr_id = RDMA_SEND_TAG,
					      .opcode = IBV_WR_BIND_MW,
					      .bind_mw = { .mw = window, .rkey = window->rkey } };
	}
	return 0;
}

void host_rdma_close_windows(struct host_rdma_queue *queue)
{
	for (uint32_t i = 0; queue->windows && i < queue->base.depth && queue->windows[i].bind.bind_mw.mw;
	     i++)
		ibv_dealloc_mw(queue->windows[i].bind.bind_mw.mw);
	free(queue->windows);
	queue->windows = NULL;
}

uint32_t host_rdma_bind_window(struct host_rdma_queue *queue, const struct host_request *request,
			       const struct host_mapping *mapping, void *address)
{
	struct host_rdma_window *window = &queue->windows[from_le16(request->command.cid)];
	struct ibv_send_wr *bind = &window->bind;
	bool is_source = nvme_command_direction(&request->command) == NVME_DATA_TO_CONTROLLER;

	/* The provider names the window by its last key, and leaves it to us to note that. */
	bind->bind_mw.mw->rkey = bind->bind_mw.rkey;
	bind->bind_mw.rkey = ibv_inc_rkey(bind->bind_mw.rkey);
	bind->bind_mw.bind_info = (struct ibv_mw_bind_info){
		.mr = mapping->handle,
		.addr = (uintptr_t)address,
		.length = request->length,
		.mw_access_flags = is_source ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE,
	};
	window->is_bound = true;
	host_rdma_append_work(queue, bind);
	return bind->bind_mw.rkey;
}

/* The target is not asked to do this with its response, since it could do so before the window is bound. */
void host_rdma_invalidate_window(struct host_rdma_queue *queue, uint16_t cid)
{
	struct host_rdma_window *window = &queue->windows[cid];

	if (!window->is_bound)
		return;
	window->is_bound = false;
	window->invalidate = (struct ibv_send_wr){ .wr_id = queue->submitted_id += 2,
						   .opcode = IBV_WR_LOCAL_INV,
						   .invalidate_rkey = window->bind.bind_mw.rkey };
	queue->commands[cid].work.wr_id = queue->submitted_id;
	queue->has_unposted_invalidation = true;
	host_rdma_append_work(queue, &window->invalidate);
}
