/* Telling the image files of virtual machines from raw disks. */
#pragma once

/* *format is "qcow2", "VMDK" or "VHDX", or NULL for anything else. Fails if it cannot open the file. */
int image_format(const char *path, const char **format);
