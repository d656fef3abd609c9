/*
 * libheddle: an NVMe initiator for applications, over TCP, RDMA and PCIe.
 *
 * A context holds controllers. A controller is one NVM subsystem, reached over one or more paths, and has
 * namespaces. A queue carries one thread's I/O to one controller, over all of its paths.
 *
 * Throughout:
 * - A function that returns int gives a negative errno on failure; those that return milliseconds cannot
 *   fail. If it takes a struct heddle_error, which may be NULL, it also fills that in. A handle that it was
 *   to make is then NULL.
 * - A structure that begins with `size` may grow. Set that to its sizeof, or the call fails with -EINVAL. An
 *   option that is zero has its default, and NULL options mean all defaults. An option or flag that this
 *   version does not know is refused, and information that it does not know comes back as zero.
 * - The other structures keep their size for good, except the two that only callbacks see. Later versions
 *   may add values to any enumeration or set of flags.
 * - Options and strings are copied: they are the caller's again when the call returns.
 * - "Never blocks" means no wait for a peer or a device. Outside the I/O path a lock may be held briefly.
 * - Callbacks run on the service thread, one at a time, with no lock held. They may call whatever never
 *   blocks.
 */
#ifndef HEDDLE_HEDDLE_H
#define HEDDLE_HEDDLE_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HEDDLE_API __attribute__((visibility("default")))

/* As the value of a timeout: no limit. */
#define HEDDLE_FOREVER (-1)

#define HEDDLE_NQN_SIZE 256
#define HEDDLE_TRANSPORT_SIZE 1024

struct heddle_context;
struct heddle_controller;
struct heddle_namespace;
struct heddle_queue;
struct heddle_region;

struct heddle_error {
	int code;	   /* A negative errno. */
	char message[768]; /* One line: the object, the cause and, where there is one, the remedy. */
};

/*
 * Ends an operation begun by a _start function, perhaps before that has returned. Pass NULL to hear nothing.
 * `error` is NULL on success, and valid during the call.
 */
typedef void heddle_done_fn(void *user, const struct heddle_error *error);

/* The library's version, such as "0.2.0"; a constant. Any thread; never blocks. */
HEDDLE_API const char *heddle_version(void);

/* ---- Contexts ---- */

/*
 * Start no service thread. The application calls heddle_context_service() instead, and the thread that does
 * so is "the service thread". Functions that block then do that work while they wait, so only one thread at
 * a time may be in any of them or in heddle_context_service(). heddle_queue_wait() does not do it.
 */
#define HEDDLE_CONTEXT_NO_THREAD (1U << 0)

/*
 * By default, an RDMA target reaches only the data of the commands that are sent to it. That costs a memory
 * window for each command, or a copy on a device that has no such windows. A read's buffer is cleared first,
 * so what the target does not fill reads as zeros. This flag asks for that explicitly, and overrides the
 * next.
 */
#define HEDDLE_CONTEXT_ISOLATE_TARGETS (1U << 1)

/* Saves that cost. In return, every RDMA target of the context can read and write every region at any time.
 */
#define HEDDLE_CONTEXT_TRUST_TARGETS (1U << 2)

struct heddle_context_options {
	uint32_t size;
	uint32_t flags; /* HEDDLE_CONTEXT_* */
};

/*
 * Makes a context and its service thread, which has all signals blocked and does Keep Alive, events and
 * reconnects. A child process must make its own, and leave its parent's alone. Any thread; never blocks.
 */
HEDDLE_API int heddle_context_create(const struct heddle_context_options *options,
				     struct heddle_context **context, struct heddle_error *error);

/*
 * Disconnects the controllers and deregisters the regions that remain, and frees the context. Every queue
 * must have been destroyed. NULL is ignored. Any thread; blocks.
 */
HEDDLE_API void heddle_context_destroy(struct heddle_context *context);

/*
 * With HEDDLE_CONTEXT_NO_THREAD: does the service work that is due. Call it again when heddle_context_fd() is
 * readable, after the milliseconds that it returns (HEDDLE_FOREVER: no deadline), and after any call that
 * blocks. Without that flag it does nothing. The service thread; never blocks.
 */
HEDDLE_API int heddle_context_service(struct heddle_context *context);

/* The descriptor never changes. The context owns it; only watch it. Any thread; never blocks. */
HEDDLE_API int heddle_context_fd(const struct heddle_context *context);

/* ---- Memory ---- */

