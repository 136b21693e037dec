-- What people save counts as stored output: notebooks, variables, and code that is longer than a usual cell.

-- Of its revisions and proposals.
alter table notebooks add content_bytes bigint not null default 0;

-- The routines give these their bodies.
create function weigh_notebook() returns trigger language plpgsql as 'begin end';
create function count_saved() returns trigger language plpgsql as 'begin end';

create trigger weighed after insert on revisions referencing new table as changed execute function weigh_notebook();
create trigger weighed after insert on proposals referencing new table as changed execute function weigh_notebook();
create trigger lightened after delete on proposals referencing old table as changed execute function weigh_notebook();

-- These wait for the commit, so that a total is the last thing that a verb locks, and is held only for a moment.
create constraint trigger counted after insert or delete or update of title, metadata, content_bytes on notebooks
    initially deferred for each row execute function count_saved();
create constraint trigger counted after insert or delete or update of description on variables
    initially deferred for each row execute function count_saved();
create constraint trigger counted after insert or update on variable_values
    initially deferred for each row execute function count_saved();
create constraint trigger counted after insert on executions initially deferred for each row
    when (octet_length(new.code) > 4096 or new.options ? 'bind') execute function count_saved();
create constraint trigger uncounted after delete on executions initially deferred for each row
    when (octet_length(old.code) > 4096 or old.options ? 'bind') execute function count_saved();
