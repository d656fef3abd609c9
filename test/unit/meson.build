cmocka_dep = dependency('cmocka', required: false)
if not cmocka_dep.found()
  message('cmocka is missing, so the unit tests are not built')
  subdir_done()
endif
unit_dep = declare_dependency(include_directories: '.', dependencies: cmocka_dep)

# Each folder adds its programs: unit_tests += {'folder/name': [files, dependencies]}.
unit_tests = {}
subdir('util')
subdir('env')
subdir('nvme')
subdir('reactor')
subdir('auth')
subdir('bdev')
subdir('lvol')
subdir('tcp')
subdir('host')
subdir('perf')
subdir('schema')
subdir('rpc')
subdir('control')
subdir('heddlectl')

foreach name, parts : unit_tests
  program = executable(name.underscorify(), parts[0], dependencies: [unit_dep, parts[1]])
  test(name, program, suite: 'unit', protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 300)
endforeach
