-- Erasure is the only permitted change to an ended execution or generation.

alter table executions add erased_at timestamptz;

create function check_execution_erasure() returns trigger language plpgsql as $$
declare expected executions := old;
begin
    expected.code := '';
    expected.options := null;
    expected.output_bytes := 0;
    expected.message := case when old.reason is distinct from 'Raised' then old.message end;
    expected.erased_at := new.erased_at;
    if old.ended_at is null or old.erased_at is not null or new is distinct from expected then
        raise check_violation using message = 'erasing removes the content of an ended execution, and nothing else';
    end if;
    return new;
end $$;
create trigger erased before update of erased_at on executions for each row execute function check_execution_erasure();
create or replace trigger ended before update on executions for each row
    when (old.ended_at is not null and new.erased_at is not distinct from old.erased_at)
    execute function forbid_change('an ended execution cannot change');
create or replace trigger bound
    before update of id, session_id, generation, position, code, source_hash, revision_id on executions for each row
    when (new.erased_at is not distinct from old.erased_at)
    execute function forbid_change('an execution keeps its generation and its code');

create function check_evidence_erasure() returns trigger language plpgsql as $$
declare expected generations := old;
begin
    expected.evidence := null;
    if old.evidence is null or new is distinct from expected then
        raise check_violation using message = 'an ended generation cannot change';
    end if;
    return new;
end $$;
create or replace trigger ended before update on generations for each row when (old.ended_at is not null)
    execute function check_evidence_erasure();

-- Execution resources that still hold erased code or output. The leader deletes each, and then its row.
create table erased_resources (
    workspace text not null,
    name text not null,
    erased_at timestamptz not null default now(),
    primary key (workspace, name)
);
