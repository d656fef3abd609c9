/* Bitmaps that one thread changes while others read them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "util/macros.h"

typedef _Atomic uint64_t bitmap_word;

static inline size_t bitmap_size(uint64_t bits)
{
	return DIV_ROUND_UP(bits, 64) * sizeof(bitmap_word);
}

static inline uint64_t bitmap_load(const bitmap_word *bitmap, size_t word)
{
	return atomic_load_explicit(&bitmap[word], memory_order_acquire);
}

static inline bool bitmap_test(const bitmap_word *bitmap, uint32_t bit)
{
	return bitmap_load(bitmap, bit / 64) >> bit % 64 & 1;
}

/* How many bits from `first` on have this value; at most `count`. */
static inline uint32_t bitmap_span(const bitmap_word *bitmap, uint32_t first, uint32_t count, bool value)
{
	for (uint32_t bit = first; bit < first + count; bit = (bit | 63) + 1) {
		uint64_t others = (bitmap_load(bitmap, bit / 64) ^ -(uint64_t)value) >> bit % 64;

		if (others)
			return MIN(count, bit - first + (uint32_t)__builtin_ctzll(others));
	}
	return count;
}

/* Returns the bit `first`, and cuts *count down to the bits that equal it. */
static inline bool bitmap_run(const bitmap_word *bitmap, uint32_t first, uint32_t *count)
{
	bool value = bitmap_test(bitmap, first);

	*count = 1 + bitmap_span(bitmap, first + 1, *count - 1, value);
	return value;
}

/* These return how many bits have changed. */
static inline uint32_t bitmap_fill_word(bitmap_word *bitmap, size_t word, uint64_t mask, bool value)
{
	uint64_t old = atomic_load_explicit(&bitmap[word], memory_order_relaxed);
	uint64_t new = value ? old | mask : old & ~mask;

	atomic_store_explicit(&bitmap[word], new, memory_order_release);
	return (uint32_t)__builtin_popcountll(old ^ new);
}

static inline uint32_t bitmap_fill(bitmap_word *bitmap, uint32_t first, uint32_t count, bool value)
{
	uint32_t changed = 0;

	for (uint32_t bit = first; bit < first + count; bit = (bit | 63) + 1) {
		uint32_t width = MIN(first + count - bit, 64 - bit % 64);

		changed += bitmap_fill_word(bitmap, bit / 64, UINT64_MAX >> (64 - width) << bit % 64, value);
	}
	return changed;
}
