/*
 * The reader of an upgrade's hand-over. Hosts bring the target into any state, which is saved, packed,
 * damaged and restored, and then they go on. A hand-over without damage must be taken whole, and the answers
 * stay well-formed.
 *
 * After the bytes of streams_begin() come rounds: a count of steps, those steps, a count of edits, and those
 * edits.
 */
#include <unistd.h>

#include "nvmf/handover/handover.h"
#include "reactor/halt.h"
#include "rig.h"
#include "streams.h"
#include "util/handover.h"

#define MAX_ROUNDS 4
#define MAX_STEPS 16
#define MAX_EDITS 4
#define MAX_POLLS 1000

typeof(reactors_halt) __wrap_reactors_halt;

/* The rig has one thread, so its reactors stand still anyway. */
bool __wrap_reactors_halt(const struct halt_steps *steps, void *context, uint64_t timeout)
{
	steps->halted(context);
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		steps->after(runtime_reactor(i), context);
	return true;
}

static void save(struct handover_image *image)
{
	struct handover_counts counts;
	struct error error;

	rig_settle();
	require(target_pause(&error) == 0);
	rig_settle();
	for (int polls = 0; target_save(SECOND, SECOND, &counts, &error) < 0; polls++) {
		require(polls < MAX_POLLS);
		rig_wait(10 * MILLISECOND);
	}
	rig_settle();
	/* A new process has no controller that is still closing, and so still has its ID. */
	list_for_each(struct subsystem, subsystem, target_subsystems(), link) {
		for (int polls = 0; !list_is_empty(&subsystem->closing_controllers); polls++) {
			require(polls < MAX_POLLS);
			rig_wait(10 * MILLISECOND);
		}
	}
	require(handover_pack(&handover_outgoing, image) == 0);
	handover_clear(&handover_outgoing);
}

static void unpack(struct handover_image *image)
{
	handover_unpack(&handover_incoming, image);
	for (size_t i = 0; i < image->fd_count; i++) {
		if (image->fds[i] >= 0)
			close(image->fds[i]);
	}
	handover_image_free(image);
}

/* Counted from the last item, since the connections come last. */
static void edit_item(struct input *input)
{
	struct list *link = handover_incoming.items.previous;

	for (unsigned int left = take_byte(input) % 12; left > 0 && link != &handover_incoming.items; left--)
		link = link->previous;
	if (link != &handover_incoming.items) {
		struct handover_item *item = container_of(link, struct handover_item, link);

		take_edits(input, 1, item->data, item->size);
	}
}

static void restore(bool is_damaged)
{
	struct error error;

	/* The first namespace comes back with what its record says. */
	for (int i = 0; is_damaged && i < 2; i++) {
		rig_manage(0);
		rig_wait(10 * MILLISECOND);
	}
	if (is_damaged)
		streams_deafen();

	bool is_whole = succeeded(target_restore_connections(!is_damaged, &error), &error);

	if (!is_whole && !is_damaged)
		fprintf(stderr, "%s\n", error.message);
	require(is_whole || is_damaged);
	target_resume();
	list_for_each_safe(struct handover_item, item, &handover_incoming.items, link)
		handover_remove(&handover_incoming, item);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct handover_image image;
	bool is_damaged = false; /* What was taken with damage may not pass a second time. */

	streams_begin(&input);
	for (int round = 0; input.size > 0 && round < MAX_ROUNDS; round++) {
		for (unsigned int steps = take_byte(&input) % MAX_STEPS; steps > 0; steps--)
			streams_step(&input);

		uint8_t choice = take_byte(&input);
		unsigned int edits = choice % MAX_EDITS;
		bool edits_image = choice >= 0xf0;

		save(&image);
		take_edits(&input, edits_image ? edits : 0, image.bytes, image.size);
		unpack(&image);
		for (unsigned int i = 0; !edits_image && i < edits; i++)
			edit_item(&input);
		is_damaged |= edits > 0;
		restore(is_damaged);
	}
	streams_end();
	return 0;
}