/*
 * Lets the context's RDMA and PCIe devices, also later ones, reach this memory directly. I/O finds its region
 * by address; other memory works too, through a copy. With TCP alone this pins nothing and costs nothing.
 * Regions must not overlap. The memory stays the caller's, and must stay mapped until it is deregistered.
 * Any thread, also while others do I/O; blocks while pages are pinned.
 */
HEDDLE_API int heddle_region_register(struct heddle_context *context, void *address, size_t length,
				      struct heddle_region **region, struct heddle_error *error);

/* No I/O on this region may be outstanding. NULL is ignored. Any thread; blocks while pages are unpinned. */
HEDDLE_API void heddle_region_deregister(struct heddle_region *region);

/* ---- Controllers ---- */

enum heddle_event_type {
	HEDDLE_EVENT_NAMESPACE_ADDED = 1, /* Not sent for those that are there when connecting ends. */
	HEDDLE_EVENT_NAMESPACE_REMOVED,	  /* Also when its ID now names other data; ADDED then follows. */
	HEDDLE_EVENT_NAMESPACE_CHANGED,	  /* Its size or flags. */
	HEDDLE_EVENT_PATH_UP,		  /* It has reconnected. */
	HEDDLE_EVENT_PATH_DOWN,		  /* It has failed. UP or LOST follows. */
	HEDDLE_EVENT_PATH_LOST,		  /* It is no longer retried, or its device has been removed. */
	HEDDLE_EVENT_CONTROLLER_LOST,	  /* Every path is lost: all I/O fails. */
	HEDDLE_EVENT_DISCOVERY_CHANGED,	  /* Of a discovery service: see heddle_controller_discover(). */
};

/* A constant such as "path down", or "unknown event" for a later version's. Any thread; never blocks. */
HEDDLE_API const char *heddle_event_name(uint32_t type);

/* It and its strings are valid during the callback. Later versions may add members. */
struct heddle_event {
	uint32_t type; /* enum heddle_event_type */
	uint32_t reserved;
	struct heddle_controller *controller;
	struct heddle_namespace *ns; /* For namespace events, otherwise NULL. */
	const char *transport;	     /* For path events, otherwise "". */
	const char *message;	     /* The cause of DOWN and LOST, otherwise "". */
};

typedef void heddle_event_fn(void *user, const struct heddle_event *event);

#define HEDDLE_CONNECT_HEADER_DIGEST (1U << 0) /* TCP; other transports have no use for them. */
#define HEDDLE_CONNECT_DATA_DIGEST (1U << 1)
#define HEDDLE_CONNECT_NO_RECONNECT (1U << 2)	/* A loss timeout of zero: SPDK's ctrlr_loss_timeout_sec=0. */
#define HEDDLE_CONNECT_TLS_IDENTITY_1 (1U << 3) /* Try version 1 of the TLS identity before 0. */
#define HEDDLE_CONNECT_ZEROCOPY (1U << 4)	/* TCP without TLS: send written data with MSG_ZEROCOPY. */
#define HEDDLE_CONNECT_PREFER_BUSY_POLL (1U << 5) /* TCP: SO_PREFER_BUSY_POLL. Needs CAP_NET_ADMIN. */

#define HEDDLE_MAX_ACK_TIMEOUT 31

struct heddle_connect_options {
	uint32_t size;
	uint32_t flags;	      /* HEDDLE_CONNECT_* */
	const char *host_nqn; /* Default: /etc/nvme/hostnqn, or else one derived from the machine ID. */
	/*
	 * A UUID. Default: /etc/nvme/hostid with /etc/nvme/hostnqn, or the one in the host NQN, or else
	 * derived from that NQN. One that follows from a file of a container's image is combined with the
	 * host name.
	 */
	const char *host_id;
	heddle_event_fn *on_event; /* Default: none. */
	void *event_user;
	int32_t keep_alive_ms;	    /* A silent target is given up after this long. Default 10 s. */
	int32_t connect_timeout_ms; /* For each attempt to connect. Default 10 s. */
	int32_t io_timeout_ms;	    /* A slower command fails its path. Default 30 s; or HEDDLE_FOREVER. */
	int32_t loss_timeout_ms;    /* How long a failed path is retried. Default 60 s; or HEDDLE_FOREVER. */
	int32_t reconnect_delay_ms; /* Between attempts. Default: from 50 ms, doubling up to 1 s. */
	int32_t fast_fail_timeout_ms; /* How long I/O waits for a failed path. Default: the loss timeout. */

