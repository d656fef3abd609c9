/* What plans are made of. After a failure, each leaves its cause in the operation. */
#pragma once

#include "module/lvol/operation.h"

struct lvol_change *lvol_plan_change(struct lvol_operation *operation, struct lvol_node *node);
struct lvol_description *lvol_plan_edit(struct lvol_operation *operation, struct lvol_node *node);

/* An empty layer. NULL if there is no memory. */
struct lvol_node *lvol_plan_add_node(struct lvol_operation *operation, const char *name, uint32_t size);

void lvol_description_set_parent(struct lvol_description *description, const struct lvol_node *parent);

/* A child leaves `node`. What then serves nothing goes, down to `kept`. */
void lvol_plan_leave(struct lvol_operation *operation, struct lvol_node *node, const struct lvol_node *kept);

void lvol_plan_pause(struct lvol_operation *operation, const struct lvol_node *node);
int lvol_plan_add_clone(struct lvol_operation *operation, const struct lvol_node *parent);

struct lvol_node *lvol_plan_find(struct lvol_operation *operation, const struct uuid *uuid);
struct lvol_node *lvol_plan_find_usable(struct lvol_operation *operation, const struct uuid *uuid);
struct lvol_node *lvol_plan_find_parent(struct lvol_operation *operation, const struct uuid *uuid);
int lvol_plan_check_name(struct lvol_operation *operation, const char *name);
int lvol_plan_count_clusters(struct lvol_operation *operation, uint64_t bytes, uint32_t *clusters);
int lvol_plan_check_no_copy(struct lvol_operation *operation, const struct lvol_node *node);
