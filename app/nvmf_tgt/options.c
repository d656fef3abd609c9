/* One table of flags drives the parsing and the help. */
#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "nvme/address.h"
#include "schema/schema.h"
#include "schema/words.h"
#include "util/cpuset.h"
#include "util/log.h"
#include "util/text.h"
#include "util/trace.h"

enum {
	FIRST_LONG = 256,
	CHECK = FIRST_LONG,
	IDLE_SPIN,
	IGNORE_ERRORS,
	INTERRUPT_MODE,
	LCORES,
	METRICS,
	MODULE,
	NO_HUGE,
	NO_RPC_SERVER,
	POLL_MODE,
	RPC_HTTP,
	RPC_HTTP_AUTH,
	RPC_HTTP_CERT,
	RPC_HTTP_KEY,
	RPCS_ALLOWED,
	SILENCE_NOTICES,
	STATE_DIR,
	TRACE_ENTRIES,
	WAIT_FOR_RPC,
	NO_EFFECT_FLAG,
	VF_TOKEN,
};

struct flag {
	int code; /* Its letter, if it has one. */
	const char *name;
	const char *argument;
	const char *help; /* NULL for one of SPDK's that has no effect. */
};

static const struct flag flags[] = {
	{ 'c', "config", "FILE", "load a JSON configuration, as save_config writes it" },
	{ 'c', "json", "FILE", "the same" },
	{ IGNORE_ERRORS, "json-ignore-init-errors", NULL,
	  "skip entries that fail, except those that add hosts" },
	{ CHECK, "check", NULL, "check the configuration, and start nothing" },
	{ STATE_DIR, "state-dir", "DIR",
	  "save changes in DIR and restore them; -c applies only if DIR is empty" },
	{ MODULE, "module", "FILE", "load a bdev module, by path or installed name; it may be repeated" },
	{ 'r', "rpc-socket", "PATH", "the JSON-RPC socket (" SCHEMA_DEFAULT_SOCKET ")" },
	{ NO_RPC_SERVER, "no-rpc-server", NULL, "do not create the JSON-RPC socket" },
	{ RPC_HTTP, "rpc-http", "ADDRESS:PORT", "serve JSON-RPC over HTTP too, as for Cinder and spdk-csi" },
	{ RPC_HTTP_AUTH, "rpc-http-auth", "FILE", "file with the USER:PASSWORD that --rpc-http requires" },
	{ RPC_HTTP_CERT, "rpc-http-cert", "FILE", "serve HTTPS instead, with this PEM certificate" },
	{ RPC_HTTP_KEY, "rpc-http-key", "FILE", "the certificate's private key" },
	{ RPCS_ALLOWED, "rpcs-allowed", "LIST", "offer clients only these methods, separated by commas" },
	{ WAIT_FOR_RPC, "wait-for-rpc", NULL, "accept start-up settings and wait for framework_start_init" },
	{ 'm', "cpumask", "CORES",
	  "reactor cores, as a mask (0x3) or a list ([0,4-7]); default: the first core" },
	{ LCORES, "lcores", "CORES", "the same, as a list only" },
	{ POLL_MODE, "poll-mode", "MODE", "adaptive: sleep when idle (the default); always: never sleep" },
	{ INTERRUPT_MODE, "interrupt-mode", NULL, "the same as --poll-mode adaptive" },
	{ IDLE_SPIN, "idle-spin", "MICROSECONDS",
	  "idle polling before a reactor sleeps (default 50, or 2000 under load)" },
	{ NO_HUGE, "no-huge", NULL, "use no hugepages, even if some are free" },
	{ 'u', "no-pci", NULL, "attach no PCI device" },
	{ 'A', "pci-allowed", "ADDRESS", "attach only this PCI device; it may be repeated" },
	{ 'W', "pci-whitelist", "ADDRESS", "the same" },
	{ 'B', "pci-blocked", "ADDRESS", "never attach this PCI device; it may be repeated" },
	{ 'B', "pci-blacklist", "ADDRESS", "the same" },
	{ VF_TOKEN, "vfio-vf-token", "UUID", "refused: devices are opened without a token" },
	{ METRICS, "metrics", "ADDRESS:PORT", "serve Prometheus metrics there, at /metrics" },
	{ 'e', "tpoint-group", "GROUPS",
	  "groups to trace, comma-separated: nvmf_tcp, nvmf_rdma, bdev, nvme_pcie or all" },
	{ 'e', "tpoint-group-mask", "GROUPS", "the same" },
	{ TRACE_ENTRIES, "num-trace-entries", "COUNT",
	  "events kept in each reactor's trace (default 65536)" },
	{ 'L', "logflag", "FLAG", "log everything, whatever the flag" },
	{ SILENCE_NOTICES, "silence-noticelog", NULL, "log only warnings and errors" },
	{ 'd', "limit-coredump", NULL, "write no core dump" },
	{ 'v', "version", NULL, "print the version" },
	{ 'h', "help", NULL, "print this" },
	{ 'p', "main-core", "CORE", NULL },
	{ 'p', "master-core", "CORE", NULL },
	{ NO_EFFECT_FLAG, "max-delay", "MICROSECONDS", NULL },
	{ NO_EFFECT_FLAG, "disable-cpumask-locks", NULL, NULL },
	{ 's', "mem-size", "MB", NULL },
	{ NO_EFFECT_FLAG, "huge-dir", "DIR", NULL },
	{ 'R', "huge-unlink", NULL, NULL },
	{ 'g', "single-file-segments", NULL, NULL },
	{ 'i', "shm-id", "ID", NULL },
	{ 'n', "mem-channels", "COUNT", NULL },
	{ NO_EFFECT_FLAG, "iova-mode", "MODE", NULL },
	{ NO_EFFECT_FLAG, "base-virtaddr", "ADDRESS", NULL },
	{ NO_EFFECT_FLAG, "msg-mempool-size", "COUNT", NULL },
	{ NO_EFFECT_FLAG, "enforce-numa", NULL, NULL },
	{ NO_EFFECT_FLAG, "env-context", "TEXT", NULL },
};