	/* Keys are text, as nvme-cli and heddlectl gen-key write it. NULL or "" is none. Not for PCIe. */
	const char *dhchap_key;	      /* "DHHC-1:...": the host's, for a target that asks for it. */
	const char *dhchap_ctrlr_key; /* The target must prove this one. It needs dhchap_key too. */
	const char *dhchap_digests;   /* Those that may be used, such as "sha384,sha512". Default: all. */
	const char *dhchap_dhgroups;  /* Likewise, of null and ffdhe2048, 3072, 4096, 6144 and 8192. */
	const char *psk;	      /* "NVMeTLSkey-1:...": every connection uses TLS, or fails. TCP only. */

	/* TCP; other transports have no use for them. */
	uint32_t zerocopy_threshold; /* A send with fewer bytes of data is copied. Default 16 KiB. */
	uint32_t socket_priority;    /* SO_PRIORITY. Above 6 it needs CAP_NET_ADMIN. */
	uint32_t busy_poll_usecs;    /* SO_BUSY_POLL: with any value, a poll also polls the NIC's queue. */
	uint32_t busy_poll_budget;   /* SO_BUSY_POLL_BUDGET. Needs CAP_NET_ADMIN. */

	/* RDMA; other transports have no use for them. Default: the kernel's. */
	uint32_t transport_tos;		/* Up to 255: the traffic class of both ends, 4 times the DSCP. */
	uint32_t transport_ack_timeout; /* Up to 31: the host sends again after 4.096 us * 2^this. */

	const char *congestion_control; /* TCP: TCP_CONGESTION, such as "cubic". Default: the system's. */
};

/*
 * Connects, once, to the subsystem that `transport` names, and reads its namespaces. The string is a URI, or
 * SPDK's list of keys:
 *     nvme+tcp://127.0.0.1:4420/nqn.2016-06.io.spdk:cnode1/1
 *     nvme+pcie://0000:04:00.0
 *     trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:4420 subnqn:nqn.2016-06.io.spdk:cnode1 ns:1
 * Further keys, in a URI as its query, are hostaddr, hostsvcid, and hostnqn and priority if the options have
 * none. The namespace's ID is for heddle_namespace_default(). Without the subsystem's NQN, discovery must
 * list exactly one subsystem on that port. Any thread; blocks.
 */
HEDDLE_API int heddle_connect(struct heddle_context *context, const char *transport,
			      const struct heddle_connect_options *options,
			      struct heddle_controller **controller, struct heddle_error *error);

/*
 * The same without the wait, and without discovery. After 0, *controller is set and `done` is called once;
 * until then the controller may only be disconnected, which cancels the attempt. It must be disconnected
 * after a failure too. Any thread; blocks only to look up a host name (not a numeric address) or to open a
 * PCIe device.
 */
HEDDLE_API int heddle_connect_start(struct heddle_context *context, const char *transport,
				    const struct heddle_connect_options *options, heddle_done_fn *done,
				    void *user, struct heddle_controller **controller,
				    struct heddle_error *error);

/*
 * Shuts the controller down and frees it and its namespaces. Its queues must have been destroyed. No callback
 * for it runs afterwards. NULL is ignored. Any thread; blocks, for a few seconds at most if the peer is dead.
 * An SSD gets the time that it states for its shutdown and its reset.
 *
 * A write that failed on a dead connection may still land for a few keep-alive times. From this call on, the
 * context's other controllers, present and future, hold their writes to that namespace back for as long as
 * this one would have. Another context or process does not know of it, and must wait by itself.
 */
HEDDLE_API void heddle_disconnect(struct heddle_controller *controller);

/*
 * The same without the wait, and not for NULL. `done` is its last callback. It gets -ETIMEDOUT if an SSD did
 * not finish its shutdown; the controller is freed all the same. Any thread; never blocks.
 */
HEDDLE_API void heddle_disconnect_start(struct heddle_controller *controller, heddle_done_fn *done,
					void *user);

/*
 * Drops every path, lost ones too, and connects it again; a PCIe controller is reset. I/O is held and retried
 * meanwhile. Succeeds if some path comes back at the first attempt; -EBUSY during another reset. Any thread;
 * blocks.
 */
HEDDLE_API int heddle_controller_reset(struct heddle_controller *controller, struct heddle_error *error);

/* The same without the wait: after 0, `done` is called once. Any thread; never blocks. */
HEDDLE_API int heddle_controller_reset_start(struct heddle_controller *controller, heddle_done_fn *done,
					     void *user, struct heddle_error *error);

