/* Sequences of admin commands. Each step names the function that follows it, so that none has to wait. */
#include "host/path.h"
#include "nvme/registers.h"

static void step_done(struct host_admin *admin, int failure)
{
	struct host_path *path = container_of(admin, struct host_path, steps.admin);

	if (failure)
		return;
	path->steps.resume_at = 0;
	if (path->steps.name && nvme_status_code(admin->status) != NVME_STATUS_SUCCESS)
		host_path_fail(path, -EIO, "%s failed: %s", path->steps.name,
			       nvme_status_name(admin->status));
}

void host_step(struct host_path *path, const char *name, struct nvme_command command, struct iovec data,
	       host_step_fn *next)
{
	path->steps.admin = (struct host_admin){ .command = command, .data = data, .done = step_done };
	path->steps.name = name;
	path->steps.next = next;
	path->steps.resume_at = NEVER;
	host_admin_send(path, &path->steps.admin);
}

void host_step_identify(struct host_path *path, const char *name, enum nvme_cns cns, uint32_t nsid,
			void *data, host_step_fn *next)
{
	struct nvme_command command = { .opcode = NVME_ADMIN_IDENTIFY,
					.nsid = to_le32(nsid),
					.identify.cns = cns };

	host_step(path, name, command, (struct iovec){ data, NVME_IDENTIFY_SIZE }, next);
}

void host_step_after(struct host_path *path, uint64_t delay, host_step_fn *next)
{
	path->steps.next = next;
	path->steps.resume_at = host_path_now(path) + delay;
}

void host_step_register(struct host_path *path, uint32_t offset, const uint32_t *new_value,
			host_step_fn *next)
{
	bool wide = offset == NVME_REGISTER_CAP;
	uint64_t value = new_value ? *new_value : 0;
	struct error error;

	if (host_path_is_fabrics(path)) {
		struct nvme_command command = {
			.opcode = NVME_OPCODE_FABRICS,
			.fctype = new_value ? NVME_FABRICS_PROPERTY_SET : NVME_FABRICS_PROPERTY_GET,
			.property = { .attrib = wide ? NVME_PROPERTY_SIZE_8 : NVME_PROPERTY_SIZE_4,
				      .ofst = to_le32(offset),
				      .value = to_le64(value) },
		};

		host_step(path, new_value ? "Property Set" : "Property Get", command, (struct iovec){ 0 },
			  next);
	} else if (path->transport->access_register(path->endpoint, offset, wide ? 8 : 4, new_value, &value,
						    &error) < 0) {
		host_path_fail(path, error.code, "%s", error.message);
	} else {
		path->steps.admin.result = value;
		host_step_after(path, 0, next);
	}
}

uint64_t host_steps_resume(struct host_path *path)
{
	struct host_steps *steps = &path->steps;

	while (steps->next && steps->resume_at <= host_path_now(path)) {
		host_step_fn *next = steps->next;

		steps->next = NULL;
		next(path);
		if (!steps->next)
			return 0; /* The path may have more to do, now that the sequence has ended. */
	}
	return steps->next ? steps->resume_at : NEVER;
}
