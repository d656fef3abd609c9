/* A module brings a kind of bdev and its methods. It is built in (lib/module) or loaded (module_api/). */
#pragma once

#include <stdio.h>

#include "bdev/examine.h"
#include "control/method.h"

/* All of it is for the control thread, and all but `handlers` may be left out. */
struct module {
	const struct handler *handlers;
	const struct handler *const *more_handlers; /* Further lists, and then NULL. */
	const struct method *methods;		    /* Their descriptors. By default the built-in ones. */
	const struct bdev_provider *provider;
	struct bdev_examiner examiner;
	/* Adds to each scrape of --metrics, with the functions of prometheus.h. It must not block. */
	void (*print_metrics)(FILE *stream);
	/*
	 * An upgrade closes every bdev and opens it again in the new process. These two are for what that
	 * would lose. The first comes under load, and calls `done` at once or later. It comes again with
	 * `is_last` when no call can change the configuration any more, and then adds to `handover_outgoing`.
	 * The second comes in the process that goes on, also while a `done` is still owed.
	 */
	void (*prepare_upgrade)(bool is_last, done_fn *done, void *context);
	void (*upgrade_ended)(void);
	/*
	 * These two keep work out of the pause. The first comes in the new process, with the early items,
	 * while the old one still serves. It must neither register a bdev nor change its data. The second
	 * comes in the old process, once the new one serves or has failed.
	 */
	void (*open_early)(done_fn *done, void *context);
	void (*close_late)(void);
	/* At the stop, once the deletion of every bdev has begun: lets go of what is no bdev. */
	void (*shut_down)(void);

	struct list link;
};

int module_register(struct module *module, struct error *error);

/* In the order of registration. */
const struct list *modules_all(void);
#define module_for_each(each) list_for_each(struct module, each, modules_all(), link)

/* Once every bdev is gone. */
void modules_unregister(void);
