// The tables of `postgresCounters`, and the function that appends to them. This is a stored format: a release that changes
// it adds tables or a function under new names, or migrates these.

import { OWN_SCHEMA } from '../../common/postgres/search-path.ts';
import { ID_LENGTH, IDEMPOTENCY_MS, TTL_MARGIN, WHOLE_LOG } from '../log/log-store.ts';

/** The database's time in Unix milliseconds. */
export const CLOCK = 'floor(extract(epoch from clock_timestamp()) * 1000)::bigint';

/** A batch that takes longer is rolled back, and its process sends it again. */
const MAX_STAMP_AGE_MS = 1000;

/** Every table has a text `key`, and an `expires_at` in Unix milliseconds after which its row may be deleted. */
export const TABLES = ['logs', 'batches', 'nonces', 'notes'] as const;

export const functionName = (prefix: string): string => `${prefix}append_2`;

/**
 * One statement. Of several processes that run it at once, only the first does anything, or locks any table. The
 * function is `LogStore.run`, and its `lane` is the batch's `replyKey`.
 */
export function schemaOf(p: string): string {
  return `
do $setup$ begin
perform pg_advisory_xact_lock(hashtext('${p}counters'));
if exists (select from pg_proc where proname = '${functionName(p)}' and pronamespace = ${OWN_SCHEMA}) then return; end if;

-- Rows are rewritten with every call, so pages keep room for that. The snapshot is apart from the later entries, so that
-- a large one is not rewritten with them.
create table if not exists ${p}logs (
  key text collate "C" primary key, snapshot text not null, entries text not null, expires_at bigint not null
) with (fillfactor = 50);
create table if not exists ${p}batches (
  key text collate "C" primary key, id text collate "C" not null, reply text not null, expires_at bigint not null
) with (fillfactor = 20);
alter table ${p}batches alter column reply set storage external;
create table if not exists ${p}nonces (key text collate "C" primary key, expires_at bigint not null);
create table if not exists ${p}notes (key text collate "C" primary key, topic text not null, note text not null, expires_at bigint not null);
create index if not exists ${p}logs_expiry on ${p}logs (expires_at);
create index if not exists ${p}nonces_expiry on ${p}nonces (expires_at);

-- With no appends, it cancels the batch. Logs are locked in the order of their keys, so two batches never deadlock.
create or replace function ${functionName(p)}(batch_id text, lane text, given_time bigint, appends json)
returns text language plpgsql as $$
declare
  real_time bigint := ${CLOCK};
  stamp bigint := coalesce(given_time, real_time);
  answers text[] := '{}';
  result text := '';
  last_id text collate "C";
  a record;
  entry text;
  kept_until bigint;
  snapshot_id text;
  earlier text;
  unseen text;
  place integer;
begin
  if lane <> '' then
    insert into ${p}batches as b values (lane, '', '', 0)
    on conflict (key) do update set id = b.id where false;
    select b.id into last_id from ${p}batches b where b.key = lane;
    if last_id = batch_id then return (select b.reply from ${p}batches b where b.key = lane); end if;
    if last_id > batch_id then return ''; end if;
  end if;

  for a in
    select * from json_to_recordset(appends)
      as j(n integer, key text, seen text, records text, snapshot text, ttl bigint)
    order by j.key collate "C"
  loop
    if a.records <> '' then
      kept_until := real_time + a.ttl * ${TTL_MARGIN};
      entry := chr(29) || batch_id || stamp || ' ' || a.records;
      insert into ${p}logs as l values (a.key, '', entry, kept_until)
      on conflict (key) do update set
        entries = l.entries || entry,
        expires_at = case when l.expires_at < real_time + a.ttl then kept_until else l.expires_at end
      returning substr(l.snapshot, 1, ${ID_LENGTH}), left(l.entries, -length(entry)) into snapshot_id, earlier;
    else
      entry := '';
      select substr(l.snapshot, 1, ${ID_LENGTH}), l.entries into snapshot_id, earlier from ${p}logs l where l.key = a.key for update;
      earlier := coalesce(earlier, '');
    end if;

    place := strpos(earlier, chr(29) || a.seen);
    if a.seen <> '' and place > 0 then
      unseen := substr(earlier, place + 1);
      place := strpos(unseen, chr(29));
      unseen := case when place = 0 then '' else substr(unseen, place) end;
    elsif a.seen <> '' and a.seen = snapshot_id then
      unseen := earlier;
    else
      unseen := null;
    end if;

    if unseen is not null then
      answers[a.n] := unseen;
      if a.snapshot <> '' then
        update ${p}logs l set snapshot = a.snapshot, entries = unseen || entry where l.key = a.key;
      end if;
    elsif snapshot_id <> '' then
      answers[a.n] := '${WHOLE_LOG}' || chr(29) || (select l.snapshot from ${p}logs l where l.key = a.key) || earlier;
    else
      answers[a.n] := '${WHOLE_LOG}' || earlier;
    end if;
  end loop;

  if cardinality(answers) > 0 then
    -- After a long wait for a lock, the stamp would be so far behind other entries that it looked like a clock set back.
    if given_time is null and ${CLOCK} - stamp > ${MAX_STAMP_AGE_MS} then
      raise exception 'a batch waited too long for a lock';
    end if;
    result := stamp || chr(30) || array_to_string(answers, chr(30));
  end if;
  if lane <> '' then
    update ${p}batches b set id = batch_id, reply = result, expires_at = real_time + ${IDEMPOTENCY_MS} where b.key = lane;
  end if;
  return result;
end $$;
end $setup$`;
}
