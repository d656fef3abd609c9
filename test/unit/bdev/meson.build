bdev_rig = declare_dependency(
  link_with: static_library('bdev_rig', files('gated_disk.c', 'model.c', 'rig.c'),
    dependencies: [unit_dep, module_dep]),
  dependencies: module_dep)
unit_tests += {
  'bdev/buffer': [files('test_buffer.c'), bdev_dep],
  'bdev/copier': [files('test_copier.c'), bdev_rig],
  'bdev/core': [files('test_core.c'), bdev_rig],
  'bdev/emulate': [files('test_emulate.c'), bdev_rig],
  'bdev/file': [files('test_file.c'), bdev_rig],
  'bdev/lock': [files('test_lock.c'), bdev_rig],
  'bdev/modules': [files('test_modules.c'), bdev_rig],
  'bdev/overlap': [files('test_overlap.c'), bdev_rig],
  'bdev/qos': [files('test_qos.c'), bdev_dep],
  'bdev/stack': [files('test_stack.c'), bdev_rig],
}