/*
 * Replaces the DH-HMAC-CHAP keys of every path, after the target has been given them. I/O goes on. Each live
 * path authenticates its admin queue again; if that fails, the path keeps its old keys and the call fails,
 * with -EKEYREJECTED; -EBUSY during another change. Any thread; blocks.
 */
HEDDLE_API int heddle_controller_set_keys(struct heddle_controller *controller, const char *dhchap_key,
					  const char *dhchap_ctrlr_key, struct heddle_error *error);

/* The same without the wait: after 0, `done` is called once. Any thread; never blocks. */
HEDDLE_API int heddle_controller_set_keys_start(struct heddle_controller *controller, const char *dhchap_key,
						const char *dhchap_ctrlr_key, heddle_done_fn *done,
						void *user, struct heddle_error *error);

struct heddle_controller_info {
	uint32_t size;
	uint32_t max_queues; /* How many queues it can have at once. */
	int32_t numa_node;   /* Of the first path's device, or -1. */
	uint32_t version;    /* Of NVMe: major << 16 | minor << 8 | tertiary. */
	uint16_t vendor_id;
	char serial[22];
	char model[48];
	char firmware[16];
	char subsystem_nqn[HEDDLE_NQN_SIZE];
	char host_nqn[HEDDLE_NQN_SIZE];
};

/* Any thread; never blocks. */
HEDDLE_API int heddle_controller_get_info(const struct heddle_controller *controller,
					  struct heddle_controller_info *info);

/* ---- Discovery ---- */

enum heddle_discovery_type {
	HEDDLE_DISCOVERY_REFERRAL = 1, /* Another discovery service. */
	HEDDLE_DISCOVERY_SUBSYSTEM = 2,
	HEDDLE_DISCOVERY_CURRENT = 3, /* A port of the service that was asked. */
};

/* It and its strings are valid during the callback. Later versions may add members. */
struct heddle_discovery_entry {
	const char *transport; /* Ready for heddle_connect(). */
	const char *subsystem_nqn;
	uint32_t type; /* enum heddle_discovery_type */
	uint16_t port_id;
	uint16_t requires_tls; /* Then connect with `psk`. */
};

/* Returns 0 to go on. Any other value ends the walk, and heddle_discover() returns it and sets no error. */
typedef int heddle_discovery_fn(void *user, const struct heddle_discovery_entry *entry);

/*
 * Reads the log of the discovery service at `transport` (its subnqn may be left out), then calls `found` for
 * each entry. That happens on the calling thread, so `found` may connect. DH-HMAC-CHAP keys are used only
 * if the service asks for authentication. Any thread; blocks.
 */
HEDDLE_API int heddle_discover(struct heddle_context *context, const char *transport,
			       const struct heddle_connect_options *options, heddle_discovery_fn *found,
			       void *user, struct heddle_error *error);

/*
 * The same for a controller that is connected to a discovery service's NQN. Such a controller reports
 * HEDDLE_EVENT_DISCOVERY_CHANGED once, and again after each call of this. The log may also have changed while
 * its path was down. Any thread; blocks.
 */
HEDDLE_API int heddle_controller_discover(struct heddle_controller *controller, heddle_discovery_fn *found,
					  void *user, struct heddle_error *error);

/* ---- Paths ---- */

/*
 * Connects one more path, of any transport, to the controller's subsystem; its queues then use it too. A path
 * to another subsystem or SSD, or on which a namespace has other identifiers, is refused with -EXDEV, and one
 * that is there already with -EALREADY. NULL options mean the controller's; the host's identity and the event
 * callback are always the controller's, and so is the subsystem's NQN if it is left out. Any thread; blocks.
 */
HEDDLE_API int heddle_path_add(struct heddle_controller *controller, const char *transport,
			       const struct heddle_connect_options *options, struct heddle_error *error);

/* The same without the wait: after 0, `done` is called once. Any thread; blocks as heddle_connect_start(). */
HEDDLE_API int heddle_path_add_start(struct heddle_controller *controller, const char *transport,
				     const struct heddle_connect_options *options, heddle_done_fn *done,
				     void *user, struct heddle_error *error);

/*
 * Takes a path out of use, and closes it when its I/O is done. Fails with -ENOENT, or with -EBUSY for the
 * last one. Any thread; never blocks.
 */
HEDDLE_API int heddle_path_remove(struct heddle_controller *controller, const char *transport,
				  struct heddle_error *error);

