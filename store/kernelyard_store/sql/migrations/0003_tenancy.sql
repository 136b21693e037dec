-- Who may do how much, and the record of what they did.

-- No foreign keys: an entry outlives what it is about.
create table audit_entries (
    workspace text not null,
    id bigint generated always as identity,
    at timestamptz not null default clock_timestamp(),
    actor text not null,
    action text not null,
    target text,
    detail jsonb not null,
    primary key (workspace, id)
);
create trigger append_only before update or delete or truncate on audit_entries
    execute function forbid_change('the audit record can only grow');

-- A personal token is one that its subject made over HTTP, with an API token (the parent) or an OIDC token (groups).
create table tokens (
    id uuid primary key default gen_random_uuid(),
    hash bytea not null unique,
    subject text not null check (subject not in ('kubectl', 'kernelyard', 'anonymous', '*')),
    role text not null check (role in ('viewer', 'member', 'admin')),
    workspaces text[] not null,
    description text not null default '',
    personal boolean not null default false,
    parent_id uuid references tokens,
    groups text[],
    created_at timestamptz not null default now(),
    expires_at timestamptz,
    revoked_at timestamptz,
    check (not personal or expires_at is not null)
);
create index tokens_personal on tokens (subject, expires_at) where personal and revoked_at is null;
create index tokens_children on tokens (parent_id) where parent_id is not null;

-- In both tables, '*' stands for every workspace or every subject.
create table suspensions (
    workspace text not null,
    subject text not null,
    message text not null,
    created_at timestamptz not null default now(),
    primary key (workspace, subject),
    check (workspace <> '*' or subject <> '*')
);

-- A copy of the servers' settings, for the triggers to read.
create table limits (
    workspace text primary key,
    live_sessions int not null,
    queued_executions int not null,
    stored_output_bytes bigint not null,
    volumes int not null,
    user_live_sessions int not null,
    user_queued_executions int not null,
    user_stored_output_bytes bigint not null,
    user_volumes int not null
);

-- A session's queue may grow to its places without a look at any other session.
create table queue_places (
    session_id uuid primary key references sessions on delete cascade,
    workspace text not null,
    owner text not null,
    places int not null
);

-- Output is tallied for each session, and added to its owner's total in larger steps, so sessions seldom share a lock.
create table output_tallies (
    session_id uuid primary key,
    workspace text not null,
    owner text not null,
    pending bigint not null
) with (fillfactor = 50);

-- What an owner saves has a row of its own, so a save and a worker's commit never wait for each other here.
create table output_totals (
    workspace text not null,
    owner text not null,
    bytes bigint not null,
    kind text not null check (kind in ('output', 'saved')),
    primary key (workspace, owner, kind)
) with (fillfactor = 50);

-- A bucket of requests is full again at full_at.
create unlogged table request_buckets (
    workspace text not null,
    subject text not null,
    full_at timestamptz not null,
    primary key (workspace, subject)
) with (fillfactor = 50);

-- The routines give these their bodies, so that a change to one locks no table.
do $$
declare name text;
begin
    foreach name in array '{audit_execution, audit_generation, limit_generations, limit_executions,
        tally_output, settle_generation, refund_output}'::text[]
    loop
        execute format('create function %I() returns trigger language plpgsql as %L', name, 'begin end');
    end loop;
end $$;
create trigger audited after insert on executions for each row execute function audit_execution();
create trigger audited after insert or update of ended_at on generations for each row
    execute function audit_generation();
create trigger limited before insert on generations for each row execute function limit_generations();
create trigger limited before insert on executions for each row execute function limit_executions();
create trigger tallied after update of output_bytes on executions for each row
    when (new.output_bytes <> old.output_bytes) execute function tally_output();
create trigger tallied after insert on events for each row
    when (new.execution_id is null and new.kind = 'output') execute function tally_output();
create trigger tallied after insert on artifacts for each row when (new.execution_id is null) execute function tally_output();
create trigger settled after update of ended_at on generations for each row
    execute function settle_generation();
create trigger refunded after delete on executions referencing old table as pruned
    execute function refund_output();
create trigger refunded after delete on artifacts referencing old table as pruned
    execute function refund_output();
create trigger refunded after delete on events referencing old table as pruned
    execute function refund_output();
