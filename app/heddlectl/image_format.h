/* Telling the image files of virtual machines from raw disks. */
#pragma once

#define IMAGE_FORMAT_POOL "a pool of volumes"
#define IMAGE_FORMAT_MEMBER "a member of an array"

/* *format is "qcow2", "VMDK", "VHDX" or one of those two, or NULL for anything else. Fails if it cannot open
 * the file. */
int image_format(const char *path, const char **format);
