/* What the files of the nvme module share. */
#pragma once

#include "bdev/module.h"
#include "module/nvme/nvme.h"
#include "reactor/worker.h"
#include "util/hash.h"
#include "util/library_error.h"

/* A controller's queue on one reactor. It serves the channels of all its namespaces. */
struct nvme_link {
	_Alignas(CACHE_LINE) struct heddle_queue *queue;
	struct reactor *reactor;
	unsigned int channels;
	unsigned int outstanding;
	struct list waiting; /* For room in the queue. */
	struct reactor_poller source;
	struct watch watch;
	struct task send;
	struct timer deadline;
	uint64_t rests_at; /* When it counts as idle, unless more completes. */
	bool is_watched;   /* The watch fires once, and must then be renewed. */
	bool is_armed;	   /* And not polled since. */
	bool skips_poll;
};

struct nvme_attachment;

struct nvme_controller {
	struct bdev_nvme base;
	struct list link; /* These two until it is detached. */
	struct hash_node by_name;
	struct heddle_context *context;
	struct nvme_link *links; /* By reactor. NULL until the first path is up. */
	struct list disks;	 /* Also those that are being deleted. */
	struct nvme_attachment *attachment;
	bool is_remote;		  /* It has had a path over a fabric, so others may use its namespaces too. */
	bool detects_duplicates;  /* Only during its first attach, since only that is saved. */
	bool requires_namespaces; /* Likewise. */
	bool has_unsaved_namespaces;
	bool (*namespaces_changed)(const struct bdev_nvme *nvme); /* Returns false to be told again. */

	struct message event_message;
	atomic_bool has_events;

	unsigned int holds;
	bool is_leaving;
	bool is_disconnecting;
	struct work free_work;
	struct error failure; /* Of its first attach, which is reported once the device is closed again. */
	done_fn *done;
	void *done_context;
};

struct nvme_disk {
	struct bdev bdev;
	struct list link;
	struct nvme_controller *controller;
	struct heddle_namespace *ns;
	struct uuid serial_key;	 /* Stands for its subsystem, model, serial number and NSID. */
	struct uuid own_uuid;	 /* The namespace's UUID if it may use that, and otherwise the bdev's. */
	unsigned int duplicates; /* enum bdev_nvme_id */
};

struct nvme_channel {
	struct bdev_channel *base;
	struct nvme_link *link;
	struct heddle_namespace *ns;
	unsigned int outstanding;
	struct timer cancel_timer;
	bool has_cancelled;
};

static inline struct nvme_disk *nvme_disk_of(const struct bdev *bdev)
{
	return container_of(bdev, struct nvme_disk, bdev);
}

/* context.c. One context, with every buffer pool registered, serves all controllers. These block. */
int nvme_context_get(struct heddle_context **context, struct error *error);
void nvme_context_put(void);

/* controller.c. Goes on detaching, if nothing holds the controller any more. */
void nvme_controller_continue(struct nvme_controller *controller);

/* disk.c. Makes the bdevs agree with the namespaces. Fails if there are some, but none can be served. */
int nvme_disks_update(struct nvme_controller *controller, struct error *error);
void nvme_disks_delete(struct nvme_controller *controller);

/* identity.c. Sets the UUID, NGUID and EUI64 of a bdev that is otherwise described. */
int nvme_disk_identify(struct nvme_disk *disk, const struct heddle_namespace_info *ns, const char *name,
		       struct error *error);

/* io.c. The first two are for the control thread, while there are no channels. */
int nvme_links_create(struct nvme_controller *controller, struct error *error);
void nvme_links_destroy(struct nvme_controller *controller);
int nvme_open_channel(void *user, struct bdev_channel *channel, void **state);
void nvme_close_channel(void *state);
void nvme_submit(void *state, struct bdev_io *io);
void nvme_expedite(void *state);