/* How I/O chooses among the paths with the best ANA state. */
enum heddle_policy {
	HEDDLE_POLICY_ACTIVE_PASSIVE, /* The default: the one that was added first. */
	HEDDLE_POLICY_ROUND_ROBIN,
	HEDDLE_POLICY_QUEUE_DEPTH, /* The one on which this queue has the fewest commands outstanding. */
};

/* Fails only for a policy that this version does not know. Any thread, at any time; never blocks. */
HEDDLE_API int heddle_controller_set_policy(struct heddle_controller *controller, enum heddle_policy policy);

enum heddle_path_state {
	HEDDLE_PATH_CONNECTING, /* For the first time, or again. */
	HEDDLE_PATH_LIVE,
	HEDDLE_PATH_WAITING, /* For the next attempt. */
	HEDDLE_PATH_LOST,
};

/* The specification's values. A controller without ANA counts as optimized. */
enum heddle_ana_state {
	HEDDLE_ANA_ABSENT = 0, /* The path does not lead to this namespace. */
	HEDDLE_ANA_OPTIMIZED = 1,
	HEDDLE_ANA_NON_OPTIMIZED = 2,
	HEDDLE_ANA_INACCESSIBLE = 3,
	HEDDLE_ANA_PERSISTENT_LOSS = 4,
	HEDDLE_ANA_CHANGE = 15,
};

struct heddle_path_info {
	uint32_t size;
	uint32_t state;		/* enum heddle_path_state */
	uint32_t ana_state;	/* enum heddle_ana_state, of the namespace that was asked about. */
	uint32_t controller_id; /* CNTLID. */
	uint32_t keep_alive_ms; /* As the target granted it; 0 on PCIe. */
	uint32_t reconnects;
	char transport[HEDDLE_TRANSPORT_SIZE];
	struct heddle_error last_error; /* Its code is 0 if the path never failed. */
};

/*
 * Describes the path at `index`, counted from 0 in the order of adding; -ENOENT past the last. `ns` is one of
 * the controller's, or NULL. Any thread; never blocks.
 */
HEDDLE_API int heddle_path_get_info(const struct heddle_controller *controller, unsigned int index,
				    const struct heddle_namespace *ns, struct heddle_path_info *info);

/* ---- Namespaces ---- */

/*
 * The active namespace with this ID, or NULL. A handle stays valid until its controller is disconnected, and
 * always means the same data: its I/O fails while the namespace is removed, and works again if that comes
 * back with the same identifiers. Any thread; never blocks.
 */
HEDDLE_API struct heddle_namespace *heddle_namespace_find(struct heddle_controller *controller, uint32_t id);

/*
 * The one whose ID the controller's transport string gave, or without an ID the first. NULL if there is none,
 * and then `error` says so. Any thread; never blocks.
 */
HEDDLE_API struct heddle_namespace *heddle_namespace_default(struct heddle_controller *controller,
							     struct heddle_error *error);

/* The one with the next higher ID, or NULL. A NULL `previous` gives the first. Any thread; never blocks. */
HEDDLE_API struct heddle_namespace *heddle_namespace_next(struct heddle_controller *controller,
							  const struct heddle_namespace *previous);

#define HEDDLE_NAMESPACE_REMOVED (1U << 0)
#define HEDDLE_NAMESPACE_READ_ONLY (1U << 1)
#define HEDDLE_NAMESPACE_WRITE_CACHE (1U << 2) /* Writes are durable only after a flush, or with FUA. */
#define HEDDLE_NAMESPACE_CAN_WRITE_ZEROES (1U << 3)
#define HEDDLE_NAMESPACE_CAN_DEALLOCATE (1U << 4)
#define HEDDLE_NAMESPACE_CAN_COMPARE (1U << 5)
#define HEDDLE_NAMESPACE_CAN_COMPARE_AND_WRITE (1U << 6)
#define HEDDLE_NAMESPACE_CAN_COPY (1U << 7)
#define HEDDLE_NAMESPACE_CAN_RESERVE (1U << 8)
#define HEDDLE_NAMESPACE_DEALLOCATED_READS_ZERO (1U << 9)
#define HEDDLE_NAMESPACE_SHARED (1U << 10) /* Several controllers of its subsystem may have it (NMIC). */

