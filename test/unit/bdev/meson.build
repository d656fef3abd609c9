bdev_rig = declare_dependency(
  link_with: static_library('bdev_rig', files('model.c', 'rig.c'), dependencies: [unit_dep, bdev_dep]),
  dependencies: bdev_dep)
unit_tests += {
  'bdev/core': [files('test_core.c'), bdev_rig],
  'bdev/file': [files('test_file.c'), bdev_rig],
  'bdev/modules': [files('test_modules.c'), bdev_rig],
}
