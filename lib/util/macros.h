/* Small helpers that C lacks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* These evaluate their arguments twice. */
#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif
#define DIV_ROUND_UP(value, unit) (((value) + (unit)-1) / (unit))
#define ROUND_UP(value, unit) (DIV_ROUND_UP(value, unit) * (unit))
#define IS_POWER_OF_TWO(value) ((value) != 0 && ((value) & ((value)-1)) == 0)

#ifndef likely
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#endif

/* For the I/O path: what is rare stays out of it, so that it needs few registers and no stack frame. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define OUT_OF_LINE __attribute__((noinline))

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* A macro's value as a string literal. */
#define STRINGIFY(macro) STRINGIFY_TOKENS(macro)
#define STRINGIFY_TOKENS(tokens) #tokens

#define KIB (1024UL)
#define MIB (1024UL * KIB)
#define GIB (1024UL * MIB)
#define CACHE_LINE 64