struct heddle_namespace_info {
	uint32_t size;
	uint32_t id;
	uint64_t capacity; /* In bytes. */
	uint32_t block_size;
	uint32_t metadata_size;		/* Per block. Unless it is 0, all I/O is refused. */
	uint32_t flags;			/* HEDDLE_NAMESPACE_* */
	uint32_t max_transfer;		/* Bytes in one command. Larger I/O is split. */
	uint32_t max_compare_and_write; /* Bytes. */
	uint32_t physical_block_size;
	uint8_t uuid[16]; /* Each identifier is all zero if the namespace has none. */
	uint8_t nguid[16];
	uint8_t eui64[8];
};

/* Any thread; never blocks. */
HEDDLE_API int heddle_namespace_get_info(const struct heddle_namespace *ns,
					 struct heddle_namespace_info *info);

/* ---- I/O ---- */

/*
 * When a connection fails, I/O is held and sent again. What is marked "once" is not: if it may have reached
 * the device, it completes with HEDDLE_OUTCOME_UNKNOWN.
 */
enum heddle_op {
	HEDDLE_OP_READ = 1,
	HEDDLE_OP_WRITE,
	HEDDLE_OP_FLUSH,	/* No range, no data. */
	HEDDLE_OP_WRITE_ZEROES, /* No data. */
	HEDDLE_OP_DEALLOCATE,	/* No data. */
	HEDDLE_OP_RAW,		/* Once. `command`, with `length` bytes of data, at most max_transfer. */
	HEDDLE_OP_COMPARE,
	HEDDLE_OP_COMPARE_AND_WRITE, /* Once. Atomic: writes the data if the range holds `expected`. */
	HEDDLE_OP_COPY,		     /* From `source_offset` to `offset`; they must not overlap. No data. */
	HEDDLE_OP_RESERVATION_REGISTER, /* Once, like the next two. `reservation`; no range, no data. */
	HEDDLE_OP_RESERVATION_ACQUIRE,
	HEDDLE_OP_RESERVATION_RELEASE,
	HEDDLE_OP_RESERVATION_REPORT, /* Reads `length` bytes of the extended Reservation Status structure. */
};

#define HEDDLE_IO_FUA (1U << 0)		   /* Force unit access: durable when it completes. */
#define HEDDLE_IO_MAY_DEALLOCATE (1U << 1) /* With WRITE_ZEROES: the blocks may be deallocated. */

/* A raw command. The two low bits of the opcode give the direction of its data, as in the specification. */
struct heddle_command {
	uint32_t opcode;
	uint32_t nsid; /* In an I/O: 0 or the ID of its namespace, which it gets either way. */
	uint32_t cdw2, cdw3, cdw10, cdw11, cdw12, cdw13, cdw14, cdw15;
};

/* The specification's values. */
enum heddle_reservation_type {
	HEDDLE_RESERVATION_WRITE_EXCLUSIVE = 1,
	HEDDLE_RESERVATION_EXCLUSIVE_ACCESS,
	HEDDLE_RESERVATION_WRITE_EXCLUSIVE_REGISTRANTS_ONLY,
	HEDDLE_RESERVATION_EXCLUSIVE_ACCESS_REGISTRANTS_ONLY,
	HEDDLE_RESERVATION_WRITE_EXCLUSIVE_ALL_REGISTRANTS,
	HEDDLE_RESERVATION_EXCLUSIVE_ACCESS_ALL_REGISTRANTS,
};

enum heddle_reservation_action {
	HEDDLE_RESERVATION_REGISTER = 0, /* With HEDDLE_OP_RESERVATION_REGISTER. */
	HEDDLE_RESERVATION_UNREGISTER = 1,
	HEDDLE_RESERVATION_REPLACE = 2,
	HEDDLE_RESERVATION_ACQUIRE = 0, /* With HEDDLE_OP_RESERVATION_ACQUIRE. */
	HEDDLE_RESERVATION_PREEMPT = 1,
	HEDDLE_RESERVATION_PREEMPT_AND_ABORT = 2,
	HEDDLE_RESERVATION_RELEASE = 0, /* With HEDDLE_OP_RESERVATION_RELEASE. */
	HEDDLE_RESERVATION_CLEAR = 1,
};

#define HEDDLE_RESERVATION_IGNORE_KEY (1U << 0)
#define HEDDLE_RESERVATION_PERSIST (1U << 1)	/* When registering: keep through power loss from now on. */
#define HEDDLE_RESERVATION_NO_PERSIST (1U << 2) /* When registering: no longer. */

struct heddle_reservation {
	uint64_t key;	    /* The host's current one. */
	uint64_t other_key; /* The new one when registering; the victim's when preempting. */
	uint16_t action;    /* enum heddle_reservation_action */
	uint16_t type;	    /* enum heddle_reservation_type; 0 when registering. */
	uint32_t flags;	    /* HEDDLE_RESERVATION_IGNORE_KEY and so on. */
};

