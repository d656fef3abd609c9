/* One table of flags drives the parser and the help text. */
#include "options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/cpuset.h"
#include "util/text.h"

#define UNSET UINT64_MAX
#define FIRST_LONG_CODE 256

struct flag;
typedef int flag_fn(struct options *options, const struct flag *flag, const char *value, struct error *error);

struct flag {
	char letter;
	const char *name;
	const char *argument; /* NULL if it takes none. */
	flag_fn *apply;
	const char *help; /* For a refused flag, the reason. */
	size_t field;
	uint64_t minimum;
	uint64_t maximum;
};

static void *field_of(struct options *options, const struct flag *flag)
{
	return (char *)options + flag->field;
}

static int set_switch(struct options *options, const struct flag *flag, const char *value,
		      struct error *error)
{
	*(bool *)field_of(options, flag) = true;
	return 0;
}

static int set_scaled(struct options *options, const struct flag *flag, const char *value, size_t digits,
		      uint64_t unit, struct error *error)
{
	uint64_t *number = field_of(options, flag);
	char text[32];

	if (digits >= sizeof(text))
		digits = 0;
	text_copy(text, digits + 1, value);
	if (!text_to_number(text, flag->maximum / unit, number) || *number * unit < flag->minimum)
		return error_set(error, -EINVAL, "'%s' is not a number from %" PRIu64 " to %" PRIu64, value,
				 flag->minimum, flag->maximum);
	*number *= unit;
	return 0;
}

static int set_number(struct options *options, const struct flag *flag, const char *value,
		      struct error *error)
{
	return set_scaled(options, flag, value, strlen(value), 1, error);
}

static int set_size(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	static const char units[] = "kmg";
	size_t length = strlen(value);
	const char *unit = length ? strchr(units, tolower((unsigned char)value[length - 1])) : NULL;

	if (!unit)
		return set_number(options, flag, value, error);
	return set_scaled(options, flag, value, length - 1, KIB << (10 * (unit - units)), error);
}

static int set_count(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	size_t length = strlen(value);

	options->io_count_is_percent = length && value[length - 1] == '%';
	return set_scaled(options, flag, value, length - options->io_count_is_percent, 1, error);
}

static int set_pattern(struct options *options, const struct flag *flag, const char *value,
		       struct error *error)
{
	static const char *const patterns[] = { "read",	     "write",  "rw",   "randread",
						"randwrite", "randrw", "trim", "randtrim" };

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (strcmp(value, patterns[i]) == 0) {
			options->pattern = value;
			options->random = strstr(value, "rand") != NULL;
			options->trims = strstr(value, "trim") != NULL;
			return 0;
		}
	}
	return error_set(error, -EINVAL,
			 "'%s' is not one of read, write, rw, randread, randwrite, randrw, trim, randtrim",
			 value);
}

static int set_policy(struct options *options, const struct flag *flag, const char *value,
		      struct error *error)
{
	static const char *const names[] = { [HEDDLE_POLICY_ACTIVE_PASSIVE] = "active_passive",
					     [HEDDLE_POLICY_ROUND_ROBIN] = "round_robin",
					     [HEDDLE_POLICY_QUEUE_DEPTH] = "queue_depth" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		if (strcmp(value, names[i]) == 0) {
			options->multipath = true;
			options->policy = (enum heddle_policy)i;
			return 0;
		}
	}
	return error_set(error, -EINVAL, "'%s' is not one of active_passive, round_robin, queue_depth",
			 value);
}

static int set_cores(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	if (cpuset_parse(&options->cores, value, error))
		return error->code;
	return cpuset_check_usable(&options->cores, error);
}

static int add_transport(struct options *options, const struct flag *flag, const char *value,
			 struct error *error)
{
	options->transports[options->transport_count++] = value;
	return 0;
}

static int set_text(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	*(const char **)field_of(options, flag) = value;
	return 0;
}

static int add_detail(struct options *options, const struct flag *flag, const char *value,
		      struct error *error)
{
	options->latency_detail++;
	return 0;
}

static int read_key(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	return secret_read(value, field_of(options, flag), error);
}

static int ignore(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	fprintf(stderr, "heddle-perf: --%s has no effect\n", flag->name);
	return 0;
}

