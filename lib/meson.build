# The built-in kinds of bdev. Each is module/NAME.c or the folder module/NAME, with its methods' descriptors in
# schema/methods/NAME.c.
bdev_modules = [
  'file',
  'malloc',
  'null',
  'nvme',
  'delay',
  'error',
  'split',
  'lvol',
  'raid',
]

# In the order of the layers: a folder may include only from the rows above its own.
subdir('util')
subdir('nvme')
subdir('schema')
subdir('env')
subdir('reactor')
subdir('auth')
subdir('tcp')
if features['rdma']
  subdir('rdma')
endif
subdir('host')
subdir('bdev')
subdir('nvmf')
subdir('rpc')
subdir('control')
subdir('module')
