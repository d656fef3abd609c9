unit_tests += {'host/memory': [files('test_memory.c'), host_dep]}
if features['pcie']
  unit_tests += {'host/pcie': [files('test_pcie.c'), host_dep]}
  unit_tests += {'host/pcie_controller': [files('test_pcie_controller.c', 'ssd_model.c'), host_dep]}
  unit_tests += {'host/pcie_removal': [files('test_pcie_removal.c'), host_dep]}
endif
unit_tests += {'host/doorbell': [files('test_doorbell.c'), util_dep]}
