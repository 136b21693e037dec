-- One-use tickets. They live for seconds, so losing them in a crash costs only a retry, and they need no WAL.
create unlogged table tickets (
    hash bytea primary key,
    -- Who takes it: the operator's relay, or the API's terminal socket.
    audience text not null check (audience in ('relay', 'terminal')),
    session_id uuid not null,
    generation int not null,
    -- The relay's operation, or the terminal's API token, encrypted with the ticket itself.
    payload text not null,
    expires_at timestamptz not null
);
