/* The built-in families of methods, and what they share. */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"
#include "target/subsystem.h"

extern const struct handler bdev_handlers[];
extern const struct handler delay_bdev_handlers[];
extern const struct handler error_bdev_handlers[];
extern const struct handler file_bdev_handlers[];
extern const struct handler framework_handlers[];
extern const struct handler host_handlers[];
extern const struct handler keyring_handlers[];
extern const struct handler listener_handlers[];
extern const struct handler memory_bdev_handlers[];
extern const struct handler namespace_handlers[];
extern const struct handler next_start_handlers[];
extern const struct handler nvme_bdev_handlers[];
extern const struct handler nvme_listing_handlers[];
extern const struct handler observation_handlers[];
extern const struct handler referral_handlers[];
extern const struct handler setting_handlers[];
extern const struct handler split_bdev_handlers[];
extern const struct handler stats_handlers[];
extern const struct handler subsystem_handlers[];
extern const struct handler transport_handlers[];

extern const struct bdev_provider nvme_bdev_provider;
extern const struct bdev_provider split_bdev_provider;

/* Keeps a listener from using a transport that is not saved yet, and may be rolled back. */
#define TRANSPORTS_LOCK "transports"

int methods_register(struct error *error);

/* Parameters. An absent one leaves the result as it is. */
int param_uuid(const json_t *params, const char *name, struct uuid *uuid, struct error *error);

/* Makes a relative path absolute, so that it means the same at the next start. */
int param_make_absolute(json_t *params, const char *name, struct error *error);

/* If it names a bdev by its UUID, puts the bdev's name there. Returns the string. */
const char *param_resolve_bdev(json_t *params, const char *name);

/* Reads an address object, normalized. */
int param_address(const json_t *params, const char *name, struct nvme_address *address, struct error *error);
int address_from_json(const json_t *object, const char *trsvcid, struct nvme_address *address,
		      struct error *error);
json_t *address_to_json(const struct nvme_address *address);

/* The same, with traddr spelled as in the saved address `given`: clients compare it with what they sent. */
json_t *address_as_given(const struct nvme_address *address, const json_t *given);
json_t *listeners_describe_address(const struct subsystem *subsystem, const struct listener *listener);

/* For kinds of bdev whose parameter "name" is the bdev's. */
int bdevs_identify(struct call *call);
int bdevs_destroy(struct call *call);

/* A bdev_created_fn whose context is the call. It returns the name. */
void bdevs_created(void *context, struct bdev *bdev, const struct error *error);

/* The "driver_specific" of bdev_get_bdevs; NULL for a bdev of another module. */
json_t *delay_bdevs_describe(const struct bdev *bdev);
json_t *error_bdevs_describe(const struct bdev *bdev);
json_t *file_bdevs_describe(const struct bdev *bdev);
json_t *nvme_bdevs_describe(const struct bdev *bdev);
json_t *split_bdevs_describe(const struct bdev *bdev);

/* Finds the controller of the parameter "name", or fails with `code`. */
struct bdev_nvme;
int nvme_bdevs_lookup(struct call *call, int code, struct bdev_nvme **nvme);

/* Finds the subsystem of the parameter "nqn", or sets call->error. */
struct subsystem *subsystems_lookup(struct call *call);

/* The discovery subsystem is an object from the start, so that it can have hosts and listeners. */
int subsystems_add_discovery(struct error *error);

/* Fails unless the subsystem of this call has that group. 0 is every group. */
int subsystems_check_ana_group(struct call *call, int64_t group);

/* Removes the reservation files in the state directory that no saved namespace owns. It blocks. */
void namespaces_sweep_reservations(void);

/* As libheddle takes them. Wipe them after use. */
struct key_texts {
	char dhchap_key[SECRET_SIZE];
	char dhchap_ctrlr_key[SECRET_SIZE];
	char psk[SECRET_SIZE];
};

/* Fails unless the keys that the parameters name are there, and of the right types. `texts` may be NULL. */
int keys_read(struct call *call, struct key_texts *texts);

/* Makes the names of the DH-HMAC-CHAP keys those of `params`. */
void keys_replace(json_t *saved, const json_t *params);

/* The sets that "dhchap_digests" and "dhchap_dhgroups" allow. */
int keys_read_algorithms(const json_t *params, unsigned int *hashes, unsigned int *groups,
			 struct error *error);

/* Saves other options for a transport, and leaves the running one as it is. */
extern const struct handler transport_next_start_handler;

/* Fails if a saved transport could start with the saved pools, but not with these. */
int transports_check_pools(const struct target_options *pools, struct error *error);

/* The end of a message that refuses to change what is fixed at the start. Empty if nothing is saved. */
const char *next_start_advice(void);

struct target_options settings_for_target(void);

/* The defaults, with the saved sizes of the pools. */
struct target_options settings_for_pools(void);

/* The saved sock_impl_set_options of the default implementation, or NULL. */
const json_t *settings_for_sockets(void);

/* SPDK's name for a reactor's thread. */
json_t *stats_thread_name(const struct reactor *reactor);

/* Building results. A failure to allocate fails the call later. */
static inline void put_number(json_t *object, const char *name, uint64_t number)
{
	json_object_set_new(object, name, json_integer((json_int_t)number));
}

static inline void put_string(json_t *object, const char *name, const char *text)
{
	json_object_set_new(object, name, json_string(text));
}

static inline void put_boolean(json_t *object, const char *name, bool value)
{
	json_object_set_new(object, name, json_boolean(value));
}
