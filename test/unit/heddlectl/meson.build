unit_tests += {
  'heddlectl/image_format': [files('test_image_format.c', '../../../app/heddlectl/image_format.c'), util_dep],
}
