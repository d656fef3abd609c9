/* doctor's checks of the reactors' cores, and of the NUMA nodes of reactors, NICs and SSDs. */
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "doctor.h"
#include "nvme/socket_address.h"
#include "util/cpuset.h"
#include "util/text.h"
#include "util/topology.h"

#define CPUS "/sys/devices/system/cpu"

/* Reads a list such as "0-3,8". It is empty if the file is missing. */
static cpu_set_t read_cores(const char *line)
{
	char list[DOCTOR_TEXT_SIZE + 2];
	struct error ignored;
	cpu_set_t cores;

	snprintf(list, sizeof(list), "[%s]", line);
	if (cpuset_parse(&cores, list, &ignored) < 0)
		CPU_ZERO(&cores);
	return cores;
}

static void check_governor(struct exam *exam)
{
	char line[DOCTOR_TEXT_SIZE];
	char list[DOCTOR_TEXT_SIZE];
	char governor[DOCTOR_TEXT_SIZE] = "";
	cpu_set_t cores = exam->reactors ? exam->cores : read_cores(exam_read(exam, line, CPUS "/online"));
	cpu_set_t slow;
	bool has_governor = false;

	CPU_ZERO(&slow);
	for (int core = 0; core < CPU_SETSIZE; core++) {
		if (!CPU_ISSET(core, &cores) ||
		    !*exam_read(exam, line, CPUS "/cpu%d/cpufreq/scaling_governor", core))
			continue;
		has_governor = true;
		if (strcmp(line, "performance") != 0) {
			CPU_SET(core, &slow);
			text_copy(governor, sizeof(governor), line);
		}
	}
	cpuset_format(&slow, list, sizeof(list));
	snprintf(line, sizeof(line), "as root: cpupower -c %s frequency-set -g performance", list);
	if (CPU_COUNT(&slow) > 0)
		exam_problem(exam, "CPU governor", line,
			     "cores %s have '%s', which is slow to speed up after a sleep", list, governor);
	else
		exam_pass("CPU governor",
			  has_governor ? "it is 'performance'" : "this machine has none to set");
}

static void check_siblings(struct exam *exam)
{
	char line[DOCTOR_TEXT_SIZE];
	cpu_set_t left = exam->cores;
	bool fine = true;

	for (int core = 0; core < CPU_SETSIZE; core++) {
		if (!CPU_ISSET(core, &left))
			continue;

		cpu_set_t siblings =
			read_cores(exam_read(exam, line, CPUS "/cpu%d/topology/thread_siblings_list", core));

		CPU_AND(&siblings, &siblings, &left);
		CPU_XOR(&left, &left, &siblings);
		if (CPU_COUNT(&siblings) < 2)
			continue;
		fine = false;
		cpuset_format(&siblings, line, sizeof(line));
		exam_problem(exam, "shared cores",
			     "give -m one thread of each physical core; 'lscpu -e' lists them",
			     "the reactors on %s share one physical core", line);
	}
	if (fine)
		exam_pass("shared cores", "each reactor has a physical core of its own");
}

static int node_of(const struct exam *exam, const char *directory, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s%s/%s", exam->root, directory, name);
	return topology_device_node(path);
}

static int node_of_bdev(const struct exam *exam, const json_t *bdev)
{
	const json_t *driver =
		json_object_iter_value(json_object_iter(json_object_get(bdev, "driver_specific")));
	const char *filename = param_string(driver, "filename");
	struct stat status;
	char number[32];

	if (exam_pci_address(bdev))
		return node_of(exam, "/sys/bus/pci/devices", exam_pci_address(bdev));
	if (!filename || stat(filename, &status) < 0)
		return -1;

	dev_t device = S_ISBLK(status.st_mode) ? status.st_rdev : status.st_dev;

	snprintf(number, sizeof(number), "%u:%u", major(device), minor(device));
	return node_of(exam, "/sys/dev/block", number);
}

/* Maps each name to its node, in `nodes`, leaving out those that have none. */
static void add_node(json_t *nodes, const char *name, int node)
{
	if (name && node >= 0)
		json_object_set_new(nodes, name, json_integer(node));
}

