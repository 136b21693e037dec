-- Calls from a cell to its client's tools, and files that a session has published.

create table tool_calls (
    execution_id uuid not null references executions on delete cascade,
    id uuid not null,
    -- Only the claimant runs the handler, so a call that is read twice runs once.
    claimant text,
    -- JSON that Postgres never parses.
    answer text,
    closed boolean not null default false,
    primary key (execution_id, id)
);
create index tool_calls_answered on tool_calls (execution_id) where answer is not null and not closed;

create table publications (
    artifact_id uuid primary key references artifacts on delete cascade,
    path text not null,
    generation int not null,
    image text,
    published_by text not null,
    after_execution uuid,
    after_source_hash text
);
create trigger immutable before update on publications for each row
    execute function forbid_change('a publication cannot change');
