-- What the operator keeps for itself: leases, deadlines, warm pools, egress rules and providers' ids.

-- Compute is labelled with this id, so a database never sweeps what another one made.
create table installation (
    id uuid primary key default gen_random_uuid(),
    singleton boolean not null default true unique check (singleton)
);
insert into installation default values;

-- One row for each live operator process. Its lease covers every session that names it as worker.
create table replicas (
    id uuid primary key,
    address text not null,
    expires_at timestamptz not null
);

create table leadership (
    singleton boolean primary key default true check (singleton),
    replica_id uuid,
    epoch bigint not null default 0
);
insert into leadership default values;

-- A deadline counts only time in which someone was looking. These say when that last was.
create table presence (
    singleton boolean primary key default true check (singleton),
    api_at timestamptz not null default now(),
    leader_at timestamptz not null default now(),
    both_at timestamptz not null default now()
) with (fillfactor = 10);
insert into presence default values;

-- A pool whose members keep failing is refilled ever more slowly.
create table pool_failures (
    workspace text not null,
    profile text not null,
    sandbox_hash text not null,
    failures int not null,
    retry_at timestamptz not null,
    last_failure text not null,
    primary key (workspace, profile)
);

create function note_pool_failure() returns trigger language plpgsql as $$ begin
    insert into pool_failures as f
    values (new.workspace, new.profile, new.sandbox_hash, 1, now(), concat_ws(': ', new.failure_reason, new.failure_message))
    on conflict (workspace, profile) do update set sandbox_hash = excluded.sandbox_hash, failures = f.failures + 1,
        retry_at = now() + make_interval(secs => 2 ^ least(f.failures, 8)), last_failure = excluded.last_failure;
    return null;
end $$;
create trigger pool_failure after update of failure_reason on sandboxes for each row
    when (new.session_id is null) execute function note_pool_failure();

-- A number that only rises, with a copy outside the database. A database that is behind its copy went back in time.
create table watermarks (
    workspace text primary key,
    mark bigint not null
);

-- A profile's egress rules as they stand now. The row outlives the profile for as long as its sandboxes do.
create table egress_rules (
    workspace text not null,
    profile text not null,
    rules jsonb not null,
    primary key (workspace, profile)
);

-- Daytona chooses its own ids, and its search lags, so they are kept here for as long as the sandbox exists there.
create table daytona_sandboxes (
    sandbox_id uuid primary key,
    remote_id text not null,
    -- The sidecar is started only while this is null: one that has died is never started again.
    process_id text,
    -- The profile's egress rules that Daytona last reported as applied. Null while it reports none so.
    applied_rules jsonb
);
