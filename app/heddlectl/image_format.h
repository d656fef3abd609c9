/* Telling the image files of virtual machines from raw disks. */
#pragma once

/* "qcow2", "VMDK" or "VHDX". NULL for anything else, and for what cannot be read. */
const char *image_format(const char *path);