static void print_help(void)
{
	puts("Usage: nvmf_tgt [FLAG]...\nServe block devices over NVMe over Fabrics.\n");
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		const struct flag *flag = &flags[i];
		char letter[] = { '-', (char)flag->code, ',', '\0' };
		char name[WORD_SIZE];

		if (!flag->help && flags[i - 1].help)
			puts("\nSPDK's flags that are accepted and have no effect:");
		snprintf(name, sizeof(name), flag->argument ? "%s %s" : "%s", flag->name, flag->argument);
		printf("  %3s --%-*s%s\n", flag->code < FIRST_LONG ? letter : "", flag->help ? 26 : 0, name,
		       flag->help ? flag->help : "");
	}
}

static int parse_lcores(cpu_set_t *cores, const char *text, struct error *error)
{
	char list[1024];

	if (strpbrk(text, "@()"))
		return error_set(error, -EINVAL,
				 "a reactor has one core of its own; give a list such as 0,4-7");
	snprintf(list, sizeof(list), text[0] == '[' ? "%s" : "[%s]", text);
	return cpuset_parse(cores, list, error);
}

static int parse_polling(struct runtime_options *runtime, int code, const char *text, struct error *error)
{
	uint64_t microseconds;

	if (code == IDLE_SPIN) {
		if (!text_to_number(text, UINT32_MAX, &microseconds))
			return error_set(error, -EINVAL, "'%s' is no number of microseconds", text);
		runtime->idle_spin = microseconds * MICROSECOND;
	} else if (code == POLL_MODE && strcmp(text, "always") == 0) {
		runtime->idle_spin = NEVER;
	} else if (code == POLL_MODE && strcmp(text, "adaptive") != 0) {
		return error_set(error, -EINVAL, "'%s' is neither adaptive nor always", text);
	} else if (runtime->idle_spin == NEVER) {
		runtime->idle_spin = REACTOR_ADAPTIVE_SPIN;
	}
	return 0;
}

