# Prometheus alert rules for Heddle. observability.md says how to load them.
groups:
  - name: heddle
    rules:
      - alert: HeddleDown
        expr: up{job="heddle"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Its hosts may have lost their disks. Read the target's log.

      - alert: HeddleRestarting
        expr: changes(heddle_start_time_seconds[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has started {{ $value }} times in 30 minutes"
          description: The target's log says why it ends.

      - alert: HeddleObjectsPending
        expr: heddle_pending_objects > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot restore {{ $value }} saved objects"
          description: A disk, a key or an address is missing. `heddlectl status` names it, with the cause.

      - alert: HeddleDiskFailing
        expr: heddle_bdev_failing == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.bdev }} on {{ $labels.instance }} has a fault"
          description: "`heddlectl status` gives the cause and the remedy."

      - alert: HeddleDiskHung
        expr: heddle_bdev_hung == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.bdev }} on {{ $labels.instance }} does not answer"
          description: Look at its device, file system or cluster, and at the kernel's log.

      - alert: HeddleCommandsStuck
        expr: heddle_namespace_oldest_command_seconds > 10
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Commands for {{ $labels.bdev }} on {{ $labels.instance }} wait for: {{ $labels.reason }}"
          description: Hosts may time out. `heddlectl doctor` names them, with the remedy.

      - alert: HeddleDiskErrors
        expr: increase(heddle_bdev_errors_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.bdev }} on {{ $labels.instance }} fails I/O"
          description: Look at the logs of the target and of the kernel, and at the free space.

      - alert: HeddleFileSystemLow
        expr: heddle_file_system_free_bytes / heddle_file_system_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file_system }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"
          description: Sparse images grow as hosts write. Make room, or run fstrim on the hosts.

      - alert: HeddleFileSystemFull
        expr: heddle_file_system_free_bytes / heddle_file_system_size_bytes < 0.02
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.file_system }} on {{ $labels.instance }} is nearly full"
          description: Writes to the unallocated parts of its images are about to fail. Make room.

      - alert: HeddlePoolLow
        expr: (heddle_pool_size_bytes - heddle_pool_free_bytes) / heddle_pool_size_bytes >= heddle_pool_warning_ratio
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} full"
          description: Grow it with `heddlectl pool grow`, delete snapshots, or run fstrim on the hosts.

      - alert: HeddlePoolFull
        expr: increase(heddle_pool_refused_writes_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} refuses writes"
          description: It is full. Grow it with `heddlectl pool grow`, or delete volumes or snapshots.

      - alert: HeddleVolumesDamaged
        expr: heddle_pool_damaged_volumes > 0
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} has {{ $value }} damaged volumes"
          description: They are offline. `heddlectl volume list` names them.

      - alert: HeddlePoolNotLoaded
        expr: heddle_unloaded_pools > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found a pool that it cannot load"
          description: "`heddlectl status` gives the cause."

      - alert: HeddleArrayOffline
        expr: heddle_array_online == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Array {{ $labels.array }} on {{ $labels.instance }} is offline"
          description: "`heddlectl status` names the members that it lacks."

      - alert: HeddleMirrorDegraded
        expr: heddle_array_members - heddle_array_members_in_sync > 0 and heddle_array_online == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.array }} on {{ $labels.instance }} lacks {{ $value }} of its members"
          description: "`heddlectl status` shows a rebuild's progress. Without one, replace the member."

      - alert: HeddleMirrorUnreliable
        expr: round(increase(heddle_array_members_dropped_total[1h])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Mirror {{ $labels.array }} on {{ $labels.instance }} keeps dropping a member"
          description: The member rejoins each time, but is failing. The target's log names it.

      - alert: HeddleMirrorDiffers
        expr: heddle_array_scrub_different_blocks > 0
        labels: {severity: warning}
        annotations:
          summary: "The members of {{ $labels.array }} on {{ $labels.instance }} differ in {{ $value }} blocks"
          description: A scrub has found that. Check the disks, and then run a scrub that repairs.

      - alert: HeddleAuthenticationFailing
        expr: round(increase(heddle_authentication_failures_total[10m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "Authentication by {{ $labels.method }} fails on {{ $labels.instance }}"
          description: A client has a wrong key or password. The target's log names its address.

      - alert: HeddleHostsRefused
        expr: increase(heddle_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing connections"
          description: "`heddlectl status` names the hosts and the reasons."

      - alert: HeddleHostsLost
        expr: round(increase(heddle_disconnects_total{cause="lost"}[15m])) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost {{ $value }} controllers in 15 minutes"
          description: Hosts have crashed or timed out, or the network fails. `heddlectl status` names them.

      - alert: HeddleReactorSaturated
        expr: rate(heddle_reactor_time_seconds_total{state="busy"}[5m]) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Core {{ $labels.core }} of {{ $labels.instance }} is saturated"
          description: Commands wait for the processor. Give the target more cores with -m.
