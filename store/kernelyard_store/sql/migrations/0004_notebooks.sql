-- Notebooks. Their JSON is text that Postgres never parses, and their source is bytes, so both can hold NUL.

-- Whoever sees its session sees the notebook. Until it has one, that is its owner and admins.
create table notebooks (
    id uuid primary key,
    workspace text not null,
    owner text not null,
    title text not null,
    profile text not null,
    metadata text not null,
    session_id uuid unique references sessions,
    -- A block that is not listed here is deleted, and keeps its history.
    block_ids text[] not null,
    structure_version int not null default 1,
    created_at timestamptz not null default clock_timestamp(),
    updated_at timestamptz not null default now()
);
create index notebooks_recent on notebooks (workspace, created_at, id);

create type block_content as (type text, source bytea, metadata text, attachments text);

create table revisions (
    id uuid primary key,
    notebook_id uuid not null references notebooks on delete cascade,
    block_id text not null,
    number int not null,
    type text not null check (type in ('code', 'markdown', 'raw')),
    source bytea not null,
    source_hash text not null generated always as (encode(sha256(source), 'hex')) stored,
    metadata text not null,
    attachments text,
    -- The outputs and execution count that came with it in a file.
    imported text,
    origin text not null check (origin in ('import', 'edit', 'patch', 'revert')),
    author text not null,
    created_at timestamptz not null default now(),
    unique (notebook_id, block_id, number)
);
create trigger saved before update on revisions for each row execute function forbid_change('a revision cannot change');

do $$ begin
    alter table revisions alter source set compression lz4, alter attachments set compression lz4,
        alter imported set compression lz4;
exception when feature_not_supported then null;
end $$;

-- A block shows the outputs of one execution, or those imported with one revision, or none.
create table blocks (
    notebook_id uuid not null references notebooks on delete cascade,
    id text not null,
    revision_id uuid not null,
    execution_id uuid,
    imported_with uuid,
    -- Outputs up to this event were cleared while the execution ran.
    cleared_through bigint not null default 0,
    primary key (notebook_id, id),
    check (execution_id is null or imported_with is null)
);

-- Content that is no revision: a patch that someone proposed, or the draft of a write that came too late.
create table proposals (
    id uuid primary key,
    notebook_id uuid not null references notebooks on delete cascade,
    kind text not null check (kind in ('draft', 'patch')),
    block_id text,
    base_revision_id uuid,
    type text not null,
    source bytea not null,
    metadata text not null,
    attachments text,
    note text,
    author text not null,
    created_at timestamptz not null default clock_timestamp(),
    state text not null default 'open' check (state in ('open', 'accepted', 'rejected')),
    decided_by text,
    revision_id uuid,
    check ((state = 'accepted') = (revision_id is not null))
);
create index proposals_recent on proposals (notebook_id, kind, created_at, id);

create table runs (
    id uuid primary key,
    notebook_id uuid not null references notebooks on delete cascade,
    session_id uuid not null,
    -- The last event before its executions were queued.
    after_event bigint not null,
    executions uuid[] not null
);
create index runs_notebook on runs (notebook_id);
