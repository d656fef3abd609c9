# In the order of the layers: a folder may include only from the rows above its own.
subdir('util')
subdir('nvme')
subdir('env')
subdir('reactor')
subdir('tcp')
subdir('host')
subdir('bdev')
