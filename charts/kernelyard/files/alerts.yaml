# The chart replaces $namespace with the release's namespace, and prefixes each runbook_url with monitoring.docsUrl.
groups:
  - name: kernelyard
    rules:
      - alert: KernelyardNoLeader
        expr: absent(kernelyard_leader{namespace="$namespace"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No operator replica is the leader, so no kernel can start or stop.
          runbook_url: docs/playbooks.md#kernelyardnoleader
      - alert: KernelyardDatabaseUnavailable
        expr: min by (namespace) (kernelyard_database_up{namespace="$namespace"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An operator cannot write to Postgres. Kernels keep running, and their output is buffered.
          runbook_url: docs/playbooks.md#kernelyarddatabaseunavailable
      - alert: KernelyardApiErrors
        expr: |
          sum by (namespace) (rate(kernelyard_api_requests_total{namespace="$namespace", operation!~"health|readiness", status=~"5.."}[5m]))
          / sum by (namespace) (rate(kernelyard_api_requests_total{namespace="$namespace", operation!~"health|readiness"}[5m]))
          > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests get a 5xx status."
          runbook_url: docs/playbooks.md#kernelyardapierrors
      - alert: KernelyardSessionsStuckStarting
        expr: max by (namespace, workspace) (kernelyard_oldest_starting_seconds{namespace="$namespace"}) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A session in {{ $labels.workspace }} has been starting for {{ $value | humanizeDuration }}.
          runbook_url: docs/playbooks.md#kernelyardsessionsstuckstarting
      - alert: KernelyardSessionsUnreachable
        expr: max by (namespace, workspace) (kernelyard_sessions{namespace="$namespace", phase="Unreachable"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The sandboxes of {{ $value }} sessions in {{ $labels.workspace }} are unreachable.
          runbook_url: docs/playbooks.md#kernelyardsessionsunreachable
      - alert: KernelyardGenerationsFailing
        # The excluded reasons are caused by users' code or by planned drains.
        expr: |
          max by (namespace, workspace, reason) (
            kernelyard_recent_generation_failures{namespace="$namespace", reason!~"OutOfMemory|KernelExited|InterruptIgnored|Drained"}
          ) >= 3
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} generations in {{ $labels.workspace }} failed with reason {{ $labels.reason }} in the last 15 minutes."
          runbook_url: docs/playbooks.md#kernelyardgenerationsfailing
      - alert: KernelyardSandboxesNotDeleted
        expr: |
          max by (namespace, workspace) (kernelyard_oldest_released_sandbox_seconds{namespace="$namespace"}) > 600
          or max by (namespace, workspace) (kernelyard_oldest_released_volume_seconds{namespace="$namespace"}) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The deletion of a sandbox or volume in {{ $labels.workspace }} has been pending for {{ $value | humanizeDuration }}.
          runbook_url: docs/playbooks.md#kernelyardsandboxesnotdeleted
      - alert: KernelyardReconcileErrors
        expr: sum by (namespace, controller) (rate(kernelyard_reconcile_errors_total{namespace="$namespace"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} controller has repeated reconcile errors.
          runbook_url: docs/playbooks.md#kernelyardreconcileerrors
      - alert: KernelyardQueueBacklog
        expr: max by (namespace, workspace) (kernelyard_executions{namespace="$namespace", phase="Queued"}) > 500
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} executions are queued in {{ $labels.workspace }}."
          runbook_url: docs/playbooks.md#kernelyardqueuebacklog
      - alert: KernelyardInternalErrors
        # increase() misses a series that first appears with a value above 0. The second term covers that case.
        expr: |
          sum by (namespace, component) (
            increase(kernelyard_internal_errors_total{namespace="$namespace"}[15m]) > 0
            or (
              kernelyard_internal_errors_total{namespace="$namespace"} > 0
              unless kernelyard_internal_errors_total{namespace="$namespace"} offset 15m
            )
          )
        labels: {severity: warning}
        annotations:
          summary: Kernelyard had an internal error in {{ $labels.component }}. The log has the traceback.
          runbook_url: docs/playbooks.md#kernelyardinternalerrors
