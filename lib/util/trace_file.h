/*
 * The layout of a trace: a header, then one ring for each reactor. It lies in shared memory, so another
 * process can read it at any time, also after a crash. It is in the machine's own byte order.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "util/macros.h"

#define TRACE_PATH_PREFIX "/dev/shm/heddle-trace." /* And the process ID. */
#define TRACE_MAGIC "heddle trace 1\n"

/* SPDK's numbers, so that its masks mean the same. */
enum trace_group {
	TRACE_BDEV = 3,
	TRACE_NVMF_RDMA = 4,
	TRACE_NVMF_TCP = 5,
	TRACE_NVME_PCIE = 11,
	TRACE_GROUPS = 16,
};

/* Each but the last says what the object does from then on. bdev and nvme_pcie only begin and end. */
enum trace_event {
	TRACE_BEGIN,
	TRACE_BUFFER_WAIT,
	TRACE_FETCH,
	TRACE_HELD,
	TRACE_BACKEND,
	TRACE_CONTROL,
	TRACE_SEND,
	TRACE_END,
	TRACE_EVENTS,
};

struct trace_entry {
	uint64_t ticks;
	uint64_t object; /* The same in all events of one command, and used again afterwards. */
	uint8_t point;	 /* group * 16 + event */

	/* With TRACE_BEGIN. */
	uint8_t opcode; /* For bdev, enum bdev_io_type. */
	uint16_t qid;
	uint16_t cntlid;
	union {
		uint16_t cid;
		uint16_t status; /* With TRACE_END. */
	};
	union {
		uint32_t nsid;
		uint32_t bdev; /* For bdev: trace_bdev_id(). */
	};
	uint32_t length; /* In bytes. */
	union {
		uint64_t block;
		/* With the other events: the tick at which the group was last turned on. */
		uint64_t on_since;
	};
};

/* The first eight digits of a bdev's UUID. */
static inline uint32_t trace_bdev_id(const uint8_t uuid[16])
{
	return (uint32_t)uuid[0] << 24 | (uint32_t)uuid[1] << 16 | (uint32_t)uuid[2] << 8 | uuid[3];
}

struct trace_ring {
	/* Entries ever written. The next goes to this, modulo the ring's size. */
	_Alignas(CACHE_LINE) _Atomic uint64_t written;
	int32_t core;
	_Alignas(CACHE_LINE) struct trace_entry entries[];
};

struct trace_header {
	_Alignas(CACHE_LINE) char magic[16];
	uint32_t ring_count;
	uint32_t ring_entries; /* A power of two, at least 8. */
	uint64_t first_tick;
	double nanoseconds_per_tick;
};

/* With `index` the count of rings, this is the size of the file. */
static inline uint64_t trace_ring_offset(uint32_t ring_entries, uint32_t index)
{
	return sizeof(struct trace_header) +
	       index * (sizeof(struct trace_ring) + (uint64_t)ring_entries * sizeof(struct trace_entry));
}

/* NULL for a group that there is not. */
static inline const char *trace_group_name(unsigned int group)
{
	static const char *const names[TRACE_GROUPS] = {
		[TRACE_BDEV] = "bdev",
		[TRACE_NVMF_RDMA] = "nvmf_rdma",
		[TRACE_NVMF_TCP] = "nvmf_tcp",
		[TRACE_NVME_PCIE] = "nvme_pcie",
	};

	return group < TRACE_GROUPS ? names[group] : NULL;
}
