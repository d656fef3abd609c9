"""Debian 13's nvme-cli, which asks for more than Debian 12's does."""

from support import wait_until


def test_effects_log_lists_the_commands(target, linux_host, tools):
    controller = linux_host.connect(target.export())
    output = tools.nvme("effects-log", controller.device).stdout
    assert "[Identify" in output and "[Write Zeroes" in output


def test_a_reset_is_logged_as_one(target, linux_host, tools):
    controller = linux_host.connect(target.export())
    tools.nvme("reset", controller.device)
    wait_until(lambda: "the host reset it" in target.log, "the reset in the log")
    assert "crashed" not in target.log
