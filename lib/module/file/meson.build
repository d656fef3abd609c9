module_deps += [cc.find_library('aio'), liburing]
module_sources += files('aio.c', 'blocking.c', 'disk.c', 'identity.c', 'open.c', 'ring.c', 'rpc.c')
if features['uring']
  module_sources += files('uring.c')
endif
