-- Set as the execute_reply is sent, so that a later connection does not send another. Release 0.1.0 ignores it.
alter table jupyter_requests add column is_replied boolean not null default false;
