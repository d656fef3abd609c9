/* The methods that some release of SPDK since 20.01 has, and Heddle lacks. A test keeps the list right. */
#include "schema/missing.h"

#include <errno.h>
#include <string.h>

#include "schema/words.h"
#include "util/feature.h"

const struct missing_group missing_groups[] = {
	{ "it only tunes a part of SPDK that Heddle does not have",
	  "accel_assign_opc accel_set_driver accel_set_module ae4dma_scan_accel_module "
	  "bdev_compress_set_pmd bdev_set_qd_sampling_period blobfs_set_cache_size compress_set_pmd "
	  "compressdev_scan_accel_module cuda_scan_accel_module dpdk_cryptodev_scan_accel_module "
	  "dpdk_cryptodev_set_driver dsa_scan_accel_engine dsa_scan_accel_module "
	  "framework_disable_cpumask_locks framework_enable_cpumask_locks "
	  "framework_monitor_context_switch fsdev_set_opts iaa_scan_accel_engine iaa_scan_accel_module "
	  "idxd_scan_accel_engine ioat_scan_accel_engine ioat_scan_accel_module ioat_scan_copy_engine "
	  "iscsi_set_discovery_auth iscsi_set_options log_enable_timestamps mlx5_scan_accel_module "
	  "scheduler_set_options set_compress_pmd thread_set_cpumask ublk_create_target "
	  "vfu_tgt_set_base_path virtio_blk_create_transport",
	  true },
	{ "Heddle serves only NVMe over Fabrics",
	  "blobfs_create blobfs_detect blobfs_mount fsdev_aio_create fsdev_aio_delete fsdev_get_opts "
	  "iscsi_auth_group_add_secret iscsi_auth_group_remove_secret iscsi_create_auth_group "
	  "iscsi_create_initiator_group iscsi_create_portal_group iscsi_create_target_node "
	  "iscsi_delete_auth_group iscsi_delete_initiator_group iscsi_delete_portal_group "
	  "iscsi_delete_target_node iscsi_enable_histogram iscsi_get_auth_groups iscsi_get_connections "
	  "iscsi_get_histogram iscsi_get_initiator_groups iscsi_get_options iscsi_get_portal_groups "
	  "iscsi_get_stats iscsi_get_target_nodes iscsi_initiator_group_add_initiators "
	  "iscsi_initiator_group_remove_initiators iscsi_portal_group_set_auth iscsi_start_portal_group "
	  "iscsi_target_node_add_lun iscsi_target_node_add_pg_ig_maps iscsi_target_node_remove_pg_ig_maps "
	  "iscsi_target_node_request_logout iscsi_target_node_set_auth iscsi_target_node_set_redirect "
	  "nbd_get_disks nbd_start_disk nbd_stop_disk scsi_get_devices ublk_destroy_target ublk_get_disks "
	  "ublk_recover_disk ublk_start_disk ublk_stop_disk vfu_virtio_create_blk_endpoint "
	  "vfu_virtio_create_fs_endpoint vfu_virtio_create_scsi_endpoint vfu_virtio_delete_endpoint "
	  "vfu_virtio_scsi_add_target vfu_virtio_scsi_remove_target vhost_controller_set_coalescing "
	  "vhost_create_blk_controller vhost_create_nvme_controller vhost_create_scsi_controller "
	  "vhost_delete_controller vhost_get_controllers vhost_nvme_controller_add_ns "
	  "vhost_scsi_controller_add_target vhost_scsi_controller_remove_target "
	  "vhost_start_scsi_controller virtio_blk_get_transports",
	  false },
	{ "Heddle has no acceleration framework",
	  "accel_crypto_key_create accel_crypto_key_destroy accel_crypto_keys_get "
	  "accel_error_inject_error accel_get_module_info accel_get_opc_assignments accel_get_stats "
	  "accel_mlx5_dump_stats dpdk_cryptodev_get_driver",
	  false },
	{ "Heddle has no bdev of this kind",
	  "bdev_compress_create bdev_compress_delete bdev_compress_get_orphans bdev_crypto_create "
	  "bdev_crypto_delete bdev_daos_create bdev_daos_delete bdev_daos_resize bdev_ftl_create "
	  "bdev_ftl_delete bdev_ftl_get_properties bdev_ftl_get_stats bdev_ftl_load bdev_ftl_set_property "
	  "bdev_ftl_unload bdev_ftl_unmap bdev_iscsi_create bdev_iscsi_delete bdev_ocf_create "
	  "bdev_ocf_delete bdev_ocf_flush_start bdev_ocf_flush_status bdev_ocf_get_bdevs "
	  "bdev_ocf_get_stats bdev_ocf_reset_stats bdev_ocf_set_cache_mode bdev_ocf_set_seqcutoff "
	  "bdev_ocssd_create bdev_ocssd_delete bdev_opal_create bdev_opal_delete bdev_opal_get_info "
	  "bdev_opal_new_user bdev_opal_set_lock_state bdev_passthru_create bdev_passthru_delete "
	  "bdev_pmem_create bdev_pmem_create_pool bdev_pmem_delete bdev_pmem_delete_pool "
	  "bdev_pmem_get_pool_info bdev_virtio_attach_controller bdev_virtio_blk_set_hotplug "
	  "bdev_virtio_detach_controller bdev_virtio_scsi_get_devices bdev_xnvme_create bdev_xnvme_delete "
	  "bdev_zone_block_create bdev_zone_block_delete",
	  false },
	{ "a process has one target", "nvmf_create_target nvmf_delete_target nvmf_get_targets", false },
	{ "devices behind a VMD cannot be used", "enable_vmd vmd_enable vmd_remove_device vmd_rescan",
	  false },
	{ "nvme bdevs lack this function",
	  "bdev_nvme_add_error_injection bdev_nvme_apply_firmware bdev_nvme_cuse_register "
	  "bdev_nvme_cuse_unregister bdev_nvme_disable_controller bdev_nvme_enable_controller "
	  "bdev_nvme_get_mdns_discovery_info bdev_nvme_get_path_iostat bdev_nvme_get_transport_statistics "
	  "bdev_nvme_opal_init bdev_nvme_opal_revert bdev_nvme_remove_error_injection bdev_nvme_send_cmd "
	  "bdev_nvme_set_preferred_path bdev_nvme_start_mdns_discovery bdev_nvme_stop_mdns_discovery",
	  false },
	{ "it is about a part of SPDK that Heddle does not have",
	  "bdev_get_histogram_borders env_dpdk_get_mem_stats framework_get_governor "
	  "framework_get_pci_devices iobuf_get_stats net_get_interfaces net_interface_add_ip_address "
	  "net_interface_delete_ip_address nvmf_subsystem_set_options thread_get_io_channels "
	  "thread_get_pollers trace_clear trace_clear_tpoint_mask trace_set_tpoint_mask",
	  false },
	{ 0 },
};

static const struct missing_group *find_group(const char *name)
{
	for (const struct missing_group *group = missing_groups; group->methods; group++) {
		if (words_find(group->methods, name) >= 0)
			return group;
	}
	return NULL;
}

bool missing_is_spdks(const char *name)
{
	return find_group(name) || strncmp(name, RBD_METHOD_PREFIX, strlen(RBD_METHOD_PREFIX)) == 0;
}

bool missing_is_skipped(const char *name)
{
	return find_group(name) && find_group(name)->is_skipped;
}

int missing_check(const char *name, struct error *error)
{
	const struct missing_group *group = find_group(name);

	if (!group)
		return 0;
	return error_set(error, -ENOSYS, "'%s' is a method of SPDK that Heddle lacks: %s", name,
			 group->reason);
}
