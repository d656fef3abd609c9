/* Starting the target, taking its threads' work over, and checking that an input leaves nothing behind. */
#include "rig.h"

#include <poll.h>
#include <semaphore.h>
#include <unistd.h>

#include "module/delay.h"
#include "module/malloc/malloc.h"
#include "nvmf/namespace.h"
#include "nvmf/transport/tcp/connection.h"
#include "util/crc32c.h"

#define DAWN (1000 * SECOND)
#define MAX_REACTORS 2
#define MAX_ROUNDS 100000
#define MARKED_BUFFERS 4
#define WATCHED_DESCRIPTORS 64

static struct {
	uint64_t now;
	struct loop {
		struct reactor *reactor;
		struct reactor_poller stop;
		struct message park;
	} loops[MAX_REACTORS + 1];
	unsigned int loop_count;
	sem_t parked;
	struct bdev *ram[2];
	struct bdev *disks[2];
	struct listener *discovery;

	/* Of the current input. */
	struct subsystem *subsystem;
	struct listener *listener;
	unsigned int pending;
	unsigned int descriptors;
	unsigned int dialed;
	uint64_t mark;
} rig;

/* The linker puts these in place of the real ones. */
int __real_clock_gettime(clockid_t clock, struct timespec *time);
typeof(clock_gettime) __wrap_clock_gettime;
typeof(work_submit) __wrap_work_submit;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	if (clock != CLOCK_MONOTONIC || !rig.now)
		return __real_clock_gettime(clock, time);
	rig.now++;
	*time = (struct timespec){ (time_t)(rig.now / SECOND), (long)(rig.now % SECOND) };
	return 0;
}

static void finish_work(struct message *message)
{
	struct work *work = container_of(message, struct work, message);

	work->run(work);
	work->done(work);
}

void __wrap_work_submit(struct reactor *origin, struct work *work, void (*run)(struct work *work),
			void (*done)(struct work *work))
{
	*work = (struct work){ .origin = origin, .run = run, .done = done };
	reactor_send(origin, &work->message, finish_work);
}

typeof(work_submit) __wrap_work_submit_isolated __attribute__((alias("__wrap_work_submit")));

static bool end_pass(struct reactor_poller *source)
{
	reactor_quit(container_of(source, struct loop, stop)->reactor);
	return false;
}

static bool stay_awake(struct reactor_poller *source)
{
	return false;
}

/* Returns whether there was work. */
static bool run_pass(struct reactor *reactor)
{
	uint64_t busy_time = counter_get(&reactor->busy_time);

	reactor_run(reactor);
	return counter_get(&reactor->busy_time) != busy_time;
}

void rig_settle(void)
{
	bool moved = true;

	for (unsigned int round = 0; moved; round++) {
		require(round < MAX_ROUNDS);
		moved = false;
		for (unsigned int i = 0; i < rig.loop_count; i++)
			moved |= run_pass(rig.loops[i].reactor);
		moved = moved || wires_move();
	}
}

void rig_sleep(uint64_t deadline)
{
	for (unsigned int i = 0; i < rig.loop_count; i++) {
		const struct timer *timer = rig.loops[i].reactor->timers.earliest;

		if (timer)
			deadline = MIN(deadline, timer->deadline);
	}
	require(deadline != NEVER);
	rig.now = MAX(rig.now, deadline);
	rig_settle();
}

void rig_wait(uint64_t duration)
{
	rig_settle();
	for (uint64_t end = rig.now + duration; rig.now < end;)
		rig_sleep(end);
}

static void count_done(void *context, const struct error *error)
{
	rig.pending--;
}

/* An operation must end within a minute. */
static void await_pending(void)
{
	rig_settle();
	for (uint64_t end = rig.now + 60 * SECOND; rig.pending > 0; rig_sleep(end))
		require(rig.now < end);
}

static void park(struct message *message)
{
	sem_post(&rig.parked);
	for (;;)
		pause();
}

