/*
 * Block device modules for nvmf_tgt --module FILE. A module is a shared object that defines HEDDLE_MODULE()
 * and links to nothing of Heddle's: these functions are the daemon's.
 *
 * There are three kinds of thread. The control thread runs methods, and makes and deletes bdevs. Each reactor
 * does I/O through a channel of its own. Neither may ever block; that is what workers are for.
 *
 * Throughout, a function that returns int gives 0 or a negative errno. Set `size` in a structure to its
 * sizeof, so that the structure can grow, and zero what you do not set: zero is the default. A size that no
 * release has is refused with -EINVAL. No callback runs inside the call that asks for it. One that returns
 * int fails with any value but 0: a positive errno counts as the negative one.
 */
#ifndef HEDDLE_MODULE_H
#define HEDDLE_MODULE_H

#include <heddle/heddle.h>

#ifdef __cplusplus
extern "C" {
#endif

struct heddle_bdev;
struct heddle_bdev_channel;
struct heddle_bdev_io;
struct heddle_call;
struct heddle_loop;
struct heddle_timer;
struct heddle_watch;

/* ---- The module and its methods ---- */

enum heddle_param_type {
	HEDDLE_PARAM_STRING = 1,
	HEDDLE_PARAM_NUMBER, /* From 0 to INT64_MAX. */
	HEDDLE_PARAM_BOOLEAN,
	HEDDLE_PARAM_OBJECT, /* With any members. */
};

#define HEDDLE_PARAM_REQUIRED (1U << 0)
#define HEDDLE_PARAM_SECRET (1U << 1) /* Left out of the saved configuration. */

struct heddle_param {
	const char *name;
	uint32_t type;	       /* enum heddle_param_type */
	uint32_t flags;	       /* HEDDLE_PARAM_REQUIRED and so on. */
	const char *cli_flags; /* heddlectl's besides --the-name, such as "-b". May be NULL. */
	const char *help;
};

/*
 * What a method does to the configuration. Such a method has the string parameter "name", which names its
 * object. The daemon saves the call that creates an object, and repeats it to restore the object; after a
 * failure, every second. If that call has a "base_bdev_name", it is not run without that bdev. The saved
 * call of a bdev is dropped when the bdev is deleted with a base.
 */
enum heddle_effect {
	HEDDLE_EFFECT_NONE,
	/* If "name" is optional and left out, the string that the call is answered with is the name. */
	HEDDLE_EFFECT_CREATE,
	/* The parameters that the creating method has too replace the saved ones, unless `run` fails. */
	HEDDLE_EFFECT_CHANGE,
	/*
	 * For a bdev `run` is NULL: the daemon deletes it. For another object it must not fail. It also
	 * undoes a creation that cannot be saved, and then gets the creating call.
	 */
	HEDDLE_EFFECT_DELETE,
};

struct heddle_method {
	const char *name; /* Put the module's name in it, so that no later release has the same. */
	const char *help;
	const char *positionals; /* heddlectl's, as parameters' names separated by spaces. May be NULL. */
	/* NULL, or ends with an empty entry. Calls are checked against it. */
	const struct heddle_param *params;
	uint32_t effect;    /* enum heddle_effect */
	const char *object; /* NULL for a bdev; else a noun, such as "cluster". These are restored first. */
	/*
	 * May be NULL. With an effect, it can refuse the call before anything is changed or saved, by writing
	 * error->message and returning a negative errno. It gives no answer, and a restore leaves it out.
	 */
	int (*check)(struct heddle_call *call, struct heddle_error *error);
	/* On the control thread. Every call gets exactly one answer, at once or later. */
	void (*run)(struct heddle_call *call);
};

struct heddle_module {
	uint32_t size;
	uint16_t method_size;
	uint16_t param_size;
	const char *name;		     /* The key under a bdev's driver_specific. */
	const struct heddle_method *methods; /* Ends with an empty entry. */
	void (*stop)(void);		     /* At exit, when every bdev is gone. It may block, or be NULL. */
	/*
	 * May be NULL. On the control thread, for each new bdev that nothing uses. It may look for its own
	 * format with heddle_bdev_submit(), and call heddle_bdev_register(). It ends with
	 * heddle_bdev_examine_done(), at once or later; the bdev is valid until then.
	 */
	void (*examine)(struct heddle_bdev *bdev);
};

/* For example: HEDDLE_MODULE(.name = "guard", .methods = methods); */
#define HEDDLE_MODULE(...)                                                                        \
	const struct heddle_module heddle_module = { .size = sizeof(struct heddle_module),        \
						     .method_size = sizeof(struct heddle_method), \
						     .param_size = sizeof(struct heddle_param),   \
						     __VA_ARGS__ }

extern HEDDLE_API const struct heddle_module heddle_module;

/* ---- Calls: on the control thread, until they are answered ---- */

/* NULL if absent. It is valid until the answer, or the end of `check`. An object comes as JSON text. */
HEDDLE_API const char *heddle_call_string(struct heddle_call *call, const char *name);

/* A boolean is 0 or 1. */
HEDDLE_API uint64_t heddle_call_number(struct heddle_call *call, const char *name, uint64_t fallback);

/* Whether the daemon repeats a saved call. Then the object existed before, and its storage holds data. */
HEDDLE_API int heddle_call_is_restoring(const struct heddle_call *call);

/*
 * Walks the names of an object parameter's members, from NULL to NULL. `previous` is the very pointer that it
 * last returned. *value is NULL for a member that is no string.
 */
HEDDLE_API const char *heddle_call_next_member(struct heddle_call *call, const char *name,
					       const char *previous, const char **value);

/*
 * Takes one member of an object parameter, such as a password, out of the call, so that it is not saved. Its
 * strings end with it. A change is saved before it runs, so there only `check` is early enough.
 */
HEDDLE_API void heddle_call_forget(struct heddle_call *call, const char *name, const char *member);

/* The answers. The first takes JSON text, such as "true"; the second a plain string. */
HEDDLE_API void heddle_call_reply(struct heddle_call *call, const char *json);
HEDDLE_API void heddle_call_reply_string(struct heddle_call *call, const char *text);
HEDDLE_API void heddle_call_fail(struct heddle_call *call, int code, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* ---- Block devices: on the control thread ---- */

enum heddle_bdev_op {
	HEDDLE_BDEV_READ = 1, /* A request that was never filled in is no operation. */
	HEDDLE_BDEV_WRITE,
	HEDDLE_BDEV_FLUSH, /* Covers every write that has completed, on any channel. It has no range. */
	HEDDLE_BDEV_WRITE_ZEROES,
	HEDDLE_BDEV_UNMAP,
	HEDDLE_BDEV_COPY,
	HEDDLE_BDEV_COMPARE_AND_WRITE,
};

#define HEDDLE_BDEV_OP(op) (1U << (op))

#define HEDDLE_BDEV_READ_ONLY (1U << 0)
/*
 * A completed write is volatile until a flush. The daemon then makes every write an FUA, unless the creating
 * call has the boolean parameter "write_cache" set, or a base has been allowed its cache.
 */
#define HEDDLE_BDEV_WRITE_CACHE (1U << 1)
#define HEDDLE_BDEV_DOES_FUA (1U << 2) /* Otherwise the daemon follows such a write with a flush. */
#define HEDDLE_BDEV_UNMAPPED_READS_ZEROS (1U << 3)
#define HEDDLE_BDEV_SHARED (1U << 4) /* Other machines write it too. */

struct heddle_bdev_info {
	uint32_t size;
	uint32_t flags; /* HEDDLE_BDEV_READ_ONLY and so on. */
	/*
	 * HEDDLE_BDEV_OP() of what the module does, reads at least. Without write zeroes the daemon writes
	 * zeros, without flush a flush succeeds, and copy and compare and write are made of reads and writes.
	 */
	uint32_t ops;
	uint32_t block_size; /* A power of two from 512. */
	uint64_t block_count;
	uint32_t physical_block_size;
	/* The daemon splits what goes beyond these. 0 is no limit. */
	uint32_t max_segments;
	uint32_t max_transfer_blocks; /* Of a read or write. */
	uint32_t max_range_blocks;    /* Of write zeroes, unmap or copy. */
	uint32_t max_compare_blocks;  /* This one it cannot split, and refuses. */
	uint32_t reserved;	      /* Must be zero. */
};

/* Describes any bdev, such that a layer that passes all I/O on can use it as its own. -ENODEV if absent. */
HEDDLE_API int heddle_bdev_get_info(const char *name, struct heddle_bdev_info *info);

/* All but `submit` may be NULL. */
struct heddle_bdev_ops {
	uint32_t size;

	/* On a reactor. *state starts as `user`, or see `state_size`. What it is then, the next three get. */
	int (*open_channel)(void *user, struct heddle_bdev_channel *channel, void **state);
	/* The I/O is one of `ops`, in range and within the limits. End it with heddle_bdev_io_complete(). */
	void (*submit)(void *state, struct heddle_bdev_io *io);
	/* The bdev or the daemon is about to go: finish or fail what is held back, and hold no more. */
	void (*expedite)(void *state);
	/* Every I/O has completed, and the module must have none left on a base. */
	void (*close_channel)(void *state);

	/* On the control thread. */
	void (*base_resized)(void *user, unsigned int base, uint64_t block_count);
	/* Every channel is closed. This is the last moment at which the struct heddle_bdev is valid. */
	void (*stop)(void *user);

	/* After that, on a worker: it may block. */
	void (*destroy)(void *user);

	/* If not 0, *state starts as so many zeroed bytes. They are the daemon's, and end with the channel.
	 */
	size_t state_size;
	/* On a reactor, for each open channel, soon after heddle_bdev_reconfigure(). Also at other times. */
	void (*reconfigure)(void *state);
	/*
	 * On the control thread: a base has been deleted, and the bdev goes on with the others. I/O to that
	 * base fails with -ENODEV from just before this call. Without this operation, or with no other base
	 * left, the bdev is deleted instead. Its method may have no "base_bdev_name", since that base is
	 * required.
	 */
	void (*base_removed)(void *user, unsigned int base);
	/*
	 * On the control thread, before `stop`. The bases are still there, for a last heddle_bdev_submit().
	 * It ends with heddle_bdev_closed(), at once or later, when no heddle_bdev_submit() is left on them.
	 */
	void (*close)(void *user);
};

#define HEDDLE_BDEV_MAX_BASES 32

struct heddle_bdev_options {
	uint32_t size;
	const char *name;	  /* Only for a call that has none. */
	const char *product_name; /* Default: the module's name. */
	const struct heddle_bdev_info *info;
	const struct heddle_bdev_ops *ops;
	void *user;
	/*
	 * The first of these that is set gives the UUID: `uuid`, as text; one that is derived from
	 * `identity`, the same on every machine; one derived from the bases'; a random one. If the creating
	 * method has the string parameters "uuid" and "identity", the daemon saves both, and refuses to make
	 * the bdev with another identity until the operator calls heddle_accept_disk.
	 */
	const char *uuid;
	const char *identity;
	/* Bdevs to claim, ending with NULL. This one is deleted with any of them, but see `base_removed`. */
	const char *const *bases;
	const char *driver_specific; /* A JSON object for bdev_get_bdevs. */
};

/*
 * Makes the bdev of a HEDDLE_EFFECT_CREATE call, and answers the call, with the name or with why it failed.
 * Everything is copied. After a failure no operation is called. `bdev` may be NULL.
 */
HEDDLE_API int heddle_bdev_create(struct heddle_call *call, const struct heddle_bdev_options *options,
				  struct heddle_bdev **bdev);

/*
 * The same without a call, for a bdev that `examine` has found. `module` is &heddle_module. Nothing is saved:
 * the bdev is found again at the next start, and goes with its bases.
 */
HEDDLE_API int heddle_bdev_register(const struct heddle_module *module,
				    const struct heddle_bdev_options *options, struct heddle_bdev **bdev,
				    struct heddle_error *error);

/* These end the operations `examine` and `close`. */
HEDDLE_API void heddle_bdev_examine_done(struct heddle_bdev *bdev);
HEDDLE_API void heddle_bdev_closed(struct heddle_bdev *bdev);

HEDDLE_API const char *heddle_bdev_name(const struct heddle_bdev *bdev);

#define HEDDLE_BDEV_UUID_SIZE 37

/*
 * The text serves wherever a bdev is named. Give it in `bases` for a bdev that `examine` has read: that one
 * may have been deleted since, and another may have its name.
 */
HEDDLE_API void heddle_bdev_uuid(const struct heddle_bdev *bdev, char text[HEDDLE_BDEV_UUID_SIZE]);

/* One of the bdev's bases, by its index. NULL if there is none, or it has been removed. */
HEDDLE_API struct heddle_bdev *heddle_bdev_base(const struct heddle_bdev *bdev, unsigned int base);

/* The `user` of the calling module's bdev of that name, or NULL. */
HEDDLE_API void *heddle_bdev_find(struct heddle_call *call, const char *name);

/* Hosts are told. -EINVAL for no blocks, or too many. */
HEDDLE_API int heddle_bdev_resize(struct heddle_bdev *bdev, uint64_t block_count);

/* Has `reconfigure` called, because a setting has changed. Not once `close` or `stop` has begun. */
HEDDLE_API void heddle_bdev_reconfigure(struct heddle_bdev *bdev);

/* ---- I/O: on the channel's reactor ---- */

#define HEDDLE_BDEV_IO_FUA (1U << 0)
#define HEDDLE_BDEV_IO_MAY_DEALLOCATE (1U << 1) /* For write zeroes. */

struct heddle_bdev_request {
	uint32_t size;
	uint32_t op;	/* enum heddle_bdev_op */
	uint32_t flags; /* HEDDLE_BDEV_IO_* */
	uint32_t block_count;
	uint64_t block;
	uint64_t source_block;		 /* Of a copy. */
	const struct iovec *iov;	 /* The data, exactly block_count blocks. Never change a write's. */
	const struct iovec *compare_iov; /* Of compare and write: what must be there. */
	uint32_t iov_count;
	uint32_t compare_iov_count;
};

/*
 * Fills in `request`, whose `size` must be set. The vectors and buffers are valid until the I/O is completed.
 * After a failure `request` is as it was: complete the I/O with that error.
 */
HEDDLE_API int heddle_bdev_io_get(const struct heddle_bdev_io *io, struct heddle_bdev_request *request)
	__attribute__((warn_unused_result));

/* A pointer for the module's own use until then: to queue the I/O, for example. */
HEDDLE_API void **heddle_bdev_io_slot(struct heddle_bdev_io *io);

/*
 * `result` is 0 and never a count of bytes; or a negative errno, of which hosts can tell apart -EIO, -ENOSPC,
 * -EROFS and -EILSEQ (a failed comparison); or a positive NVMe status (type << 8 | code), as a base gives.
 */
HEDDLE_API void heddle_bdev_io_complete(struct heddle_bdev_io *io, int result);

/* The same from any thread, such as a library's. It wakes the reactor, and never blocks. */
HEDDLE_API void heddle_bdev_io_complete_async(struct heddle_bdev_io *io, int result);

/*
 * Sends I/O to one of the bdev's bases, by its index. The request is copied, but not its vectors. After 0,
 * `done` gets 0 or a positive NVMe status. Fails with -ERANGE, -EROFS, -EOPNOTSUPP, -EINVAL, -ENOMEM, or
 * -ENODEV for a base that has been removed.
 */
HEDDLE_API int heddle_bdev_channel_submit(struct heddle_bdev_channel *channel, unsigned int base,
					  const struct heddle_bdev_request *request,
					  void (*done)(void *user, int result), void *user);

/*
 * The same on the control thread, for a base or a bdev that is being examined. `done` runs there too. Fails
 * with -EINVAL, -ENOMEM, or -ENODEV for NULL or a bdev that is closing; any other error comes as a status.
 */
HEDDLE_API int heddle_bdev_submit(struct heddle_bdev *bdev, const struct heddle_bdev_request *request,
				  void (*done)(void *user, int result), void *user);

/* ---- Timers, descriptors and workers: on the thread of their loop, where their callbacks run too ---- */

HEDDLE_API struct heddle_loop *heddle_control_loop(void);
HEDDLE_API struct heddle_loop *heddle_bdev_channel_loop(struct heddle_bdev_channel *channel);

HEDDLE_API int heddle_timer_create(struct heddle_loop *loop, void (*expired)(void *user), void *user,
				   struct heddle_timer **timer);

/* It expires once. Starting a running timer moves it, and UINT64_MAX stops it. */
HEDDLE_API void heddle_timer_start(struct heddle_timer *timer, uint64_t nanoseconds);

/* Calls `readable` for as long as `fd` is, and wakes a sleeping loop for it. `fd` stays the module's. */
HEDDLE_API int heddle_watch_create(struct heddle_loop *loop, int fd, void (*readable)(void *user), void *user,
				   struct heddle_watch **watch);

/* No callback follows. Both may be called inside their own, and ignore NULL. Close `fd` afterwards. */
HEDDLE_API void heddle_timer_destroy(struct heddle_timer *timer);
HEDDLE_API void heddle_watch_destroy(struct heddle_watch *watch);

/*
 * Calls `run` on a worker, and then `done`, which may be NULL. All share the workers: keep only a few items
 * there, and bound their time. The daemon's exit waits for the control loop's work; a reactor's must end
 * before its channel closes.
 */
HEDDLE_API int heddle_work_submit(struct heddle_loop *loop, void (*run)(void *user), void (*done)(void *user),
				  void *user);

enum heddle_log_level {
	HEDDLE_LOG_ERROR,
	HEDDLE_LOG_WARNING,
	HEDDLE_LOG_NOTICE,
	HEDDLE_LOG_INFO,
	HEDDLE_LOG_DEBUG,
};

/* One line in the daemon's log. Any thread; never blocks. */
HEDDLE_API void heddle_log(enum heddle_log_level level, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#ifdef __cplusplus
}
#endif

#endif