static int refuse(struct options *options, const struct flag *flag, const char *value, struct error *error)
{
	return error_set(error, -EOPNOTSUPP, "not supported: %s", flag->help);
}

/* Running in the clear when the user asked for TLS is not a matter of tuning. */
static int set_socket_kind(struct options *options, const struct flag *flag, const char *value,
			   struct error *error)
{
	if (strcmp(value, "ssl") == 0) {
		options->tls_version = 13;
		return 0;
	}
	if (strcmp(value, "posix") != 0 && strcmp(value, "uring") != 0)
		return error_set(error, -EOPNOTSUPP, "'%s' is not supported: use posix, uring or ssl", value);
	return ignore(options, flag, value, error);
}

/* SPDK keeps a setting for each kind of socket. TLS never sends from the application's buffers. */
static int set_zerocopy(struct options *options, const struct flag *flag, const char *value,
			struct error *error)
{
	if (strcmp(value, "posix") != 0 && strcmp(value, "uring") != 0)
		return ignore(options, flag, value, error);
	options->zerocopy = flag->letter == 'Z';
	return 0;
}

#define FIELD(member) .field = offsetof(struct options, member)
#define RANGE(member, low, high) FIELD(member), .minimum = (low), .maximum = (high)
#define NO_EFFECT ignore, .help = NULL
#define REFUSED(reason) refuse, .help = (reason)

