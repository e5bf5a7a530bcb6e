-- A Table for each of $1, without its grants. Those in $2 are moving.
SELECT jsonb_build_object(
    'schema', n.nspname, 'name', c.relname, 'moving', c.oid = ANY ($2::oid[]),
    'partitioned', c.relkind = 'p', 'partition', c.relispartition, 'owner', pg_get_userbyid(c.relowner),
    'row_security', c.relrowsecurity, 'force_row_security', c.relforcerowsecurity,
    'parents', (
        SELECT jsonb_agg(jsonb_build_object('schema', pn.nspname, 'name', p.relname) ORDER BY i.inhseqno)
        FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent JOIN pg_namespace pn ON pn.oid = p.relnamespace
        WHERE i.inhrelid = c.oid),
    'columns', (
        SELECT jsonb_agg(jsonb_build_object(
            'name', a.attname, 'type', format_type(a.atttypid, a.atttypmod),
            'collation', satchel_private.collation_name(a.attcollation),
            'not_null', a.attnotnull AND a.attnum <> ALL (unproven.columns),
            'identity', a.attidentity::text, 'generated', a.attgenerated::text,
            'default', pg_get_expr(d.adbin, CASE a.attgenerated WHEN '' THEN 0 ELSE c.oid END),
            'needs', CASE WHEN d.oid IS NOT NULL THEN
                jsonb_build_object('address', jsonb_build_object('catalog', 'pg_attrdef', 'oid', d.oid::bigint)) END
        ) ORDER BY a.attnum)
        FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = c.oid AND d.adnum = a.attnum
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped),
    'objects', (
        SELECT jsonb_agg(jsonb_build_object(
            'kind', o.kind, 'name', o.name, 'definition', o.definition, 'constraint', o.is_constraint,
            'unproven', o.unproven, 'inherited', o.inherited, 'mode', o.mode,
            'needs', jsonb_build_object('address', jsonb_build_object('catalog', o.catalog, 'oid', o.oid::bigint))
        ) ORDER BY o.name, o.kind)
        FROM (
            -- From 18 on, a check or a foreign key may be NOT ENFORCED.
            SELECT 'check', k.conname, satchel_private.describe_check(k) ->> 'definition', true,
                   NOT k.convalidated OR satchel_private.is_mutable(k.conbin::text), k.coninhcount > 0,
                   CASE WHEN to_jsonb(k) ->> 'conenforced' = 'false' THEN 'D' END, 'pg_constraint', k.oid
            FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'c'
            UNION ALL
            -- Only a check can stand for a NOT NULL that is NOT VALID on every version.
            SELECT 'check', k.conname, format('CHECK ((%I IS NOT NULL))', a.attname), true, true, k.coninhcount > 0, NULL, 'pg_constraint', k.oid
            FROM pg_constraint k JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.conkey[1]
            WHERE k.conrelid = c.oid AND k.contype = 'n' AND NOT k.convalidated
            UNION ALL
            SELECT CASE WHEN i."unique" AND i.definition NOT LIKE 'EXCLUDE %' THEN 'unique' ELSE 'exclusion' END,
                   i.name, i.definition, i."constraint", false, i.inherited, NULL, 'pg_class', i.oid
            FROM jsonb_to_recordset(satchel_private.describe_indexes(c.oid))
                 AS i(oid oid, name name, definition text, "unique" boolean, "constraint" boolean, inherited boolean)
            WHERE i."unique" OR i."constraint"
            UNION ALL
            -- A key to a partitioned table has a further row for each partition of that.
            SELECT 'foreign key', k.conname, regexp_replace(pg_get_constraintdef(k.oid), ' NOT VALID$', ''), true,
                   NOT k.convalidated, k.conparentid <> 0,
                   CASE WHEN to_jsonb(k) ->> 'conenforced' = 'false'
                          OR EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = k.oid AND tgenabled IN ('D', 'R')) THEN 'D' END,
                   'pg_constraint', k.oid
            FROM pg_constraint k
            WHERE k.conrelid = c.oid AND k.contype = 'f'
              AND c.oid IS DISTINCT FROM (SELECT conrelid FROM pg_constraint WHERE oid = k.conparentid)
            UNION ALL
            SELECT 'trigger', t.tgname,
                   substr(pg_get_triggerdef(t.oid), 1 + length(format('CREATE %sTRIGGER %I ', CASE WHEN t.tgconstraint <> 0 THEN 'CONSTRAINT ' END, t.tgname))),
                   t.tgconstraint <> 0, false, t.tgparentid <> 0, t.tgenabled::text, 'pg_trigger', t.oid
            FROM pg_trigger t
            WHERE t.tgrelid = c.oid AND NOT t.tgisinternal
              AND (SELECT pronamespace FROM pg_proc WHERE oid = t.tgfoid) <> 'satchel_private'::regnamespace
            UNION ALL
            SELECT 'rule', r.rulename, rtrim(substr(pg_get_ruledef(r.oid), 1 + length(format('CREATE RULE %I ', r.rulename))), ';'),
                   false, false, false, r.ev_enabled::text, 'pg_rewrite', r.oid
            FROM pg_rewrite r WHERE r.ev_class = c.oid
            UNION ALL
            SELECT 'policy', p.polname, concat(
                       'AS ', CASE WHEN p.polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                       ' FOR ', CASE p.polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                       ' TO ', (SELECT string_agg(CASE id WHEN 0 THEN 'PUBLIC' ELSE id::regrole::text END, ', ' ORDER BY pg_get_userbyid(id))
                                FROM unnest(p.polroles) AS id),
                       ' USING (' || pg_get_expr(p.polqual, c.oid) || ')',
                       ' WITH CHECK (' || pg_get_expr(p.polwithcheck, c.oid) || ')'),
                   false, false, false, NULL, 'pg_policy', p.oid
            FROM pg_policy p WHERE p.polrelid = c.oid
        ) AS o(kind, name, definition, is_constraint, unproven, inherited, mode, catalog, oid)))
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace, LATERAL (
    SELECT ARRAY(SELECT conkey[1] FROM pg_constraint WHERE conrelid = c.oid AND contype = 'n' AND NOT convalidated) OFFSET 0
) AS unproven(columns)
WHERE c.oid = ANY ($1::oid[])
ORDER BY n.nspname, c.relname
