/*
 * The model finds nothing wrong with the store, and finds each bug that the linker plants in it.
 * HEDDLE_SEED is the first seed, and HEDDLE_SEEDS their number.
 */
#include "model.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>

#include "module/lvol/load.h"
#include "module/lvol/log.h"
#include "util/log.h"

#define ROUNDS 120

static _Atomic enum bug {
	NO_BUG,
	ANSWERS_BEFORE_THE_RECORD,
	TRUSTS_UNSEALED_DATA,
	OVERWRITES_UNSEALED_DATA,
	REUSES_CLUSTERS_EARLY,
	COMMITS_WITHOUT_A_FLUSH,
	FORGETS_ZEROS,
	CHECKPOINT_OMITS_CLUSTERS,
	LEAKS_DELETED_LAYERS,
	BUGS,
} bug;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
#define WRAP(type, name, ...)            \
	type __real_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__); \
	type __wrap_##name(__VA_ARGS__)

typedef void resume_fn(struct lvol_waiter *waiter, int result);

WRAP(void, lvol_log_wait, struct lvol_engine *engine, enum lvol_level level, uint64_t sequence,
     struct lvol_waiter *waiter, resume_fn *resume)
{
	/* An unsealed write points to its cluster, and the planted bug must not free that memory. */
	bool skips =
		(bug == ANSWERS_BEFORE_THE_RECORD && level == LVOL_WRITTEN) ||
		(bug == REUSES_CLUSTERS_EARLY && level == LVOL_SEALED && list_is_empty(&engine->unsealed));

	__real_lvol_log_wait(engine, level, skips ? 0 : sequence, waiter, resume);
}

WRAP(void, lvol_log_sync, struct lvol_engine *engine, enum lvol_level level, struct lvol_waiter *waiter,
     resume_fn *resume)
{
	__real_lvol_log_sync(engine,
			     bug == COMMITS_WITHOUT_A_FLUSH && level == LVOL_FLUSHED ? LVOL_WRITTEN : level,
			     waiter, resume);
}

WRAP(bool, lvol_replay_is_mapped, const struct lvol_replay *replay, const struct lvol_unsealed *write)
{
	return bug != TRUSTS_UNSEALED_DATA && __real_lvol_replay_is_mapped(replay, write);
}

WRAP(void, lvol_fills_expire, struct lvol_engine *engine)
{
	uint64_t sealed = engine->log.reached[LVOL_SEALED];

	if (bug == OVERWRITES_UNSEALED_DATA)
		engine->log.reached[LVOL_SEALED] = engine->log.reached[LVOL_WRITTEN];
	__real_lvol_fills_expire(engine);
	engine->log.reached[LVOL_SEALED] = sealed;
}

WRAP(void, lvol_log_append_range, struct lvol_engine *engine, enum lvol_record_type type,
     const struct lvol_layer *layer, uint32_t index, uint32_t first, uint32_t count)
{
	if (bug != FORGETS_ZEROS || type != LVOL_RECORD_SET_ZEROS)
		__real_lvol_log_append_range(engine, type, layer, index, first, count);
}

WRAP(void, lvol_log_append_cluster, struct lvol_engine *engine, const struct lvol_layer *layer,
     uint32_t index)
{
	if (bug != CHECKPOINT_OMITS_CLUSTERS || index != 0)
		__real_lvol_log_append_cluster(engine, layer, index);
}

WRAP(void, lvol_space_retire_layer, struct lvol_engine *engine, struct lvol_layer *layer)
{
	if (bug != LEAKS_DELETED_LAYERS)
		__real_lvol_space_retire_layer(engine, layer);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static uint64_t setting(const char *name, uint64_t fallback)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 10) : fallback;
}

static void no_crash_loses_shows_or_leaks_anything(void **state)
{
	uint64_t first = setting("HEDDLE_SEED", 1);

	for (uint64_t seed = first; seed < first + setting("HEDDLE_SEEDS", 4); seed++) {
		const char *failure = model_run(seed, ROUNDS);

		if (failure)
			fail_msg("%s", failure);
	}
	print_message("%" PRIu64 " operations, %" PRIu64 " writes to a full store, %" PRIu64
		      " crashes, %" PRIu64 " restarts that undid %" PRIu64 " writes\n",
		      model_counts.operations, model_counts.full_writes, model_counts.cuts,
		      model_counts.restarts, model_counts.undone_writes);
}

/* There two torn writes of one page, before and after a restart, add up to the first. */
static void a_page_that_a_crash_has_cut_off_stays_away(void **state)
{
	assert_null(model_run(179, 20));
}

static void each_planted_bug_is_found(void **state)
{
	for (bug = NO_BUG + 1; bug < BUGS; bug++) {
		const char *failure = NULL;

		/* These seeds have a write cache and small clusters. */
		for (uint64_t seed = 1; !failure && seed < 1500; seed += 15)
			failure = model_run(seed, ROUNDS);
		assert_non_null(failure);
		print_message("bug %d: %s\n", (int)bug, failure);
	}
	bug = NO_BUG;
}

int main(void)
{
	static struct bdev_examiner examiner = { .examine = lvol_examine };
	const struct CMUnitTest tests[] = {
		rig_test(no_crash_loses_shows_or_leaks_anything),
		rig_test(a_page_that_a_crash_has_cut_off_stays_away),
		rig_test(each_planted_bug_is_found),
	};

	/* Each crash is a load, whose buffers would otherwise be mapped anew. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * MIB);
	log_set_level(LOG_LEVEL_ERROR);
	bdev_add_examiner(&examiner);
	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
