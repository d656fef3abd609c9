subdir('unit')
subdir('e2e/descriptors')
subdir('e2e/failures')
subdir('fuzz')
subdir('e2e/initiator')
subdir('e2e/model')
subdir('e2e/modules')
subdir('e2e/preload')
if features['rdma']
  subdir('vm/rdma')
endif

# The distribution's Python has the distribution's pytest; another one may come first in PATH.
python = import('python').find_installation('/usr/bin/python3',
  modules: ['pytest', 'pytest_timeout', 'crc32c'],
  required: false)
if python.found()
  test('e2e', python,
    args: ['-m', 'pytest', '-q', meson.current_source_dir() / 'e2e'],
    env: {'HEDDLE_BUILD': meson.project_build_root()},
    suite: 'e2e',
    timeout: 1800)
else
  message('pytest, pytest-timeout or crc32c for /usr/bin/python3 is missing, so the e2e tests are left out')
endif
subdir('bench')