/*
 * One I/O, of any size and at any address. Leave the members that its operation does not use at zero.
 * Whatever a later version adds is asked for by a new operation or flag, which this one refuses.
 */
struct heddle_io {
	uint16_t op;	    /* enum heddle_op */
	uint16_t flags;	    /* HEDDLE_IO_* */
	uint32_t iov_count; /* If 0, the data is at `buffer`. */
	struct heddle_namespace *ns;
	uint64_t offset; /* The range, in bytes; both are multiples of the block size. */
	uint64_t length;
	void *buffer;
	const struct iovec *iov; /* Holds at least `length` bytes. */
	void *user;		 /* Comes back in the completion. */
	union {
		struct heddle_command command;
		struct heddle_reservation reservation;
		const void *expected; /* `length` bytes. */
		uint64_t source_offset;
	};
};

/* An NVMe status field without its phase bit. 0 is success. */
typedef uint16_t heddle_status;
#define HEDDLE_STATUS_CODE(status) ((status)&0x7ff) /* Status code type << 8 | status code. */
#define HEDDLE_STATUS_DO_NOT_RETRY 0x4000

/* The connection or the path failed under a command marked "once". It may have been executed. */
#define HEDDLE_OUTCOME_UNKNOWN (-ECONNABORTED)

/*
 * `error` is 0; or comes from the device, and then `status` is not 0:
 *     -EILSEQ  the comparison failed     -EBADE  reservation conflict     -ENOSPC  no space
 *     -EROFS   write protected           -EINVAL, -ERANGE, -EOPNOTSUPP, -ENODEV
 *     -EIO     anything else
 * or from the library:
 *     -ENOTCONN   no path came back in time      -ENODEV     the namespace was removed
 *     -ETIMEDOUT  it timed out again and again   -ECANCELED  heddle_queue_cancel()
 *     -EMSGSIZE, -EOPNOTSUPP  it cannot be split, and its path cannot carry it
 *     HEDDLE_OUTCOME_UNKNOWN
 * A write that failed may have been done in part or in whole.
 */
struct heddle_completion {
	void *user;
	uint64_t result; /* Dwords 0 and 1 of the completion entry. */
	int32_t error;
	heddle_status status;
	uint16_t reserved; /* A later version may set it. */
};

/*
 * Says why an I/O failed: the status's name, or the last error of a path. The line is cut to `size` bytes,
 * with its NUL. Any thread; never blocks.
 */
HEDDLE_API void heddle_completion_describe(const struct heddle_controller *controller,
					   const struct heddle_completion *completion, char *text,
					   size_t size);

/*
 * Sends an admin command, once, on the first live path. The buffer, which need not be registered, is the
 * library's during the call. Commands that make or delete queues, ask for events or touch the Keep Alive
 * timer are refused. Returns the `error` of `completion`, which may be NULL. Any thread; blocks.
 */
HEDDLE_API int heddle_controller_admin(struct heddle_controller *controller,
				       const struct heddle_command *command, void *buffer, size_t length,
				       struct heddle_completion *completion, struct heddle_error *error);

/* ---- Queues ---- */

/* Do not wait for the connection. I/O may be submitted at once, and is held until there is one. */
#define HEDDLE_QUEUE_NO_WAIT (1U << 0)

struct heddle_queue_options {
	uint32_t size;
	uint32_t flags; /* HEDDLE_QUEUE_* */
	uint32_t depth; /* I/Os submitted and not yet reaped; may exceed the device's limit. Default 128. */
	uint32_t commands; /* Commands in flight on a path. Default: as `depth`, from 32 to what it allows. */
};

/*
 * Makes a queue. One thread at a time may use it: "the queue's thread" below. Any thread; blocks until it is
 * connected on the paths that are live, but never blocks with HEDDLE_QUEUE_NO_WAIT.
 */
HEDDLE_API int heddle_queue_create(struct heddle_controller *controller,
				   const struct heddle_queue_options *options, struct heddle_queue **queue,
				   struct heddle_error *error);

/*
 * Frees the queue. NULL is ignored. The queue's thread; never blocks if all I/O has been reaped. Otherwise it
 * cancels that I/O, drops its completions, and blocks until every buffer is the caller's again.
 */
HEDDLE_API void heddle_queue_destroy(struct heddle_queue *queue);

