-- Sessions, their compute and their record.

-- A domain is checked when its column is assigned. A table's checks are parsed and run again by every update.
create domain session_name as text check (value ~ '^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$');
create domain session_origin as text check (value in ('api', 'kubectl'));
create domain session_phase as text
    check (value in ('Starting', 'Idle', 'Busy', 'Unreachable', 'Stopping', 'Stopped', 'Failed'));
create domain execution_phase as text check (value in ('Queued', 'Running', 'Completed', 'Failed', 'Cancelled', 'Lost'));
-- Bytes, because text cannot hold NUL.
create domain source_code as bytea check (octet_length(value) <= 1048576);

-- Copies of RuntimeProfile resources. The columns after spec repeat the parts that SQL decides on.
create table profiles (
    workspace text not null,
    name text not null,
    spec jsonb not null,
    sandbox_hash text not null,
    provider text not null,
    ephemeral boolean not null,
    warm_pool int not null,
    idle_timeout interval not null,
    max_idle_timeout interval not null,
    max_lifetime interval,
    start_timeout interval not null,
    refusal_reason text,
    refusal_message text,
    primary key (workspace, name)
);

create table sessions (
    id uuid primary key default gen_random_uuid(),
    workspace text not null,
    name session_name not null,
    profile text not null,
    origin session_origin not null,
    owner text not null,
    shared_with text[] not null default '{}',
    scratch boolean not null default false,
    phase session_phase not null default 'Stopped',
    reason text,
    message text,
    paused boolean not null default false,
    generation int not null default 0,
    volume_id uuid,
    idle_timeout interval,
    idle_since timestamptz,
    protected_until timestamptz,
    cull_at timestamptz,
    -- The cull_at that the session has been warned about.
    cull_warned timestamptz,
    -- When retention deletes it, as it has been warned.
    delete_at timestamptz,
    lease interval,
    lease_until timestamptz,
    -- The fence: epoch rises with each worker, and every worker write names it.
    worker_id uuid,
    epoch bigint not null default 0,
    -- Set with each hint to the worker, which finds it on its next heartbeat if the hint is lost.
    needs_worker boolean not null default false,
    last_event bigint not null default 0,
    -- Events up to this one may be gone.
    pruned_through bigint not null default 0,
    created_at timestamptz not null default now(),
    deleted_at timestamptz
) with (fillfactor = 70);
create unique index sessions_name on sessions (workspace, name) where deleted_at is null;
create index sessions_shared on sessions (workspace) where shared_with <> '{}';
create index sessions_worker on sessions (worker_id) where worker_id is not null;
create index sessions_leased on sessions (id) where lease is not null and deleted_at is null;

-- Files may be deleted only once released_at is set. A warm sandbox's volume has no session yet.
create table volumes (
    id uuid primary key default gen_random_uuid(),
    workspace text not null,
    provider text not null,
    session_id uuid unique references sessions,
    created_at timestamptz not null default now(),
    released_at timestamptz,
    gone_at timestamptz check (gone_at is null or released_at is not null)
);
create index volumes_released on volumes (id) where released_at is not null and gone_at is null;

-- The row comes before its compute. One without a session is a member of its profile's warm pool.
create table sandboxes (
    id uuid primary key default gen_random_uuid(),
    workspace text not null,
    profile text not null,
    spec jsonb not null,
    sandbox_hash text not null,
    session_id uuid references sessions,
    volume_id uuid references volumes,
    address text,
    waiting_reason text,
    waiting_message text,
    failure_reason text,
    failure_message text,
    created_at timestamptz not null default now(),
    -- Compute is made only while this is null: a sandbox that vanishes is never made again.
    started_at timestamptz,
    warm_at timestamptz,
    -- When a sandbox on a cordoned node ends as Drained.
    drain_at timestamptz,
    released_at timestamptz,
    gone_at timestamptz check (gone_at is null or released_at is not null)
);
create index sandboxes_present on sandboxes (session_id) where gone_at is null;
create index sandboxes_pool on sandboxes (workspace, profile) where session_id is null and released_at is null;

create table generations (
    session_id uuid not null references sessions,
    number int not null,
    sandbox_id uuid not null unique references sandboxes,
    boot_id text,
    unreachable boolean not null default false,
    -- The number of the last sidecar record that was committed.
    last_record bigint not null default 0,
    background_bytes bigint not null default 0,
    -- How many of the kernel's messages the sidecar's filter has refused, by cause.
    refused_messages jsonb not null default '{}',
    default_idle_timeout interval not null,
    max_idle_timeout interval,
    opened_at timestamptz not null default now(),
    start_by timestamptz not null,
    expires_at timestamptz,
    ready_at timestamptz,
    ended_at timestamptz,
    failed boolean not null default false,
    reason text,
    message text,
    evidence text,
    primary key (session_id, number),
    check ((ended_at is null) = (reason is null))
) with (fillfactor = 70);
create unique index generations_one_live on generations (session_id) where ended_at is null;
-- Lets the leader find the generations that have just ended, however many there have been.
create index generations_ended on generations (ended_at) where ended_at is not null;

