/* A reactor that hangs may get its message long after the control thread has left, so the last user frees it.
 */
#include "reactor/halt.h"

#include <errno.h>
#include <stdlib.h>

#include "reactor/runtime.h"

struct invitation {
	struct message message;
	struct reactor *reactor;
	struct halt *halt;
};

struct halt {
	struct halt_steps steps;
	void *context;
	bool keeps_reactors;

	pthread_mutex_t lock;
	pthread_cond_t to_control;
	pthread_cond_t to_reactors;
	unsigned int users;
	unsigned int inside;  /* Reactors that have come, and may still use `context`. */
	unsigned int stopped; /* Those that have run `before`. */
	bool is_over;
	struct invitation invitations[];
};

static void unlock_and_put(struct halt *halt)
{
	bool is_last = --halt->users == 0;

	pthread_mutex_unlock(&halt->lock);
	if (!is_last)
		return;
	pthread_mutex_destroy(&halt->lock);
	pthread_cond_destroy(&halt->to_control);
	pthread_cond_destroy(&halt->to_reactors);
	free(halt);
}

static void run_unlocked(struct halt *halt, halt_fn *step, struct reactor *reactor)
{
	if (!step)
		return;
	pthread_mutex_unlock(&halt->lock);
	step(reactor, halt->context);
	pthread_mutex_lock(&halt->lock);
}

static void attend(struct message *message)
{
	struct invitation *invitation = container_of(message, struct invitation, message);
	struct halt *halt = invitation->halt;

	pthread_mutex_lock(&halt->lock);
	if (!halt->is_over) {
		halt->inside++;
		run_unlocked(halt, halt->steps.before, invitation->reactor);
		halt->stopped++;
		pthread_cond_signal(&halt->to_control);
		while (halt->keeps_reactors && !halt->is_over)
			pthread_cond_wait(&halt->to_reactors, &halt->lock);
		run_unlocked(halt, halt->steps.after, invitation->reactor);
		halt->inside--;
		pthread_cond_signal(&halt->to_control);
	}
	unlock_and_put(halt);
}

static struct halt *create(const struct halt_steps *steps, void *context, unsigned int count)
{
	struct halt *halt = calloc(1, sizeof(*halt) + count * sizeof(halt->invitations[0]));
	pthread_condattr_t attributes;

	assert(on_control_thread());
	if (!halt)
		return NULL;
	halt->steps = *steps;
	halt->context = context;
	halt->users = count + 1;
	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_mutex_init(&halt->lock, NULL);
	pthread_cond_init(&halt->to_control, &attributes);
	pthread_cond_init(&halt->to_reactors, NULL);
	pthread_condattr_destroy(&attributes);
	return halt;
}

static void invite(struct halt *halt, unsigned int index, struct reactor *reactor)
{
	halt->invitations[index] = (struct invitation){ .reactor = reactor, .halt = halt };
	reactor_send(reactor, &halt->invitations[index].message, attend);
}

/* Returns how many reactors have come in the end. *has_met says whether all were there in time. */
static unsigned int conduct(struct halt *halt, unsigned int count, uint64_t timeout, bool *has_met)
{
	uint64_t end = clock_now() + timeout;
	struct timespec deadline = { (time_t)(end / SECOND), (long)(end % SECOND) };

	pthread_mutex_lock(&halt->lock);
	while (halt->stopped < count &&
	       pthread_cond_timedwait(&halt->to_control, &halt->lock, &deadline) == 0)
		continue;
	*has_met = halt->stopped == count;
	if (*has_met && halt->steps.halted)
		halt->steps.halted(halt->context);
	halt->is_over = true;
	pthread_cond_broadcast(&halt->to_reactors);
	while (halt->inside > 0)
		pthread_cond_wait(&halt->to_control, &halt->lock);

	unsigned int stopped = halt->stopped;

	unlock_and_put(halt);
	return stopped;
}

bool reactor_call(struct reactor *reactor, halt_fn *run, void *context, uint64_t timeout)
{
	struct halt *halt = create(&(struct halt_steps){ .before = run }, context, 1);
	bool was_in_time;

	if (!halt)
		return false;
	invite(halt, 0, reactor);
	return conduct(halt, 1, timeout, &was_in_time) == 1;
}

/* Returns whether all have come in time. */
static bool meet_all(struct halt *halt, uint64_t timeout)
{
	bool has_met;

	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		invite(halt, i, runtime_reactor(i));
	conduct(halt, runtime_reactor_count(), timeout, &has_met);
	return has_met;
}

int reactors_call(halt_fn *run, void *context, uint64_t timeout)
{
	struct halt *halt = create(&(struct halt_steps){ .before = run }, context, runtime_reactor_count());

	if (!halt)
		return -ENOMEM;
	meet_all(halt, timeout);
	return 0;
}

bool reactors_halt(const struct halt_steps *steps, void *context, uint64_t timeout)
{
	struct halt *halt = create(steps, context, runtime_reactor_count());

	if (!halt)
		return false;
	halt->keeps_reactors = true;
	return meet_all(halt, timeout);
}
