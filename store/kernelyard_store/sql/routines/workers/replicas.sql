-- The leases of operator replicas, and leader election. All times come from the database's clock.

-- Uses rendezvous hashing, so that every replica computes the same even distribution of sessions.
create or replace function select_replica(p_session_id uuid) returns uuid language sql stable as $$
    select id from replicas where expires_at > now() order by md5(id::text || p_session_id::text) limit 1
$$;

-- Renews the replica's lease, and takes over the leadership and its share of the sessions from expired replicas.
-- Returns the ids of its sessions that have changes for their workers.
create or replace function record_replica_heartbeat(p_replica_id uuid, p_address text, p_lease_seconds double precision)
returns json language plpgsql as $$
declare
    lease_period interval := make_interval(secs => p_lease_seconds);
    -- If all leases have expired, the database was unreachable. Every replica then gets one lease period to renew.
    is_after_outage boolean := exists (select from replicas where id = p_replica_id)
        and not exists (select from replicas where expires_at > now());
begin
    if is_after_outage then
        update replicas set expires_at = now() + lease_period
        where id in (select id from replicas for update skip locked);
    end if;
    insert into replicas (id, address, expires_at) values (p_replica_id, p_address, now() + lease_period)
    on conflict (id) do update set expires_at = excluded.expires_at;
    delete from replicas where id in (select id from replicas where expires_at < now() for update skip locked);

    -- The epoch is time-based, so a leader is also fenced when its database is restored or replaced.
    update leadership set replica_id = p_replica_id, epoch = greatest(epoch + 1, get_epoch_microseconds())
    where singleton in (
        select singleton
        from leadership leader
        where not exists (
            select from replicas replica where replica.id = leader.replica_id and replica.expires_at > now())
        for update skip locked);

    update sessions set worker_id = p_replica_id, epoch = epoch + 1, needs_worker = true
    where id in (
        select id from sessions
        where worker_id is not null and worker_id <> all (array(select id from replicas where expires_at > now()))
            and select_replica(id) = p_replica_id
        for no key update skip locked);

    return (
        select json_build_object(
            'leader_epoch', (select epoch from leadership where replica_id = p_replica_id),
            'session_count', count(*),
            'pending_session_ids', coalesce(json_agg(id) filter (where needs_worker), '[]'))
        from sessions where worker_id = p_replica_id);
end $$;

create or replace function deregister_replica(p_replica_id uuid) returns void language sql as $$
    delete from replicas where id = p_replica_id;
    select queue_notification('ky_replica', p_replica_id::text);
$$;

-- Fences a leader's write. The share lock blocks the election of a successor until the write has committed.
create or replace function lock_leadership(p_replica_id uuid, p_epoch bigint) returns boolean language plpgsql as $$
begin
    perform from leadership where replica_id = p_replica_id and epoch = p_epoch for share;
    if not found then
        perform raise_error('stale_lease', 'Fenced',
            format('Replica %s is not the leader with epoch %s.', p_replica_id, p_epoch));
    end if;
    return true;
end $$;
