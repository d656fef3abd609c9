/* The mark of a subsystem that `heddlectl export` has made: its model, and the form of its serial number. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#define EXPORT_MODEL_NUMBER "Heddle"
#define EXPORT_SERIAL_LENGTH 20 /* Upper-case hexadecimal digits. */

/* `subsystem` has the parameters of nvmf_create_subsystem, or is NULL. */
bool schema_is_export(const json_t *subsystem);
