-- Brings what earlier versions stored up to date.

-- Version 1 noted no membership. Its descriptions tell of a restore instead: they keep
-- the tables' old OIDs, while rel is found again by name.
UPDATE satchel_private.database SET membership = r.oid, publication_xmin = p.xmin
FROM pg_publication p JOIN pg_publication_rel r ON r.prpubid = p.oid
WHERE version = 1 AND p.pubname = 'satchel' AND r.prrelid = 'satchel_private.published'::regclass
  AND NOT EXISTS (SELECT FROM satchel_private.published WHERE (entry #>> '{table,oid}')::oid <> rel::oid);

UPDATE satchel_private.stream SET fresh_in = tableoid WHERE EXISTS (SELECT FROM satchel_private.database WHERE version = 1)
    AND NOT EXISTS (SELECT FROM satchel_private.replica WHERE (held ->> 'numbered')::oid <> rel::oid);

UPDATE satchel_private.stream SET written_lsn = lsn WHERE written_lsn IS NULL;

-- A restore creates the event triggers last. One that has brought the positions back and stopped
-- short of them may have left any table without its rows, so all of them are copied again.
UPDATE satchel_private.replica SET live = false
WHERE live AND NOT satchel_private.is_installed() AND EXISTS (SELECT FROM satchel_private.stream WHERE fresh_in IS DISTINCT FROM tableoid);

-- Version 1 kept the baselines in the entries. A dump without data leaves their view unreadable.
SELECT satchel_private.store_baselines(jsonb_agg(jsonb_build_object('rel', rel::oid, 'version', entry -> 'version', 'digest', entry -> 'baseline')))
FROM satchel_private.published WHERE entry ? 'baseline' HAVING count(*) > 0;
UPDATE satchel_private.published SET entry = entry - 'baseline' WHERE entry ? 'baseline';
SELECT satchel_private.store_baselines('[]') FROM pg_class WHERE oid = 'satchel_sealed.baseline'::regclass AND NOT relispopulated;

DROP FUNCTION IF EXISTS satchel_private.publish(regclass, bigint), satchel_private.in_publication(oid), satchel_private.require_visible(oid[]);

-- These files may describe a table otherwise than the last ones did, so the next audit looks at each.
UPDATE satchel_private.audited SET checksum = -1;
