/*
 * Stopping a controller: an enable that is under way may finish, CC.EN is cleared, and a controller that
 * then does not stop in its own time gets a function-level reset. No step blocks.
 */
#include <errno.h>
#include <signal.h>
#include <sys/eventfd.h>

#include "host/quirks.h"
#include "host/transport/pcie.h"
#include "nvme/registers.h"

#define TIMEOUT_UNIT (NVME_TIMEOUT_UNIT_MS * MILLISECOND)
#define QUIRK_DELAY (2500 * MILLISECOND)

/* The kernel waits for a device that it has asked for, and resets that itself. */
#define REMOVAL_STOP_TIMEOUT (5 * SECOND)

int pcie_read_status(struct pcie_endpoint *endpoint, uint32_t *status, struct error *error)
{
	eventfd_t requests;

	*status = pcie_read_register(endpoint, NVME_REGISTER_CSTS);
	endpoint->gone |= eventfd_read(endpoint->device.request_fd, &requests) == 0 || *status == UINT32_MAX;
	return endpoint->gone
		       ? error_set(error, -ENODEV, "the device was removed: attach it again once it is back")
		       : 0;
}

static uint64_t delay_before_check(const struct pcie_endpoint *endpoint)
{
	return endpoint->base.quirks & HOST_QUIRK_DELAY_BEFORE_CHECK_READY ? QUIRK_DELAY : 0;
}

static uint64_t disable_timeout(const struct pcie_endpoint *endpoint)
{
	return MAX(nvme_field_get(endpoint->cap, NVME_CAP_TO), 1) * TIMEOUT_UNIT;
}

/* CAP.TO cannot hold all that CRTO can, and some SSDs state less in CRTO. So the larger counts. */
void pcie_read_timeouts(struct pcie_endpoint *endpoint)
{
	uint32_t crto = endpoint->cap & NVME_CAP_CRWMS ? pcie_read_register(endpoint, NVME_REGISTER_CRTO) : 0;
	struct host_endpoint *base = &endpoint->base;

	base->ready_timeout =
		MAX(nvme_field_get(crto, NVME_CRTO_CRWMT) * TIMEOUT_UNIT, disable_timeout(endpoint));
	base->reset_timeout = base->ready_timeout + delay_before_check(endpoint) + disable_timeout(endpoint);
}

void pcie_stop_dma(struct pcie_endpoint *endpoint)
{
	struct error ignored;

	env_pci_set_bus_master(&endpoint->device, false, &ignored);
	pcie_rings_stop(endpoint);
}

static int finish(struct pcie_endpoint *endpoint, int result)
{
	endpoint->reset = (struct pcie_reset){ 0 };
	return result;
}

static void *reset_function(void *argument)
{
	struct pcie_endpoint *endpoint = argument;

	endpoint->reset.result = env_pci_reset(&endpoint->device);
	return NULL;
}

/* The kernel takes from 100 ms to over a minute, for which the service thread cannot leave its other paths.
 */
static int begin_function_reset(struct pcie_endpoint *endpoint, struct error *error)
{
	sigset_t all;
	sigset_t before;

	pcie_stop_dma(endpoint);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int result = pthread_create(&endpoint->reset.thread, NULL, reset_function, endpoint);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (result != 0)
		return finish(endpoint, error_set_errno(error, -result, "cannot start a thread to reset it"));
	endpoint->reset.stage = PCIE_RESET_FUNCTION;
	return -EINPROGRESS;
}

/* Until it has ended, any access to the device would block. */
static int await_function_reset(struct pcie_endpoint *endpoint, struct error *error)
{
	uint32_t status;

	if (pthread_tryjoin_np(endpoint->reset.thread, NULL) != 0)
		return -EINPROGRESS;
	if (pcie_read_status(endpoint, &status, error) < 0)
		return finish(endpoint, error->code);
	if (!(status & NVME_CSTS_RDY))
		return finish(endpoint, 0);
	if (endpoint->reset.result < 0)
		error_format_errno(error, endpoint->reset.result,
				   "the controller does not stop, and needs a power cycle: a function-level "
				   "reset failed");
	else
		error_format(error, -EIO,
			     "the controller does not stop even after a function-level reset, and needs a "
			     "power cycle");
	error->code = -EIO; /* The kernel's -ENODEV would end the retries. */
	return finish(endpoint, error->code);
}

static int await_disable(struct pcie_endpoint *endpoint, uint32_t status, uint64_t now, struct error *error)
{
	struct pcie_reset *reset = &endpoint->reset;

	if (endpoint->gone)
		reset->deadline = MIN(reset->deadline, now + REMOVAL_STOP_TIMEOUT);
	if ((status & NVME_CSTS_RDY) && now < reset->deadline)
		return -EINPROGRESS;
	if (!endpoint->gone && ((status & NVME_CSTS_RDY) || reset->enable_failed))
		return begin_function_reset(endpoint, error);
	return finish(endpoint, 0);
}

/* Clearing CC.EN before CSTS.RDY is set has undefined results, so that is done only when the enable has
 * failed. */
static int begin_disable(struct pcie_endpoint *endpoint, uint32_t status, uint64_t now)
{
	uint32_t configuration = pcie_read_register(endpoint, NVME_REGISTER_CC);
	struct pcie_reset *reset = &endpoint->reset;

	if (!(configuration & NVME_CC_EN) && !(status & NVME_CSTS_RDY))
		return finish(endpoint, 0);
	if (!(status & NVME_CSTS_RDY) && !(configuration & NVME_CC_SHN) && !endpoint->gone) {
		if (!reset->enabled_at)
			reset->enabled_at = now;
		if (!(status & NVME_CSTS_CFS) && now < reset->enabled_at + endpoint->base.ready_timeout)
			return -EINPROGRESS;
		reset->enable_failed = true;
	}
	pcie_write_register(endpoint, NVME_REGISTER_CC, configuration & ~(NVME_CC_EN | NVME_CC_SHN));
	reset->stage = PCIE_RESET_DISABLING;
	reset->check_at = now + delay_before_check(endpoint);
	reset->deadline = reset->check_at + disable_timeout(endpoint);
	return -EINPROGRESS;
}

int pcie_reset(struct pcie_endpoint *endpoint, struct error *error)
{
	uint64_t now = clock_now();
	uint32_t status;

	if (endpoint->reset.stage == PCIE_RESET_FUNCTION)
		return await_function_reset(endpoint, error);
	if (now < endpoint->reset.check_at)
		return -EINPROGRESS;

	int removal = pcie_read_status(endpoint, &status, error);
	int result;

	if (status == UINT32_MAX)
		result = finish(endpoint, 0);
	else if (endpoint->reset.stage == PCIE_RESET_DISABLING)
		result = await_disable(endpoint, status, now, error);
	else
		result = begin_disable(endpoint, status, now);
	return result == 0 ? removal : result;
}
