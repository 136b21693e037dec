-- Routines that apply only to the sandboxes of the pod provider.

-- Fails a pod that started with unrestricted egress once its profile restricts egress. Such a pod skipped the
-- enforcement probe, so it is unverified whether the new rules apply to it.
create or replace function fail_unverified_sandbox(sandbox_row sandboxes) returns void language sql as $$
    select fail_sandbox(
        sandbox_row.id, 'EgressTightened',
        'The kernel was stopped, because its profile no longer allows unrestricted egress. '
        'The next kernel starts with the new rules.')
    from egress_rules egress
    where (egress.workspace, egress.profile) = (sandbox_row.workspace, sandbox_row.profile)
        and egress.rules->'unrestricted' = 'false' and sandbox_row.spec->>'provider' = 'pod'
        and sandbox_row.spec->'egress'->'unrestricted' = 'true'
$$;