static const struct flag flags[] = {
	{ 'r', "transport", "STRING", add_transport,
	  .help = "the target or device to test; may be repeated" },
	{ 'q', "io-depth", "N", set_number, "I/Os in flight for each namespace and core",
	  RANGE(depth, 1, 65535) },
	{ 'o', "io-size", "BYTES", set_size, "size of each I/O, such as 4096 or 128k",
	  RANGE(io_size, 1, GIB) },
	{ 'w', "io-pattern", "NAME", set_pattern,
	  .help = "read, write, rw, trim, randread, randwrite, randrw or randtrim" },
	{ 'M', "rwmixread", "PERCENT", set_number, "share of reads in rw and randrw",
	  RANGE(read_percent, 0, 100) },
	{ 't', "time", "SECONDS", set_number, "how long to measure", RANGE(seconds, 1, INT32_MAX) },
	{ 'a', "warmup-time", "SECONDS", set_number, "how long to run before measuring",
	  RANGE(warmup_seconds, 0, INT32_MAX) },
	{ 'd', "number-ios", "N[%]", set_count, "stop after N I/Os, or N% of the namespace",
	  RANGE(io_count, 0, INT64_MAX) },
	{ 'c', "core-mask", "CORES", set_cores,
	  .help = "a mask or a list such as [0,2-3] (default: one core)" },
	{ 0, "use-every-core", NULL, set_switch, "load each namespace from every core", FIELD(every_core) },
	{ 'P', "num-qpairs", "N", set_number, "queues for each namespace and core (default 1)",
	  RANGE(queues, 1, 65535) },
	{ 'U', "num-unused-qpairs", "N", set_number, "additional queues that stay idle",
	  RANGE(unused_queues, 0, 65535) },
	{ 0, "io-queue-size", "N", set_number, "entries in each NVMe queue", RANGE(queue_size, 2, 65536) },
	{ 'C', "max-completion-per-poll", "N", set_number, "I/Os reaped and submitted at a time",
	  RANGE(batch, 0, UINT32_MAX) },
	{ 'O', "io-unit-size", "BYTES", set_size, "split each buffer into segments of this size",
	  RANGE(io_unit_size, 4, GIB) },
	{ 'A', "buffer-alignment", "BYTES", set_size, "a power of two (default 4096)",
	  RANGE(alignment, CACHE_LINE, GIB) },
	{ 'E', "enable-interrupt", NULL, set_switch, "sleep rather than spin while waiting",
	  FIELD(interrupts) },
	{ 'H', "enable-tcp-hdgst", NULL, set_switch, "TCP header digests", FIELD(header_digest) },
	{ 'I', "enable-tcp-ddgst", NULL, set_switch, "TCP data digests", FIELD(data_digest) },
	{ 'Z', "enable-zcopy", "IMPL", set_zerocopy, .help = "TCP: write with MSG_ZEROCOPY; IMPL is posix" },
	{ 'z', "disable-zcopy", "IMPL", set_zerocopy,
	  .help = "TCP: write without MSG_ZEROCOPY (the default)" },
	{ 0, "zerocopy-threshold", "BYTES", set_size, "smallest send that uses zero-copy (default 16k)",
	  RANGE(zerocopy_threshold, 0, UINT32_MAX) },
	{ 0, "sock-priority", "N", set_number, "TCP: the sockets' SO_PRIORITY",
	  RANGE(socket_priority, 0, INT32_MAX) },
	{ 0, "busy-poll-usecs", "N", set_number, "TCP: poll the NIC's queue too (SO_BUSY_POLL)",
	  RANGE(busy_poll_usecs, 0, INT32_MAX) },
	{ 0, "busy-poll-budget", "N", set_number, "packets per busy poll",
	  RANGE(busy_poll_budget, 0, UINT16_MAX) },
	{ 0, "prefer-busy-poll", NULL, set_switch, "keep the NIC's interrupts off while busy polling",
	  FIELD(prefer_busy_poll) },
	{ 0, "congestion-control", "NAME", set_text,
	  "TCP: the algorithm, such as cubic (default: the system's)", FIELD(congestion_control) },
	{ 0, "transport-tos", "N", set_number, "RDMA: the traffic class, 4 times the DSCP",
	  RANGE(transport_tos, 0, UINT8_MAX) },
	{ 0, "transport-ack-timeout", "N", set_number, "RDMA: retransmit after 4.096 us * 2^N",
	  RANGE(transport_ack_timeout, 0, HEDDLE_MAX_ACK_TIMEOUT) },
	{ 'k', "keepalive", "MS", set_number, "keep-alive timeout (default 10000)",
	  RANGE(keep_alive_ms, 0, INT32_MAX) },
	{ 0, "dhchap-key", "FILE", read_key, "the host's DH-HMAC-CHAP key", FIELD(dhchap_key) },
	{ 0, "dhchap-ctrlr-key", "FILE", read_key, "the controller's DH-HMAC-CHAP key",
	  FIELD(dhchap_ctrlr_key) },
	{ 0, "psk-path", "FILE", read_key, "use TLS, with this NVMeTLSkey-1 key", FIELD(psk) },
	{ 0, "psk-identity-version", "N", set_number,
	  "TLS PSK identity version to try first: 0 (default) or 1", RANGE(psk_identity_version, 0, 1) },
	{ 0, "tls-version", "13", set_number, "only TLS 1.3 is supported", RANGE(tls_version, 13, 13) },
	{ 'Q', "continue-on-error", "N", set_number, "go on after I/O errors, and show every Nth",
	  RANGE(error_interval, 1, UINT32_MAX) },
	{ 'L', "enable-sw-latency-tracking", NULL, add_detail,
	  .help = "report latency percentiles; -LL adds the histogram" },
	{ 0, "transport-stats", NULL, set_switch, "count commands, retries and sends",
	  FIELD(transport_stats) },
	{ 0, "multipath", "POLICY", set_policy,
	  .help = "join a subsystem's paths: active_passive, round_robin, queue_depth" },
	{ 0, "verify", NULL, set_switch, "stamp what is written and check what is read", FIELD(verify) },
	{ 0, "json", NULL, set_switch, "print the results as JSON", FIELD(json) },
	{ 0, "version", NULL, set_switch, "print the version", FIELD(version) },
	{ 'h', "help", NULL, set_switch, "print this text", FIELD(help) },
	{ 'v', "help-full", NULL, set_switch, "the same", FIELD(help) },

	{ 'S', "default-sock-impl", "IMPL", set_socket_kind,
	  .help = "ssl needs --psk-path; posix and uring have no effect" },
	{ 'n', "num-io-queues", "N", set_number, "the older form of -P", RANGE(queues, 1, 65535) },
	{ 0, "skip-errors", "N", set_number, "the older form of -Q", RANGE(error_interval, 1, UINT32_MAX) },
	{ 'G', "enable-debug", NULL, NO_EFFECT },
	{ 's', "hugemem-size", "MB", NO_EFFECT },
	{ 'g', "mem-single-seg", NULL, NO_EFFECT },
	{ 'i', "shmem-grp-id", "ID", NO_EFFECT },
	{ 'D', "disable-sq-cmb", NULL, NO_EFFECT },
	{ 'N', "no-shst-notification", NULL, NO_EFFECT },
	{ 'T', "logflag", "FLAG", NO_EFFECT },
	{ 0, "log-level", "LEVEL", NO_EFFECT },
	{ 0, "no-huge", NULL, NO_EFFECT },
	{ 0, "iova-mode", "MODE", NO_EFFECT },
	{ 0, "enforce-numa", NULL, NO_EFFECT },
	{ 0, "zerocopy-threshold-sock-impl", "IMPL", NO_EFFECT },
	{ 0, "disable-ktls", NULL, NO_EFFECT },
	{ 0, "rdma-srq-size", "N", NO_EFFECT },

	{ 'b', "allowed-pci-addr", "", REFUSED("name each device with -r 'trtype:PCIe traddr:ADDRESS'") },
	{ 'e', "metadata", "", REFUSED("namespaces with metadata cannot be used") },
	{ 'F', "zipf", "", REFUSED("use the fio engine with random_distribution=zipf") },
	{ 'l', "enable-ssd-latency-tracking", NULL, REFUSED("use -L for the latency that the host sees") },
	{ 'm', "cpu-usage", NULL, REFUSED("run with -E under time(1) instead") },
	{ 'R', "enable-uring", NULL, REFUSED("use fio for the kernel's block devices") },
	{ 'V', "enable-vmd", NULL, REFUSED("devices behind a VMD cannot be used") },
	{ 'y', "tpoint-group-mask", "", REFUSED("the initiator has no trace points") },
	{ 0, "env-context", "", REFUSED("no options are passed to DPDK") },
	{ 0, "enable-ktls", NULL, REFUSED("TLS runs in the process; leave this out") },
	{ 0, "psk-key", "", REFUSED("put an NVMeTLSkey-1 key into a file, and give --psk-path") },
	{ 0, "psk-identity", "", REFUSED("the identity follows from hostnqn and subnqn in -r") },
	{ 0, "vfio-vf-token", "", REFUSED("devices that need a VF token cannot be used") },
};

