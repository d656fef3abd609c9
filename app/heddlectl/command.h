/* heddlectl's own commands, most made of several calls. Their arguments have descriptors, as methods' do. */
#pragma once

#include "client.h"
#include "schema/schema.h"

struct command {
	struct method method;
	int (*run)(struct client *client, const json_t *params, struct error *error);
};

/* Ends with NULL. */
extern const struct command *const commands[];

extern const struct command command_export;
extern const struct command command_unexport;
extern const struct command command_resize;
extern const struct command command_move;
extern const struct command command_status;
extern const struct command command_pool_create;
extern const struct command command_pool_list;
extern const struct command command_pool_grow;
extern const struct command command_pool_warn;
extern const struct command command_pool_attach;
extern const struct command command_pool_detach;
extern const struct command command_pool_delete;
extern const struct command command_pool_check;
extern const struct command command_volume_create;
extern const struct command command_volume_list;
extern const struct command command_volume_resize;
extern const struct command command_volume_snapshot;
extern const struct command command_volume_clone;
extern const struct command command_volume_revert;
extern const struct command command_volume_delete;
extern const struct command command_volume_backup;
extern const struct command command_volume_finish_backup;
extern const struct command command_volume_changes;
extern const struct command command_top;
extern const struct command command_trace;
extern const struct command command_doctor;
extern const struct command command_import_nvmet;
extern const struct command command_upgrade;
extern const struct command command_gen_key;
extern const struct command command_diff;
extern const struct command command_apply;
extern const struct command command_save_config;
extern const struct command command_load_config;
extern const struct command command_save_subsystem_config;
extern const struct command command_load_subsystem_config;

/* "create" for the command "pool create" and the group "pool". NULL for a command outside the group. */
const char *command_verb(const struct command *command, const char *group);

/* Prints "heddlectl: " and the text, escaped, on standard error. */
void complain(const char *format, ...) PRINTF_LIKE(1);
