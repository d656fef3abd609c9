/* The experiment that shows whether a load needs a spinning reactor. */
#include "reactor/moderation.h"

#include "util/macros.h"

#define SHORTEST_SPINNING (16 * MILLISECOND)
#define MOST_DOUBLINGS 6U
#define LONGEST_SAVING (400 * MILLISECOND)

/* What follows such a pause is another load. */
#define PAUSE (10 * MILLISECOND)

/* Fewer completions are no measure of a load, and little is spun for them. */
#define FEWEST_COMPLETIONS 16

/* Commands in the time of one nap. With fewer it would only add a wake-up; with more the load is not light.
 */
#define FEWEST_PER_NAP 1.5
#define MOST_PER_NAP 12.0
#define MOST_BYTES_PER_NAP (48 * KIB)

#define BURST 8

/* Twice the heaviest light load, for this long, is no chance. */
#define SURGE_WINDOW (2 * MILLISECOND)
#define SURGE_PER_NAP (2 * MOST_PER_NAP)

static void begin(struct moderation *moderation, enum waiting choice, uint64_t now, struct progress done)
{
	moderation->choice = choice;
	moderation->since = now;
	moderation->before = done;
	moderation->window_start = now;
	moderation->window_commands = done.commands;
}

static double expected_in(const struct moderation *moderation, uint64_t time)
{
	return (double)moderation->reference_count * (double)time / (double)moderation->reference_time;
}

static void end_spinning(struct moderation *moderation, uint64_t now, struct progress done)
{
	moderation->reference_time = now - moderation->since;
	moderation->reference_count = done.commands - moderation->before.commands;

	double per_nap = expected_in(moderation, MODERATION_NAP);
	uint64_t naps = moderation->reference_time / MODERATION_NAP;
	bool is_heavy =
		per_nap > MOST_PER_NAP || done.bytes - moderation->before.bytes > naps * MOST_BYTES_PER_NAP;

	if (moderation->reference_count < FEWEST_COMPLETIONS || is_heavy)
		begin(moderation, WAIT_SPIN, now, done);
	else
		begin(moderation, per_nap < FEWEST_PER_NAP ? WAIT_SLEEP : WAIT_NAP, now, done);
}

/* Whether a burst and random arrivals hardly explain it: three standard deviations, and one of the reference.
 */
static bool is_significant(const struct moderation *moderation, double difference, double expected)
{
	double rest = difference - BURST;

	return rest > 0 &&
	       rest * rest > 9 * expected + expected * expected / (double)moderation->reference_count;
}

/* The count since the naps began is slow to show one, and naps hold a full queue to its depth for each. */
static bool has_surged(struct moderation *moderation, uint64_t now, struct progress done)
{
	uint64_t time = now - moderation->window_start;
	uint64_t commands = done.commands - moderation->window_commands;

	if (time < SURGE_WINDOW)
		return false;
	moderation->window_start = now;
	moderation->window_commands = done.commands;
	return (double)commands * MODERATION_NAP > SURGE_PER_NAP * (double)time;
}

static void check_saving(struct moderation *moderation, uint64_t now, struct progress done)
{
	double expected = expected_in(moderation, now - moderation->since);
	double seen = (double)(done.commands - moderation->before.commands);
	bool load_has_grown = has_surged(moderation, now, done) ||
			      is_significant(moderation, seen - 1.25 * expected, expected);

	if (is_significant(moderation, expected - seen, expected))
		moderation->failures = MIN(moderation->failures + 1, MOST_DOUBLINGS);
	else if (now - moderation->since >= LONGEST_SAVING)
		moderation->failures = 0;
	else if (!load_has_grown)
		return;
	begin(moderation, WAIT_SPIN, now, done);
}

enum waiting moderation_choose(struct moderation *moderation, uint64_t now, struct progress done)
{
	bool has_paused = now - moderation->last_call >= PAUSE;

	moderation->last_call = now;
	if (has_paused)
		*moderation = (struct moderation){ .last_call = now, .since = now, .before = done };
	else if (moderation->choice != WAIT_SPIN)
		check_saving(moderation, now, done);
	else if (now - moderation->since >= SHORTEST_SPINNING << moderation->failures)
		end_spinning(moderation, now, done);
	return moderation->choice;
}
