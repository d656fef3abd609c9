unit_tests += {'nvme/nvme': [files('test_nvme.c'), nvme_dep]}