static void take_over_reactors(void)
{
	struct runtime_options options = { .idle_spin = NEVER };
	struct error error;
	cpu_set_t allowed;

	require(sched_getaffinity(0, sizeof(allowed), &allowed) == 0 && sem_init(&rig.parked, 0, 0) == 0);
	for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&options.cores) < MAX_REACTORS; core++) {
		if (CPU_ISSET(core, &allowed))
			CPU_SET(core, &options.cores);
	}
	require(runtime_start(&options, &error) == 0);
	rig.loop_count = runtime_reactor_count() + 1;
	for (unsigned int i = 0; i < rig.loop_count; i++) {
		struct loop *loop = &rig.loops[i];

		loop->reactor = i > 0 ? runtime_reactor(i - 1) : runtime_control();
		if (i > 0) {
			reactor_send(loop->reactor, &loop->park, park);
			while (sem_wait(&rig.parked) < 0)
				continue;
		}
		loop->stop = (struct reactor_poller){ .poll = end_pass, .arm = stay_awake };
		reactor_add_poller(loop->reactor, &loop->stop);
	}
}

static void make_disks(void)
{
	struct bdev_delay_options slow = { .name = "slow" };
	struct error error;

	for (int i = 0; i < 2; i++) {
		struct bdev_malloc_options options = { .name = i ? "Malloc1" : "Malloc0",
						       .block_size = i ? 4096 : 512,
						       .numa_node = -1 };

		options.block_count = RIG_DISK_SIZE / options.block_size;
		require(bdev_malloc_create(&options, &rig.ram[i], &error) == 0);
	}
	for (int i = 0; i < BDEV_DELAY_LATENCIES; i++)
		slow.microseconds[i] = 500;
	rig.disks[0] = rig.ram[0];
	slow.base = rig.ram[1];
	require(bdev_delay_create(&slow, &rig.disks[1], &error) == 0);
}

static struct listener *add_listener(struct subsystem *subsystem, const struct nvme_address *address)
{
	struct error error;

	require(subsystem_add_listener(subsystem, address, NVME_ANA_OPTIMIZED, false, &error) == 0);
	return list_first(&subsystem->listeners, struct listener, link);
}

/* The pools are small, so that commands wait for buffers. The port is bound, but never opened. */
static void start(void)
{
	const struct nvme_address loopback = { NVME_TRTYPE_TCP, NVME_ADRFAM_IPV4, "127.0.0.1", "0" };
	struct transport_options transport = transport_default_options();
	struct target_options options = target_default_options();
	struct auth_key key;
	struct error error;

	log_set_level(LOG_LEVEL_ERROR);
	take_over_reactors();
	options.dhchap_groups = 1U << NVME_AUTH_GROUP_NULL;
	transport.max_queue_depth = transport.max_aq_depth = RIG_QUEUE_DEPTH;
	transport.max_io_size = RIG_MAX_IO_SIZE;
	transport.min_kato = transport.kas = 1;
	require(bdev_pools_start(&(struct bdev_pool_options){ 16 * BDEV_SMALL_BUFFER, 2 * RIG_MAX_IO_SIZE },
				 &error) == 0);
	require(target_start(&options, &error) == 0);
	require(transport_create(NVME_TRTYPE_TCP, &transport, &error) == 0);
	require(auth_key_parse(&key, RIG_KEY, AUTH_KEY_DHCHAP, &error) == 0);
	require(keyring_add("key", &key, &error) == 0);
	rig.discovery = add_listener(subsystem_find(NVME_DISCOVERY_NQN), &loopback);
	make_disks();
}

static void count_io_done(struct bdev_io *io)
{
	require(io->status == NVME_STATUS_SUCCESS);
	rig.pending--;
}

static void erase(struct bdev *bdev)
{
	struct bdev_io io = { .type = BDEV_IO_WRITE_ZEROES,
			      .block_count = RIG_DISK_SIZE / bdev->block_size,
			      .done = count_io_done };
	struct bdev_channel *channel;

	require(bdev_channel_open(bdev, runtime_reactor(0), &channel) == 0 && bdev_submit(channel, &io) == 0);
	rig.pending++;
	await_pending();
	bdev_channel_close(channel);
}

void rig_mark(void *bytes, size_t length)
{
	memcpy(bytes, &rig.mark, MIN(length, sizeof(rig.mark)));
	for (size_t done = sizeof(rig.mark); done < length; done *= 2)
		memcpy((uint8_t *)bytes + done, bytes, MIN(done, length - done));
}

bool rig_has_mark(const void *bytes, size_t length)
{
	return length > 0 && memmem(bytes, length, &rig.mark, sizeof(rig.mark));
}

static void mark_buffers(const struct buffer_pool *pool)
{
	const struct buffer *buffer = pool->free;

	for (int i = 0; buffer && i < MARKED_BUFFERS; i++, buffer = buffer->next)
		rig_mark(buffer->data, pool->buffer_size);
}

