/* What this build has, as BUILT_WITH_RDMA and so on, and what to say when it is asked for the rest. */
#pragma once

#include "util/built.h"

#define FEATURE_REMEDY(option) "build it with -D" option "=enabled"
#define FEATURE_MISSING(name, option) "this build of Heddle has no " name "; " FEATURE_REMEDY(option)

#define MISSING_RDMA FEATURE_MISSING("RDMA", "rdma")
#define MISSING_PCIE FEATURE_MISSING("PCIe", "pcie")
#define MISSING_URING FEATURE_MISSING("io_uring", "uring")
#define MISSING_MDNS FEATURE_MISSING("mDNS", "mdns")
#define MISSING_RBD FEATURE_MISSING("Ceph module", "rbd")

/* For whoever names one of the Ceph module's methods while it is not loaded. */
#define RBD_METHOD_PREFIX "bdev_rbd_"
#define RBD_METHOD_ADVICE (BUILT_WITH_RBD ? "start nvmf_tgt with --module rbd.so" : MISSING_RBD)
