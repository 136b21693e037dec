-- A worker commits executions.dispatched_at without waiting for the flush, so a crash or a failover can lose it.
-- Postgres empties an unlogged table in exactly those cases. A row here therefore shows that none of the session's
-- dispatch marks was lost.
create unlogged table intact_dispatch_marks (session_id uuid primary key);
