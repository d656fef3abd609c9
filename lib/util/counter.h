/* A number that one thread writes and any thread reads, at the cost of a plain variable. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

struct counter {
	_Atomic uint64_t value;
};

static inline uint64_t counter_get(const struct counter *counter)
{
	return atomic_load_explicit(&counter->value, memory_order_relaxed);
}

static inline void counter_set(struct counter *counter, uint64_t value)
{
	atomic_store_explicit(&counter->value, value, memory_order_relaxed);
}

static inline void counter_add(struct counter *counter, uint64_t amount)
{
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__) && !defined(__clang_analyzer__)
	/* Compilers make three instructions of the form below, and an I/O moves some twenty counters. */
	__asm__("addq %1, %0" : "+m"(*(uint64_t *)&counter->value) : "er"(amount) : "cc");
#else
	counter_set(counter, counter_get(counter) + amount);
#endif
}