create table executions (
    id uuid primary key,
    session_id uuid not null,
    generation int not null,
    -- The id of the event that queued it, which orders a session's executions.
    position bigint not null,
    workspace text not null,
    -- Its session's, so that one user's history can be listed without a walk through everyone's.
    owner text not null,
    actor text not null,
    resource_name text,
    code source_code not null,
    source_hash text not null,
    -- No foreign key: an execution has its own copy of the code, and outlasts its notebook.
    revision_id uuid,
    timeout_seconds double precision,
    -- Executions that share a chain stop at the first that does not complete.
    chain uuid,
    options jsonb,
    state_lost jsonb,
    phase execution_phase not null default 'Queued',
    reason text,
    message text,
    cancel_requested boolean not null default false,
    execution_count int,
    truncated boolean not null default false,
    output_bytes bigint not null default 0,
    -- Its outputs lie between these two events.
    first_event bigint,
    last_event bigint,
    created_at timestamptz not null default clock_timestamp(),
    dispatched_at timestamptz,
    started_at timestamptz,
    ended_at timestamptz,
    foreign key (session_id, generation) references generations,
    unique (session_id, position),
    check ((ended_at is null) = (phase in ('Queued', 'Running'))),
    check (started_at is null or dispatched_at is not null)
);
create unique index executions_one_running on executions (session_id, generation) where phase = 'Running';
create index executions_open on executions (session_id, position) where ended_at is null;
create unique index executions_resource on executions (workspace, resource_name) where resource_name is not null;
create index executions_recent on executions (workspace, created_at, id);
create index executions_owned on executions (workspace, owner, created_at, id);
create index executions_revision on executions (revision_id) where revision_id is not null;

-- data is JSON that Postgres never parses, so an escaped NUL is safe in it.
create table events (
    session_id uuid not null,
    id bigint not null,
    kind text not null,
    generation int not null,
    execution_id uuid,
    data text not null,
    at timestamptz not null default now(),
    primary key (session_id, id)
);
create index events_background on events (session_id, id) where kind = 'output' and execution_id is null;

create table artifacts (
    id uuid primary key,
    session_id uuid not null references sessions,
    execution_id uuid,
    media_type text not null,
    size bigint not null,
    sha256 text not null,
    received bigint not null default 0 check (received <= size),
    created_at timestamptz not null default now(),
    sealed_at timestamptz
);
create index artifacts_session on artifacts (session_id);

create table artifact_chunks (
    artifact_id uuid not null references artifacts on delete cascade,
    start bigint not null,
    data bytea not null,
    primary key (artifact_id, start)
);
alter table artifact_chunks alter data set storage external;

do $$ begin
    alter table events alter data set compression lz4;
exception when feature_not_supported then null;
end $$;

create table idempotency_keys (
    workspace text not null,
    actor text not null,
    key text not null,
    fingerprint bytea not null,
    result uuid not null,
    created_at timestamptz not null default now(),
    primary key (workspace, actor, key)
);
create index idempotency_keys_age on idempotency_keys (created_at);

create function forbid_change() returns trigger language plpgsql as $$ begin
    raise check_violation using message = tg_argv[0];
end $$;

create trigger ended before update on generations for each row when (old.ended_at is not null)
    execute function forbid_change('an ended generation cannot change');
create trigger bound before update of session_id, number, sandbox_id on generations for each row
    execute function forbid_change('a generation keeps its sandbox');
create trigger one_boot before update of boot_id on generations for each row
    when (old.boot_id is not null and old.boot_id is distinct from new.boot_id)
    execute function forbid_change('a generation keeps its kernel');
create trigger ended before update on executions for each row when (old.ended_at is not null)
    execute function forbid_change('an ended execution cannot change');
create trigger bound before update of id, session_id, generation, position, code, source_hash, revision_id on executions
    for each row execute function forbid_change('an execution keeps its generation and its code');
create trigger once before update of dispatched_at on executions for each row when (old.dispatched_at is not null)
    execute function forbid_change('an execution is dispatched once');
create trigger committed before update on events for each row
    execute function forbid_change('a committed event cannot change');
create trigger sealed before update on artifacts for each row when (old.sealed_at is not null)
    execute function forbid_change('a sealed artifact cannot change');
create trigger claimed before update of session_id on sandboxes for each row when (old.session_id is not null)
    execute function forbid_change('a sandbox serves one session');
create trigger rising before update of epoch on sessions for each row when (new.epoch < old.epoch)
    execute function forbid_change('an epoch cannot fall');

create function check_volume_release() returns trigger language plpgsql as $$ begin
    if exists (select from sessions where id = new.session_id and deleted_at is null) then
        raise check_violation using message = 'files are released only with their deleted session';
    end if;
    return new;
end $$;
create trigger released before update of released_at on volumes for each row execute function check_volume_release();

create function reprieve_session() returns trigger language plpgsql as $$ begin
    update sessions set delete_at = null where id = new.session_id and delete_at is not null;
    return null;
end $$;
create trigger reprieve after insert on generations for each row when (new.number > 1)
    execute function reprieve_session();