static unsigned int count_descriptors(void)
{
	struct pollfd all[WATCHED_DESCRIPTORS];
	unsigned int count = 0;

	for (int fd = 0; fd < WATCHED_DESCRIPTORS; fd++)
		all[fd] = (struct pollfd){ .fd = fd };
	poll(all, WATCHED_DESCRIPTORS, 0);
	for (int fd = 0; fd < WATCHED_DESCRIPTORS; fd++)
		count += !(all[fd].revents & POLLNVAL);
	return count;
}

static void toggle_namespace(uint32_t nsid)
{
	struct namespace *ns = namespace_find(rig.subsystem, nsid);
	struct namespace_options options = { .nsid = nsid };
	struct error error;

	if (ns) {
		rig.pending++;
		namespace_remove(ns, count_done, NULL);
	} else {
		rig.pending += namespace_add(rig.subsystem, rig.disks[nsid - 1], &options, &nsid, count_done,
					     NULL, &error) == 0;
	}
}

void rig_manage(uint8_t choice)
{
	static const enum nvme_ana_state states[] = { NVME_ANA_OPTIMIZED, NVME_ANA_NON_OPTIMIZED,
						      NVME_ANA_INACCESSIBLE, NVME_ANA_CHANGE };
	struct error error;

	if (choice % 4 < 2)
		toggle_namespace(choice % 4 + 1);
	else if (choice % 4 == 2)
		listener_set_ana_state(rig.listener, choice >> 4 & 3, states[choice >> 2 & 3], &error);
	else
		rig.pending +=
			subsystem_remove_host(rig.subsystem, RIG_KEYED_HOST, count_done, NULL, &error) == 0;
}

void rig_begin(struct input *input)
{
	struct subsystem_options options = subsystem_default_options();
	uint32_t checksum = crc32c(0, input->data, input->size);
	uint8_t choice = take_byte(input);
	struct error error;

	if (!rig.now)
		start();
	rig.now = DAWN;
	rig_settle();
	rig.descriptors = count_descriptors();
	rig.dialed = 0;
	rig.mark = (uint64_t)checksum << 32 | 0xa55ac33c;
	for (unsigned int i = 0; i < runtime_reactor_count(); i++) {
		mark_buffers(bdev_pool(i, BDEV_POOL_SMALL));
		mark_buffers(bdev_pool(i, BDEV_POOL_LARGE));
	}
	erase(rig.ram[0]);
	erase(rig.ram[1]);
	transport_find(NVME_TRTYPE_TCP)->options.c2h_success = choice & 1;
	options.ana_reporting = choice & 2;
	options.allow_any_host = true;
	options.max_namespaces = 4;
	require(subsystem_create(RIG_SUBNQN, &options, &rig.subsystem, &error) == 0);
	require(subsystem_add_host(rig.subsystem, RIG_KEYED_HOST, &(struct host_keys){ "key", "key", "" },
				   &error) == 0);
	rig.listener = add_listener(rig.subsystem, &rig.discovery->address);
	toggle_namespace(1);
	toggle_namespace(2);
	await_pending();
}

void rig_end(void)
{
	const struct port *port = rig.discovery->port;
	struct error error;

	rig_settle();
	for (uint64_t end = rig.now + 5 * SECOND; !list_is_empty(&port->queues); rig_sleep(end))
		require(rig.now < end);
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		require(target_poll_group_stats(i).buffer_bytes_in_use == 0);
	require(subsystem_delete(rig.subsystem, count_done, NULL, &error) == 0);
	rig.pending++;
	await_pending();
	require(!rig.disks[0]->claim && !rig.disks[1]->claim);
	require(count_descriptors() == rig.descriptors);
}

void rig_dial(struct wire *wire, typeof(wire->take) take)
{
	struct port *port = rig.discovery->port;
	union socket_address address = { .ipv4 = { .sin_family = AF_INET,
						   .sin_addr = { htonl(INADDR_LOOPBACK) } } };
	struct connection *connection =
		connection_create(container_of(port->transport, struct tcp_transport, transport),
				  wire_open(wire, TCP_ROLE_HOST, take), false);

	require(connection);
	queue_accept(&connection->queue, port, &address, &address,
		     groups_at(rig.dialed++ % runtime_reactor_count()));
}
