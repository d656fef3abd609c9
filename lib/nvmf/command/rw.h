/* Read and Write. */
#pragma once

#include "nvmf/request.h"

extern const struct command_type read_command;
extern const struct command_type write_command;

/*
 * For a request that has just arrived. A Read, or a Write that has its data, goes straight to the backend if
 * nothing is wrong with it and nothing is in its way. All else takes the general path, request_dispatch().
 */
void rw_fast_path(struct request *request);
