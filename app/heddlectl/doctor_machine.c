/* doctor's checks of memory, limits, devices and the network's settings. */
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "doctor.h"
#include "path_pattern.h"
#include "util/feature.h"
#include "util/text.h"

/* What the RDMA transport demands with its default options (doc/rdma.md). */
#define LOCKED_PER_REACTOR (118 * MIB)
#define ENOUGH_FILES 4096
#define ENOUGH_SOCKET_BUFFER (4 * MIB)
#define ENOUGH_BACKLOG 1024
#define NVME_CLASS "0x010802"

/* The number after `label` in a table of /proc, such as the soft limit. UINT64_MAX if there is no number. */
static uint64_t read_field(const struct exam *exam, const char *directory, const char *file,
			   const char *label, int base)
{
	char line[PATH_MAX];
	uint64_t value = UINT64_MAX;

	snprintf(line, sizeof(line), "%s/proc/%s/%s", exam->root, directory, file);

	FILE *stream = fopen(line, "re");

	while (stream && fgets(line, sizeof(line), stream)) {
		char *end;

		if (strncmp(line, label, strlen(label)) != 0)
			continue;
		value = strtoull(line + strlen(label), &end, base);
		value = end > line + strlen(label) ? value : UINT64_MAX;
	}
	if (stream)
		fclose(stream);
	return value;
}

struct count {
	const char *text; /* What the first line must have, or NULL. */
	size_t paths;
};

static int count_path(const char *path, void *context)
{
	struct count *count = context;
	char line[DOCTOR_TEXT_SIZE];

	count->paths +=
		!count->text || (text_read_line(line, sizeof(line), path) == 0 && strstr(line, count->text));
	return 0;
}

/* How many of the files have `text` in their first line. */
static size_t count_with(const struct exam *exam, const char *pattern, const char *text)
{
	struct count count = { .text = text };

	path_pattern_for_each(exam->root, pattern, count_path, &count);
	return count.paths;
}

static size_t count_paths(const struct exam *exam, const char *pattern)
{
	return count_with(exam, pattern, NULL);
}

static bool pins_memory(const struct exam *exam)
{
	json_t *bdev;
	size_t i;

	json_array_foreach(exam->bdevs, i, bdev) {
		if (exam_pci_address(bdev))
			return true;
	}
	return exam_listens_on(exam, "RDMA");
}

static void check_hugepages(struct exam *exam)
{
	const char *remedy = "as root: sysctl vm.nr_hugepages=512; then restart the target";
	uint64_t total = read_field(exam, ".", "meminfo", "HugePages_Total:", 10);
	uint64_t unused = read_field(exam, ".", "meminfo", "HugePages_Free:", 10);
	uint64_t held = read_field(exam, exam->process, "status", "HugetlbPages:", 10);

	if (total == 0 || total == UINT64_MAX)
		exam_note("hugepages", remedy,
			  "there are none; TCP needs none, but RDMA and PCIe are faster with them");
	else if (unused == 0)
		exam_note("hugepages", "as root: raise vm.nr_hugepages",
			  "all %" PRIu64 " are in use, so further buffers will be ordinary memory", total);
	else
		exam_pass("hugepages",
			  "%" PRIu64 " of %" PRIu64 " are free; the target has %" PRIu64 " MiB of them",
			  unused, total, held == UINT64_MAX ? 0 : held / KIB);
}

static void check_locked_memory(struct exam *exam)
{
	const char *remedy = "raise it: 'ulimit -l unlimited', or LimitMEMLOCK=infinity in the systemd unit";
	uint64_t limit = read_field(exam, exam->process, "limits", "Max locked memory", 10);
	uint64_t capabilities = read_field(exam, exam->process, "status", "CapEff:", 16);
	uint64_t needed = LOCKED_PER_REACTOR * (uint64_t)MAX(CPU_COUNT(&exam->cores), 1);

	if (limit >= needed || (capabilities != UINT64_MAX && (capabilities >> CAP_IPC_LOCK & 1)))
		exam_pass("locked memory", "the limit does not stand in the way");
	else if (pins_memory(exam))
		exam_problem(exam, "locked memory", remedy,
			     "the limit is %" PRIu64 " KiB, but RDMA and PCIe pin up to %" PRIu64
			     " MiB of buffers",
			     limit / KIB, needed / MIB);
	else
		exam_note("locked memory", remedy,
			  "the limit of %" PRIu64 " KiB will do for TCP, but not for RDMA or PCIe",
			  limit / KIB);
}

static void check_open_files(struct exam *exam)
{
	const char *remedy =
		"raise the hard limit: 'ulimit -Hn 65536' as root, or LimitNOFILE= in the systemd unit";
	uint64_t limit = read_field(exam, exam->process, "limits", "Max open files", 10);
	char pattern[DOCTOR_TEXT_SIZE];

	snprintf(pattern, sizeof(pattern), "/proc/%s/fd/*", exam->process);

	size_t used = count_paths(exam, pattern);

	if (limit < ENOUGH_FILES)
		exam_problem(exam, "open files", remedy,
			     "the limit is %" PRIu64 ", and each queue of each host takes one", limit);
	else if (used > limit / 10 * 8)
		exam_problem(exam, "open files", remedy, "%zu of %" PRIu64 " are in use", used, limit);
	else
		exam_pass("open files", "the limit is %" PRIu64, limit);
}

