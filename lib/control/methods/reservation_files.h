/* The files in the state directory in which namespaces keep their reservations. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "nvmf/namespace.h"
#include "util/uuid.h"

#define RESERVATION_FILE_NAME_SIZE (sizeof(NAMESPACE_RESERVATIONS_PREFIX) + UUID_TEXT_SIZE)

/* `saved` has the parameters of nvmf_subsystem_add_ns. Fails only if they lack the NQN or the bdev. */
bool reservation_file_name(const json_t *saved, char name[RESERVATION_FILE_NAME_SIZE]);

/* Removes the files that no saved namespace owns. It blocks. */
void reservation_files_sweep(void);