static void find_nics(const struct exam *exam, const json_t *subsystem, const struct ifaddrs *interfaces,
		      json_t *nics)
{
	json_t *listener;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "listen_addresses"), i, listener) {
		const char *traddr = param_string(listener, "traddr");

		for (const struct ifaddrs *nic = interfaces; nic && traddr; nic = nic->ifa_next) {
			int family = nic->ifa_addr ? nic->ifa_addr->sa_family : AF_UNSPEC;
			struct nvme_address address;

			if (family != AF_INET && family != AF_INET6)
				continue;
			socket_address_to_nvme((const void *)nic->ifa_addr, NVME_TRTYPE_TCP, &address);
			if (strcmp(traddr, address.traddr) == 0 ||
			    strcmp(traddr, family == AF_INET ? "0.0.0.0" : "::") == 0)
				add_node(nics, nic->ifa_name,
					 topology_interface_node(exam->root, nic->ifa_name));
		}
	}
}

static bool has_node(json_t *nodes, json_int_t node)
{
	const char *name;
	json_t *value;

	json_object_foreach(nodes, name, value) {
		if (json_integer_value(value) == node)
			return true;
	}
	return false;
}

static void check_reactors_near(struct exam *exam, const char *kind, json_t *devices)
{
	char remedy[2 * DOCTOR_TEXT_SIZE];
	char line[DOCTOR_TEXT_SIZE];
	const char *name;
	json_t *value;

	json_object_foreach(devices, name, value) {
		int node = (int)json_integer_value(value);
		bool is_near = false;
		json_t *reactor;
		size_t i;

		json_array_foreach(json_object_get(exam->reactors, "reactors"), i, reactor)
			is_near |= param_number(reactor, "numa_id", -1) == node;
		snprintf(remedy, sizeof(remedy), "give -m a core of node %d: [%s]", node,
			 exam_read(exam, line, "/sys/devices/system/node/node%d/cpulist", node));
		if (!is_near)
			exam_problem(exam, "NUMA", remedy, "%s %s is on node %d, where there is no reactor",
				     kind, name, node);
	}
}

static void check_subsystem(struct exam *exam, const json_t *subsystem, json_t *nics, const json_t *ssds)
{
	json_t *namespace;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "namespaces"), i, namespace) {
		const char *name = param_string(namespace, "bdev_name");
		int64_t node = name ? param_number(ssds, name, -1) : -1;
		void *first = json_object_iter(nics);

		if (node >= 0 && first && !has_node(nics, node))
			exam_problem(
				exam, "NUMA",
				"add a listener on a NIC of the SSD's node, or move one of the two cards",
				"%s serves %s, on node %d, through NIC %s, on node %d",
				param_string(subsystem, "nqn"), name, (int)node, json_object_iter_key(first),
				(int)json_integer_value(json_object_iter_value(first)));
	}
}

static void check_numa(struct exam *exam)
{
	unsigned int problems = exam->problems;
	struct ifaddrs *interfaces = NULL;
	json_t *all_nics = json_object();
	json_t *ssds = json_object();
	json_t *item;
	size_t i;

	getifaddrs(&interfaces);
	json_array_foreach(exam->bdevs, i, item)
		add_node(ssds, param_string(item, "name"), node_of_bdev(exam, item));
	json_array_foreach(exam->subsystems, i, item) {
		json_t *nics = json_object();

		find_nics(exam, item, interfaces, nics);
		check_subsystem(exam, item, nics, ssds);
		json_object_update_new(all_nics, nics);
	}
	check_reactors_near(exam, "NIC", all_nics);
	check_reactors_near(exam, "bdev", ssds);
	if (exam->problems == problems)
		exam_pass("NUMA", "nothing is far apart; NICs with a node: %zu; bdevs with a node: %zu",
			  json_object_size(all_nics), json_object_size(ssds));
	json_decref(all_nics);
	json_decref(ssds);
	freeifaddrs(interfaces);
}

void check_placement(struct exam *exam)
{
	check_governor(exam);
	if (!exam->reactors)
		return;
	check_siblings(exam);
	check_numa(exam);
}
