module_deps += [cc.find_library('aio'), liburing]
module_sources += files(
  'accept.c',
  'aio.c',
  'batch.c',
  'blocking.c',
  'cached.c',
  'disk.c',
  'fault.c',
  'handover.c',
  'host_data.c',
  'identity.c',
  'lock.c',
  'open.c',
  'reaper.c',
  'rescan.c',
  'ring.c',
  'rpc.c',
  'sync.c')
if features['uring']
  module_sources += files('uring.c')
endif