static int parse_pci(struct pci_filter *filter, int code, const char *text, struct error *error)
{
	struct nvme_address address = { .trtype = NVME_TRTYPE_PCIE };
	int earlier = filter->allows_only_listed ? (filter->count ? 'A' : 'u') : (filter->count ? 'B' : code);

	if (earlier != code)
		return error_set(error, -EINVAL, "it contradicts -%c; give only one of -u, -A and -B",
				 earlier);
	filter->allows_only_listed = code != 'B';
	if (code == 'u')
		return 0;
	if (filter->count == CONTROL_MAX_PCI_DEVICES)
		return error_set(error, -E2BIG, "at most %d devices can be named", CONTROL_MAX_PCI_DEVICES);
	text_copy(address.traddr, sizeof(address.traddr), text);
	if (nvme_address_normalize(&address, error) < 0)
		return error->code;
	text_copy(filter->listed[filter->count++], sizeof(filter->listed[0]), address.traddr);
	return 0;
}

/* Returns whether the flag is one of the control plane's. */
static bool apply_control(struct control_options *control, int code, const char *text)
{
	if (code == 'c')
		control->config = text;
	else if (code == 'r' || code == NO_RPC_SERVER)
		control->socket = text;
	else if (code == STATE_DIR)
		control->state_directory = text;
	else if (code == METRICS)
		control->metrics = text;
	else if (code == RPC_HTTP)
		control->http = text;
	else if (code == RPC_HTTP_AUTH)
		control->http_credentials = text;
	else if (code == RPC_HTTP_CERT)
		control->http_certificate = text;
	else if (code == RPC_HTTP_KEY)
		control->http_private_key = text;
	else if (code == RPCS_ALLOWED)
		control->allowed_methods = text;
	else if (code == IGNORE_ERRORS)
		control->ignore_config_errors = true;
	else if (code == WAIT_FOR_RPC)
		control->wait_for_rpc = true;
	else if (code == CHECK)
		control->check_only = true;
	else
		return false;
	return true;
}

static int add_module(struct control_options *control, const char *path, struct error *error)
{
	for (size_t i = 0; i < CONTROL_MAX_MODULES; i++) {
		if (!control->modules[i]) {
			control->modules[i] = path;
			return 0;
		}
	}
	return error_set(error, -E2BIG, "at most %d modules can be loaded", CONTROL_MAX_MODULES);
}

static int apply(struct options *options, const struct flag *flag, const char *text, struct error *error)
{
	switch (flag->code) {
	case MODULE:
		return add_module(&options->control, text, error);
	case 'm':
		return cpuset_parse(&options->runtime.cores, text, error);
	case LCORES:
		return parse_lcores(&options->runtime.cores, text, error);
	case POLL_MODE:
	case INTERRUPT_MODE:
	case IDLE_SPIN:
		return parse_polling(&options->runtime, flag->code, text, error);
	case 'e':
		return trace_parse_groups(text, &options->trace_groups, error);
	case TRACE_ENTRIES:
		if (text_to_number(text, TRACE_MAX_ENTRIES, &options->trace_entries))
			return 0;
		return error_set(error, -EINVAL, "'%s' is no count up to %u", text, TRACE_MAX_ENTRIES);
	case 'u':
	case 'A':
	case 'B':
		return parse_pci(&options->control.pci, flag->code, text, error);
	case 'W':
		return parse_pci(&options->control.pci, 'A', text, error);
	case VF_TOKEN:
		return error_set(error, -ENOTSUP, "Heddle opens devices without a token; leave it out");
	case NO_HUGE:
		options->env.no_huge = true;
		return 0;
	case 'L':
	case SILENCE_NOTICES:
		log_set_level(flag->code == 'L' ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARNING);
		return 0;
	case 'd':
		options->limits_core_dumps = true;
		return 0;
	case 'v':
		puts("nvmf_tgt (Heddle) " HEDDLE_BUILD_VERSION);
		return 1;
	case 'h':
		print_help();
		return 1;
	default:
		if (!apply_control(&options->control, flag->code, text))
			log_notice("--%s has no effect", flag->name);
		return 0;
	}
}

