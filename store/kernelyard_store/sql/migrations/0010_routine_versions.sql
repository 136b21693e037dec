-- The installed versions of the routines. Each running server renews used_at for its own version.
create table routine_versions (
    version text primary key,
    used_at timestamptz not null default now()
);