/*
 * Queues an I/O, which the next poll, wait or send passes on. The descriptor is copied. The data, the iovec
 * array and `expected` are the library's until the completion has been reaped. After 0 exactly one completion
 * follows; I/Os complete in any order. Fails with -EAGAIN if the queue is full, -EINVAL for a bad descriptor,
 * -ERANGE past the namespace's end, -EOPNOTSUPP, or -ENODEV. The queue's thread; never blocks.
 */
HEDDLE_API int heddle_queue_submit(struct heddle_queue *queue, const struct heddle_io *io);

/*
 * Passes on what is queued, and reaps nothing. While an RDMA target has 64 commands or more, up to 7 may stay
 * for a later poll or arm, to share a doorbell. The queue's thread; never blocks.
 */
HEDDLE_API void heddle_queue_send(struct heddle_queue *queue);

/*
 * Passes on what is queued, and reaps up to `capacity` completions. Returns their number, and cannot fail.
 * I/O makes progress only while its queue is polled. The queue's thread; never blocks.
 */
HEDDLE_API int heddle_queue_poll(struct heddle_queue *queue, struct heddle_completion *completions,
				 unsigned int capacity);

/*
 * Polls, and sleeps, until it has reaped something. Returns 0 after `timeout_ms` (or HEDDLE_FOREVER), or at
 * once if no I/O is outstanding. The queue's thread; blocks.
 */
HEDDLE_API int heddle_queue_wait(struct heddle_queue *queue, struct heddle_completion *completions,
				 unsigned int capacity, int timeout_ms);

/*
 * For event loops: call it last before sleeping, then poll when heddle_queue_fd() is readable or after the
 * milliseconds that it returns (0: do not sleep; HEDDLE_FOREVER: no deadline). It passes on what is queued.
 * The queue's thread; never blocks.
 */
HEDDLE_API int heddle_queue_arm(struct heddle_queue *queue);

/*
 * The descriptor never changes. The queue owns it; only watch it, level-triggered. It may stay
 * readable until the next heddle_queue_arm(). Any thread; never blocks.
 */
HEDDLE_API int heddle_queue_fd(const struct heddle_queue *queue);

/*
 * Gives up the outstanding I/O on `ns`, or all of it if that is NULL. What is held completes with -ECANCELED;
 * what the device has completes when it answers or its path fails. Buffers stay the library's until then. The
 * queue's thread; never blocks.
 */
HEDDLE_API void heddle_queue_cancel(struct heddle_queue *queue, const struct heddle_namespace *ns);

struct heddle_queue_counters {
	uint32_t size;
	uint32_t outstanding; /* I/Os submitted and not yet reaped. */
	uint64_t ios;	      /* Submitted. */
	uint64_t commands;    /* Sent. More than `ios` through splitting and retries. */
	uint64_t retries;
	uint64_t bounces;	 /* Commands whose data was copied because a device could not reach it. */
	uint64_t posts;		 /* Send calls on TCP, post calls on RDMA, doorbell writes on PCIe. */
	uint64_t zerocopy_posts; /* Of those, the sends with MSG_ZEROCOPY. */
};

/* The queue's thread; never blocks. */
HEDDLE_API int heddle_queue_get_counters(const struct heddle_queue *queue,
					 struct heddle_queue_counters *counters);

/* ---- Blocking I/O ---- */

/*
 * Submits one I/O and waits for it. Returns 0, an error of heddle_queue_submit(), or the `error` of
 * `completion`, which may be NULL. Fails with -EBUSY if the queue has other I/O outstanding. The queue's
 * thread; blocks.
 */
HEDDLE_API int heddle_queue_execute(struct heddle_queue *queue, const struct heddle_io *io,
				    struct heddle_completion *completion, struct heddle_error *error);

/*
 * The same for the common operations. They transfer all `length` bytes and return 0, or fail. `length` and
 * `offset` are multiples of the block size. The queue's thread; they block.
 */
HEDDLE_API int heddle_read(struct heddle_queue *queue, struct heddle_namespace *ns, void *buffer,
			   size_t length, uint64_t offset, struct heddle_error *error);
HEDDLE_API int heddle_write(struct heddle_queue *queue, struct heddle_namespace *ns, const void *buffer,
			    size_t length, uint64_t offset, struct heddle_error *error);
HEDDLE_API int heddle_flush(struct heddle_queue *queue, struct heddle_namespace *ns,
			    struct heddle_error *error);

#ifdef __cplusplus
}
#endif

#endif
