-- Detects a rewind: the loss of committed transactions, as after a restore from a backup.
-- A watermark only increases, and has a copy in Kubernetes. A watermark below its copy shows a rewind.

-- Returns the Unix time in microseconds. A counter that jumps to this value cannot repeat a value that it had before a
-- restore.
create or replace function get_epoch_microseconds() returns bigint language sql stable as $$
    select (extract(epoch from now()) * 1000000)::bigint
$$;

create or replace function advance_watermark(p_workspace text, p_known_mark bigint) returns bigint language sql as $$
    insert into watermarks as watermark values (p_workspace, greatest(p_known_mark + 1, get_epoch_microseconds()))
    on conflict (workspace) do update set mark = greatest(watermark.mark + 1, excluded.mark) returning mark
$$;

-- Makes a rewind to before this transaction detectable. It adds only 1, because the jump in advance_watermark would
-- conceal an earlier rewind that has not been detected yet.
create or replace function increment_watermarks(p_workspaces text[]) returns void language sql as $$
    update watermarks set mark = mark + 1 where workspace in (
        select workspace from watermarks where workspace = any (p_workspaces) order by workspace for no key update)
$$;

-- Recovers the workspace if its watermark is below p_known_mark, a value that it had earlier. p_monitored_workspaces
-- are those whose watermarks the leader checks. Each of them revokes its own tokens when it detects the rewind.
create or replace function check_watermark(
    p_workspace text, p_known_mark bigint, p_should_advance boolean, p_monitored_workspaces text[],
    out current_mark bigint, out is_rewound boolean
) language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('kernelyard watermark'), hashtext(p_workspace));
    current_mark := coalesce((select mark from watermarks where workspace = p_workspace), 0);
    is_rewound := current_mark < p_known_mark;
    if is_rewound or p_should_advance then
        current_mark := advance_watermark(p_workspace, p_known_mark);
    end if;
    if is_rewound then
        perform recover_workspace(p_workspace, 'operator');
        perform revoke_restored_tokens(p_workspace, p_monitored_workspaces, 'operator');
    end if;
end $$;