static int code_of(const struct flag *flag)
{
	return flag->letter ? flag->letter : FIRST_LONG_CODE + (int)(flag - flags);
}

static const struct flag *find_flag(int code)
{
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (code_of(&flags[i]) == code)
			return &flags[i];
	}
	return NULL;
}

static int name_flag_in_error(const struct flag *flag, struct error *error)
{
	if (flag->letter)
		return error_prefix(error, "-%c (--%s)", flag->letter, flag->name);
	return error_prefix(error, "--%s", flag->name);
}

/* After getopt_long() has failed. `word` is the last one that it finished. */
static int explain_bad_flag(const char *word, struct error *error)
{
	const struct flag *flag = find_flag(optopt);

	if (flag) {
		error_format(error, -EINVAL, flag->argument ? "needs a value" : "takes no value");
		return name_flag_in_error(flag, error);
	}
	if (optopt)
		return error_set(error, -EINVAL, "unknown flag -%c; see --help", optopt);
	return error_set(error, -EINVAL, "unknown flag %s; see --help", word);
}

static int read_flags(struct options *options, int argc, char **argv, struct error *error)
{
	struct option names[ARRAY_SIZE(flags) + 1] = { 0 };
	char letters[2 * ARRAY_SIZE(flags) + 1] = "";
	char *end = letters;

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		names[i] =
			(struct option){ flags[i].name, flags[i].argument != NULL, NULL, code_of(&flags[i]) };
		if (flags[i].letter)
			*end++ = flags[i].letter;
		if (flags[i].letter && flags[i].argument)
			*end++ = ':';
	}
	opterr = 0;
	for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
		const struct flag *flag = find_flag(code);

		if (!flag)
			return explain_bad_flag(argv[optind - 1], error);
		if (flag->apply(options, flag, optarg, error))
			return name_flag_in_error(flag, error);
	}
	if (optind < argc)
		return error_set(error, -EINVAL,
				 "unexpected argument '%s': quote the whole of -r's string; kernel devices "
				 "are not supported",
				 argv[optind]);
	return 0;
}

