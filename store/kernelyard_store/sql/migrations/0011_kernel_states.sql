-- Repeated cancels, background activity, and sandboxes that serve files without a kernel.

-- Each cancel request sends one interrupt.
alter table executions add cancel_count int not null default 0;

alter table sessions
    -- The idle_since that background activity last set. While they are equal, only that activity delays culling.
    add background_active_at timestamptz,
    add background_cause text,
    -- The idle_since that the user's last action set, from which the profile's maxIdle counts.
    add user_active_at timestamptz;

alter table generations
    -- A relay operation waits for this sandbox, so it is kept if its kernel fails to start.
    add kernel_optional boolean not null default false,
    add kernel_failure_reason text,
    add kernel_failure_message text;
