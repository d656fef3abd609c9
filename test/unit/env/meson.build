unit_tests += {'env/env': [files('test_env.c'), env_dep]}
if features['pcie']
  unit_tests += {'env/vfio': [files('test_vfio.c'), vfio_dep]}
endif
