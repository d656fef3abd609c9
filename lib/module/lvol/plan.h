/* The plans of the operations. Each comment names the members of struct lvol_operation that are its
 * arguments. */
#pragma once

#include "module/lvol/operation.h"

/* `name`, `size`, `flag` for thin, and `number` as the clear method. The new UUID is in `result`. */
int lvol_plan_create(struct lvol_operation *operation);

#define LVOL_MAX_GROUP 1024

/* `count`, `volumes` and `names`. Afterwards `volumes` has the snapshots' UUIDs. */
int lvol_plan_snapshot(struct lvol_operation *operation);

/* `name`, and as the parent `volume`, or the bdev `other`. The new UUID is in `result`. */
int lvol_plan_clone(struct lvol_operation *operation);
int lvol_plan_clone_bdev(struct lvol_operation *operation);

/* All of these change `volume`. */
int lvol_plan_resize(struct lvol_operation *operation); /* `size` */
int lvol_plan_rename(struct lvol_operation *operation); /* `name` */
int lvol_plan_set_read_only(struct lvol_operation *operation);
int lvol_plan_set_examined(struct lvol_operation *operation); /* `flag` */
int lvol_plan_inflate(struct lvol_operation *operation);
int lvol_plan_decouple(struct lvol_operation *operation);
int lvol_plan_set_parent(struct lvol_operation *operation);	 /* `other` */
int lvol_plan_set_parent_bdev(struct lvol_operation *operation); /* `other` */
int lvol_plan_revert(struct lvol_operation *operation);		 /* `other`; `flag`: even under hosts */
int lvol_plan_delete(struct lvol_operation *operation);		 /* `flag`: even with several clones */

int lvol_plan_rename_store(struct lvol_operation *operation); /* `name` */
int lvol_plan_set_warning(struct lvol_operation *operation);  /* `number` */
int lvol_plan_grow_store(struct lvol_operation *operation);
int lvol_plan_delete_store(struct lvol_operation *operation);

/* Once the node has absorbed all above `until`. */
void lvol_plan_relink(struct lvol_operation *operation, struct lvol_node *node, struct lvol_node *until);