static void check_vfio(struct exam *exam)
{
	size_t ssds = count_with(exam, "/sys/bus/pci/devices/*/class", NVME_CLASS);

	if (count_paths(exam, "/sys/kernel/iommu_groups/*") == 0)
		exam_note("IOMMU",
			  "turn on VT-d or AMD-Vi in the firmware, and boot with intel_iommu=on or "
			  "amd_iommu=on",
			  "there is none, so the PCIe driver cannot run; NVMe SSDs here: %zu", ssds);
	else
		exam_pass("IOMMU", "it is on; NVMe SSDs here: %zu", ssds);
	if (count_paths(exam, "/sys/bus/pci/drivers/vfio-pci") == 0 ||
	    count_paths(exam, "/dev/vfio/vfio") == 0)
		exam_note("VFIO", "as root: modprobe vfio-pci; then heddle-setup bind ADDRESS",
			  "it is not loaded, and the PCIe driver needs it");
	else
		exam_pass("VFIO", "it is loaded; devices bound to it: %zu",
			  count_paths(exam, "/sys/bus/pci/drivers/vfio-pci/*:*"));
}

static void check_rdma(struct exam *exam)
{
	const char *states = "/sys/class/infiniband/*/ports/*/state";
	size_t ports = count_paths(exam, states);
	size_t active = count_with(exam, states, "ACTIVE");
	const char *none =
		"load the NIC's RDMA driver; or, for Soft-RoCE: rdma link add rxe0 type rxe netdev NIC";

	if (ports == 0 && exam_listens_on(exam, "RDMA"))
		exam_problem(exam, "RDMA", none, "the target has RDMA listeners, but there is no device");
	else if (ports == 0)
		exam_note("RDMA", none, "there is no device, so only TCP can be served");
	else if (active == 0)
		exam_problem(exam, "RDMA",
			     "check the cable and the link; InfiniBand also needs a subnet manager",
			     "no port of %zu is active", ports);
	else if (count_paths(exam, "/dev/infiniband/rdma_cm") == 0)
		exam_problem(exam, "RDMA", "as root: modprobe rdma_ucm",
			     "there is no /dev/infiniband/rdma_cm");
	else
		exam_pass("RDMA", "%zu of %zu ports are active", active, ports);
}

/* Looks at the setting's last number. For the buffers, that is the most that the kernel lets them grow to. */
static bool check_setting(struct exam *exam, const char *path, uint64_t enough, const char *remedy,
			  const char *harm)
{
	char line[DOCTOR_TEXT_SIZE];
	const char *last = exam_read(exam, line, "/proc/sys/net/%s", path);
	uint64_t value;

	while (strpbrk(last, " \t"))
		last = strpbrk(last, " \t") + 1;
	if (!text_to_number(last, UINT64_MAX, &value) || value >= enough)
		return true;
	exam_problem(exam, "socket limits", remedy, "net/%s allows %" PRIu64 ", which %s", path, value, harm);
	return false;
}

static void check_sockets(struct exam *exam)
{
	bool fine =
		check_setting(exam, "ipv4/tcp_rmem", ENOUGH_SOCKET_BUFFER,
			      "as root: sysctl net.ipv4.tcp_rmem='4096 131072 16777216'", "throttles writes");

	fine &= check_setting(exam, "ipv4/tcp_wmem", ENOUGH_SOCKET_BUFFER,
			      "as root: sysctl net.ipv4.tcp_wmem='4096 16384 16777216'", "throttles reads");
	fine &= check_setting(exam, "core/somaxconn", ENOUGH_BACKLOG,
			      "as root: sysctl net.core.somaxconn=4096",
			      "turns hosts away when all reconnect at once");
	if (fine)
		exam_pass("socket limits", "buffers and backlog can grow far enough");
}

static void check_congestion_control(const struct exam *exam)
{
	char line[DOCTOR_TEXT_SIZE];
	const char *name = exam_read(exam, line, "/proc/sys/net/ipv4/tcp_congestion_control");
	json_t *transport;
	size_t i;

	json_array_foreach(exam->transports, i, transport)
		name = json_string_value(json_object_get(transport, "congestion_control")) ?: name;
	if (strncmp(name, "bbr", strlen("bbr")) == 0)
		exam_note("congestion",
			  "on a local network try cubic or reno, as congestion_control of the TCP transport "
			  "and of the hosts",
			  "TCP uses %s, whose pacing of packets can slow large transfers", name);
	else if (name[0])
		exam_pass("congestion", "TCP uses %s", name);
}

static void check_build(void)
{
	static const struct {
		bool is_built;
		const char *name;
		const char *remedy;
	} features[] = {
		{ BUILT_WITH_RDMA, "RDMA", FEATURE_REMEDY("rdma") },
		{ BUILT_WITH_PCIE, "PCIe", FEATURE_REMEDY("pcie") },
		{ BUILT_WITH_URING, "io_uring", FEATURE_REMEDY("uring") },
		{ BUILT_WITH_MDNS, "mDNS", FEATURE_REMEDY("mdns") },
		{ BUILT_WITH_RBD, "Ceph module", FEATURE_REMEDY("rbd") },
		{ BUILT_WITH_FIO, "fio engine", FEATURE_REMEDY("fio") },
	};

	for (size_t i = 0; i < ARRAY_SIZE(features); i++) {
		if (!features[i].is_built)
			exam_note("build", features[i].remedy, "this build of Heddle has no %s",
				  features[i].name);
	}
}

void check_machine(struct exam *exam)
{
	check_build();
	check_hugepages(exam);
	check_locked_memory(exam);
	check_open_files(exam);
	if (BUILT_WITH_PCIE)
		check_vfio(exam);
	if (BUILT_WITH_RDMA)
		check_rdma(exam);
	check_sockets(exam);
	check_congestion_control(exam);
}