static int require(char letter, struct error *error)
{
	const struct flag *flag = find_flag(letter);

	error_format(error, -EINVAL, "missing (%s); see --help", flag->help);
	return name_flag_in_error(flag, error);
}

static int settle_mix(struct options *options, struct error *error)
{
	if (strstr(options->pattern, "rw"))
		return options->read_percent == UNSET ? require('M', error) : 0;
	if (options->read_percent != UNSET)
		fprintf(stderr, "heddle-perf: -M has no effect with -w %s\n", options->pattern);
	options->read_percent = strstr(options->pattern, "read") ? 100 : 0;
	return 0;
}

static int check(struct options *options, struct error *error)
{
	if (!options->depth)
		return require('q', error);
	if (!options->io_size)
		return require('o', error);
	if (!options->pattern)
		return require('w', error);
	if (!options->seconds && !options->io_count)
		return require('t', error);
	if (!options->transport_count)
		return require('r', error);
	if ((options->tls_version || options->psk_identity_version) && !options->psk[0])
		return error_set(error, -EINVAL, "TLS needs a key: give --psk-path");
	if (options->trims && (options->verify || options->io_unit_size))
		return error_set(error, -EINVAL, "-w %s has no data, so it cannot go with --verify or -O",
				 options->pattern);
	if (options->io_count && options->warmup_seconds)
		return error_set(error, -EINVAL, "-d counts from the first I/O, so it cannot go with -a");
	if (options->io_count_is_percent && options->io_count > 100)
		return error_set(error, -EINVAL, "-d (--number-ios): a percentage is at most 100");
	if (!IS_POWER_OF_TWO(options->alignment))
		return error_set(error, -EINVAL, "-A (--buffer-alignment): %" PRIu64 " is not a power of two",
				 options->alignment);
	return settle_mix(options, error);
}

/* SPDK's default is core 0. A container may not have that one. */
static int choose_first_core(cpu_set_t *cores, struct error *error)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		return error_set_errno(error, -errno, "cannot list the usable cores");
	for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(cores) == 0; core++) {
		if (CPU_ISSET(core, &allowed))
			CPU_SET(core, cores);
	}
	return 0;
}

int options_parse(struct options *options, int argc, char **argv, struct error *error)
{
	*options = (struct options){
		.transports = calloc((size_t)argc, sizeof(*options->transports)),
		.read_percent = UNSET,
		.alignment = 4 * KIB,
		.queues = 1,
	};
	if (!options->transports)
		return error_set_errno(error, -ENOMEM, "cannot read the command line");
	if (read_flags(options, argc, argv, error))
		return error->code;
	if (options->help || options->version)
		return 0;
	if (CPU_COUNT(&options->cores) == 0 && choose_first_core(&options->cores, error))
		return error->code;
	return check(options, error);
}

void options_free(struct options *options)
{
	free(options->transports);
	explicit_bzero(options, sizeof(*options));
}

static void print_flag(const struct flag *flag)
{
	char letter[4] = "";
	char name[64];

	if (flag->letter)
		snprintf(letter, sizeof(letter), "-%c,", flag->letter);
	snprintf(name, sizeof(name), "--%s %s", flag->name, flag->argument ? flag->argument : "");
	printf("  %3s %-30s %s\n", letter, name, flag->help ? flag->help : "accepted; has no effect");
}

void options_print_help(void)
{
	puts("Usage: heddle-perf -q DEPTH -o BYTES -w PATTERN -t SECONDS -r STRING [FLAG...]\n"
	     "\n"
	     "Loads NVMe namespaces and reports IOPS and latency. Patterns that write destroy their data.\n"
	     "\n"
	     "  -r nvme+tcp://127.0.0.1:4420/NQN/1\n"
	     "  -r 'trtype:TCP adrfam:IPv4 traddr:127.0.0.1 trsvcid:4420 subnqn:NQN ns:1'\n"
	     "  -r 'trtype:PCIe traddr:0000:04:00.0'\n"
	     "\n"
	     "Without subnqn, every subsystem that discovery lists is loaded (for a URI, on that port);\n"
	     "without ns, every namespace.\n");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		if (flags[i].apply != refuse)
			print_flag(&flags[i]);
	}
}
