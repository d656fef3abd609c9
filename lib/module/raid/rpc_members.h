/* The handlers that add a member, remove one, or choose the one to start from. */
#pragma once

struct call;

int raid_make_addition_key(struct call *call);
int raid_check_addition(struct call *call);
int raid_run_addition(struct call *call);
int raid_make_removal_key(struct call *call);
int raid_check_removal(struct call *call);
int raid_run_removal(struct call *call);
int raid_start_from(struct call *call);
