-- The Jupyter gateway. What Jupyter calls a kernel is one tenancy of a session, whose files outlast it.
create table jupyter_kernels (
    session_id uuid primary key references sessions on delete cascade,
    -- Null once it is shut down. The session's next kernel has a new one.
    id uuid unique,
    -- Jupyter's KERNEL_USERNAME, which tells apart the users of one token.
    username text not null,
    -- Jupyter's KERNEL_WORKING_DIR, if that is on a volume which the kernel shares.
    directory text,
    -- Its user asked for this generation, and needs no word that it has no variables.
    fresh_generation int not null,
    used_at timestamptz not null default now()
);

-- A client keeps its name when it reconnects, and its latest connection replaces the one before.
create table jupyter_clients (
    client text not null,
    session_id uuid not null references jupyter_kernels on delete cascade,
    connection uuid not null,
    seen_at timestamptz not null default now(),
    primary key (session_id, client)
);

-- The execute requests whose replies a client still waits for.
create table jupyter_requests (
    execution_id uuid primary key,
    session_id uuid not null references jupyter_kernels on delete cascade,
    client text not null,
    -- The request's header, as JSON that Postgres never parses.
    header text not null,
    created_at timestamptz not null default now()
);
create index jupyter_requests_client on jupyter_requests (session_id, client);
