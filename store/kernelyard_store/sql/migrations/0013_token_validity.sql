-- These are separate tables rather than columns of tokens, because
-- release 0.1.0 caches the row type of tokens on each connection.

-- The tokens that recovery revoked as a precaution. An administrator can reinstate only these.
create table recovery_revocations (
    token_id uuid primary key references tokens on delete cascade
);

-- Each OIDC user's last sign-in. The other columns are claims of the newest OIDC token that the user has presented.
create table sign_ins (
    subject text primary key,
    signed_in_at timestamptz not null default now(),
    groups text[],
    -- The iat and exp claims, in seconds since the epoch.
    issued_at double precision,
    expires_at double precision
);

-- Earlier sign-ins were not recorded, so the upgrade counts as one and no working token stops at once.
-- An OIDC token that was issued before the user's newest personal token may have outdated groups.
insert into sign_ins (subject, issued_at)
select subject, floor(extract(epoch from max(created_at))) from tokens where groups is not null group by subject;
