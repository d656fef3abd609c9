/* The daemon is the one that came with this program, since PATH may lead to SPDK's of the same name. */
#include "plan_check.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "schema/schema.h"

static int find_daemon(char path[PATH_MAX], struct error *error)
{
	static const char *const places[] = { "nvmf_tgt", "../nvmf_tgt/nvmf_tgt" }; /* Installed; built. */
	char own[PATH_MAX];

	if (!realpath("/proc/self/exe", own))
		return error_set_errno(error, -errno, "cannot find this program");
	*strrchr(own, '/') = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		snprintf(path, PATH_MAX, "%s/%s", own, places[i]);
		if (access(path, X_OK) == 0)
			return 0;
	}
	return error_set(error, -ENOENT, "the check needs nvmf_tgt, which is not in %s", own);
}

/* A dry run has made no key's file. */
static json_t *without_keys(const json_t *steps)
{
	json_t *calls = json_array();
	json_t *step;
	size_t i;

	json_array_foreach(steps, i, step) {
		if (strcmp(param_string(step, "method"), "keyring_file_add_key") == 0)
			continue;

		json_t *call = json_deep_copy(step);

		json_object_del(json_object_get(call, "params"), "dhchap_key");
		json_object_del(json_object_get(call, "params"), "dhchap_ctrlr_key");
		if (json_array_append_new(calls, call) < 0) {
			json_decref(calls);
			return NULL;
		}
	}
	return calls;
}

static int run_daemon(char *path, int config, struct error *error)
{
	char *const arguments[] = { path, (char[]){ "--check" }, (char[]){ "--silence-noticelog" },
				    (char[]){ "--config=-" }, NULL };
	posix_spawn_file_actions_t actions;
	int status = 0;
	pid_t child;

	posix_spawn_file_actions_init(&actions);

	int code = posix_spawn_file_actions_adddup2(&actions, config, STDIN_FILENO);

	if (code == 0)
		code = posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
	if (code == 0)
		code = posix_spawn(&child, path, &actions, NULL, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	if (code == 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		code = errno;
	if (code)
		return error_set_errno(error, -code, "cannot run %s", path);
	return status == 0 ? 0 : error_set(error, -EINVAL, "the target would refuse it, for the cause above");
}

int plan_check(const struct plan *plan, struct error *error)
{
	char path[PATH_MAX];

	if (find_daemon(path, error) < 0)
		return error->code;

	int fd = memfd_create("plan", MFD_CLOEXEC);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot check it");

	json_t *config = json_pack("{s:[{s:o}]}", "subsystems", "config", without_keys(plan->steps));
	int result = json_dumpfd(config, fd, JSON_COMPACT) < 0 || lseek(fd, 0, SEEK_SET) < 0
			     ? error_set_errno(error, -ENOMEM, "cannot check it")
			     : run_daemon(path, fd, error);

	json_decref(config);
	close(fd);
	return result;
}
