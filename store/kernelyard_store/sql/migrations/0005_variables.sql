-- A workspace's variables, and where each value came from.

create table variables (
    id uuid primary key default gen_random_uuid(),
    workspace text not null,
    name text not null,
    description text not null,
    sensitivity text not null check (sensitivity in ('normal', 'sensitive')),
    -- The one name in a kernel that may be captured into it. Null allows no capture.
    kernel_name text,
    owner text not null,
    last_version int not null default 0,
    created_at timestamptz not null default now(),
    unique (workspace, name)
);

create table variable_values (
    id uuid primary key,
    variable_id uuid not null references variables on delete cascade,
    version int not null,
    -- JSON that Postgres never parses.
    value text not null check (octet_length(value) <= 65536),
    actor text not null,
    execution_id uuid,
    revision_id uuid,
    source_hash text,
    image_digest text,
    inputs jsonb not null default '[]',
    created_at timestamptz not null default now(),
    retracted_at timestamptz,
    retracted_by text,
    retraction_reason text,
    unique (variable_id, version)
);
create trigger recorded before update of variable_id, version, value, actor, execution_id, revision_id, source_hash,
    image_digest, inputs on variable_values for each row execute function forbid_change('a value cannot change');
create trigger retracted before update on variable_values for each row when (old.retracted_at is not null)
    execute function forbid_change('a retraction is final');

-- How each capture that an execution asked for turned out.
create table captures (
    execution_id uuid not null references executions on delete cascade,
    variable text not null,
    version int,
    error text,
    primary key (execution_id, variable),
    check ((version is null) <> (error is null))
);
