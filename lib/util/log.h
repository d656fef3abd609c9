/* The daemon's log, on standard error. Every line is escaped, so a peer's text cannot forge one. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "util/error.h"

enum log_level {
	LOG_LEVEL_ERROR,
	LOG_LEVEL_WARNING,
	LOG_LEVEL_NOTICE,
	LOG_LEVEL_INFO,
	LOG_LEVEL_DEBUG,
};

/*
 * Between these two calls a thread of the log's own does the writing, and log_write() never waits: a line
 * that finds no room is dropped and counted. Outside them it writes directly. Call both while no other
 * thread logs.
 */
int log_start(struct error *error);
void log_stop(void);

/* The descriptor that log_write() uses. */
int log_descriptor(void);

/* The rest may be called on any thread. */
void log_set_level(enum log_level level);
enum log_level log_get_level(void);
const char *log_level_name(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_notice(...) log_write(LOG_LEVEL_NOTICE, __VA_ARGS__)
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)

struct log_limit {
	_Atomic uint64_t window_start;
	atomic_uint lines;
};

void log_write_limited(struct log_limit *limit, enum log_level level, const char *format, ...) PRINTF_LIKE(3);

/* For what a peer or a failing disk can repeat without end: a limited number of lines per call site. */
#define log_limited(level, ...)                                     \
	do {                                                        \
		static struct log_limit site_limit;                 \
		log_write_limited(&site_limit, level, __VA_ARGS__); \
	} while (0)
