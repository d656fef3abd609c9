module_deps = [control_dep]
module_sources = files('table.c')
foreach name : bdev_modules
  if fs.is_dir(name)
    subdir(name)
  else
    module_sources += files(name + '.c')
  endif
endforeach
module_lib = static_library('module', module_sources, dependencies: module_deps)
module_dep = declare_dependency(link_with: module_lib, dependencies: module_deps)