static int refuse_word(const char *word, const char *cause, struct error *error)
{
	struct suggestion suggestion = { .typed = word + strspn(word, "-") };

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		suggestion_offer(&suggestion, flags[i].name);
	if (suggestion.best && suggestion.distance > 0)
		return error_set(error, -EINVAL, "'%s' %s; did you mean --%s?", word, cause, suggestion.best);
	return error_set(error, -EINVAL, "'%s' %s; see --help", word, cause);
}

static int parse_flags(struct options *options, int count, char **arguments, struct error *error)
{
	struct option names[ARRAY_SIZE(flags) + 1] = { 0 };
	char letters[2 * ARRAY_SIZE(flags) + 2] = ":";
	int result = 0;

	/* A long flag comes back as its position in the table, past all letters. */
	for (size_t i = 0, used = 1; i < ARRAY_SIZE(flags); i++) {
		names[i] = (struct option){ flags[i].name, flags[i].argument != NULL, NULL,
					    FIRST_LONG + (int)i };
		if (flags[i].code < FIRST_LONG)
			used += (size_t)sprintf(letters + used, "%c%s", flags[i].code,
						flags[i].argument ? ":" : "");
	}
	for (int code; result == 0 && (code = getopt_long(count, arguments, letters, names, NULL)) != -1;) {
		const struct flag *flag = code < FIRST_LONG ? flags : &flags[code - FIRST_LONG];
		char letter[] = { '-', (char)optopt, '\0' };

		if (code == '?' || code == ':')
			return refuse_word(optopt && optopt < FIRST_LONG ? letter : arguments[optind - 1],
					   code == ':' ? "needs a value" : "is no flag of nvmf_tgt", error);
		while (code < FIRST_LONG && flag->code != code)
			flag++;
		result = apply(options, flag, flag->argument ? optarg : NULL, error);
		if (result < 0)
			error_prefix(error, "--%s", flag->name);
	}
	return result == 0 && optind < count ? refuse_word(arguments[optind], "follows no flag", error)
					     : result;
}

static void choose_first_core(cpu_set_t *cores)
{
	cpu_set_t allowed;
	int core = 0;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) {
		while (!CPU_ISSET(core, &allowed))
			core++;
	}
	CPU_SET(core, cores);
}

static int check_http(const struct control_options *control, struct error *error)
{
	if (control->http && !control->http_credentials)
		return error_set(error, -EINVAL,
				 "--rpc-http needs a password: add --rpc-http-auth FILE, with a line "
				 "USER:PASSWORD in it");
	if (!control->http_certificate != !control->http_private_key)
		return error_set(error, -EINVAL, "HTTPS needs both --rpc-http-cert and --rpc-http-key");
	if (!control->http && (control->http_credentials || control->http_certificate))
		return error_set(error, -EINVAL,
				 "the files for HTTP need a port: add --rpc-http ADDRESS:PORT");
	return 0;
}

int options_parse(struct options *options, int count, char **arguments, struct error *error)
{
	struct control_options *control = &options->control;

	*options = (struct options){
		.runtime.idle_spin = REACTOR_ADAPTIVE_SPIN,
		.control.socket = SCHEMA_DEFAULT_SOCKET,
		.trace_entries = TRACE_DEFAULT_ENTRIES,
	};
	choose_first_core(&options->runtime.cores);

	int result = parse_flags(options, count, arguments, error);

	if (result != 0)
		return result;
	if (control->check_only && !control->config)
		return error_set(error, -EINVAL, "--check needs a file: add -c FILE");
	if (control->check_only) {
		struct control_options check = { .config = control->config, .check_only = true };

		if (control->state_directory)
			fprintf(stderr,
				"A start reads %s only while %s is empty; heddlectl apply brings it into "
				"effect later.\n",
				control->config, control->state_directory);
		memcpy(check.modules, control->modules, sizeof(check.modules));
		*control = check;
		options->env.no_huge = true;
		options->runtime.idle_spin = 0;
		options->trace_groups = 0;
		log_set_level(LOG_LEVEL_WARNING);
	}
	if (control->wait_for_rpc && !control->socket && !control->http)
		return error_set(error, -EINVAL, "--wait-for-rpc would wait for ever with --no-rpc-server");
	return check_http(control, error);
}
