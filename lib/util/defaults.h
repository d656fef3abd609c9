/*
 * The defaults of RPC parameters that a layer below the handlers needs too. The descriptor and that layer
 * both take them from here. Any other default stands in its descriptor, in lib/schema/methods.
 */
#pragma once

#define NVME_DEFAULT_PORT "4420"

/* Below this, pinning the pages and reading the notice cost more than the copy. */
#define TCP_ZEROCOPY_DEFAULT_THRESHOLD 16384

#define HOST_DEFAULT_KEEP_ALIVE_MS 10000
#define HOST_DEFAULT_IO_TIMEOUT_SEC 30

/* How long an NVMe bdev's I/O waits for a path that is retried for ever. */
#define BDEV_NVME_DEFAULT_FAST_FAIL_SEC 60

/* A bdev counts as hung when an I/O has had no answer for so long. */
#define BDEV_HUNG_SECONDS 5

#define BDEV_FILE_DEFAULT_BLOCK_SIZE 512

#define TARGET_DEFAULT_MAX_SUBSYSTEMS 1024

#define TRANSPORT_DEFAULT_MAX_QUEUE_DEPTH 128
#define TRANSPORT_DEFAULT_MAX_IO_QPAIRS 127
#define TRANSPORT_DEFAULT_IN_CAPSULE_DATA_SIZE 16384
#define TRANSPORT_RDMA_IN_CAPSULE_DATA_SIZE 4096 /* Its receive buffers are pinned, also while idle. */
#define TRANSPORT_DEFAULT_MAX_IO_SIZE 131072
#define TRANSPORT_DEFAULT_MAX_AQ_DEPTH 128
#define TRANSPORT_DEFAULT_KAS 100
#define TRANSPORT_DEFAULT_MIN_KATO 10000
#define TRANSPORT_DEFAULT_C2H_SUCCESS true
#define TRANSPORT_DEFAULT_MAX_SRQ_DEPTH 4096
#define TRANSPORT_DEFAULT_ACCEPTOR_BACKLOG 100

#define SUBSYSTEM_DEFAULT_SERIAL_NUMBER "00000000000000000000"
#define SUBSYSTEM_DEFAULT_MODEL_NUMBER "SPDK bdev Controller" /* Hosts have it in their by-id links. */
#define SUBSYSTEM_DEFAULT_MAX_NAMESPACES 32
#define SUBSYSTEM_DEFAULT_MIN_CNTLID 1
#define SUBSYSTEM_DEFAULT_MAX_CNTLID 65519
#define SUBSYSTEM_DEFAULT_DMRSL 2097152
#define SUBSYSTEM_DEFAULT_WZSL 12
