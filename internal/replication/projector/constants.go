package projector

import (
	"context"
	"regexp"
)

// PostgreSQL runs a domain's checks as it reads a constant array, row or range with elements of that domain. That
// happens in the parser, with the node's rights.

// container matches a constant that may be one of those, or whose escapes or dollar quotes hide whether it is.
var container = regexp.MustCompile(`'\s*[{(\[]|\$\w*\$|(?i:\be|\bu&)'`)

// namesCheckedType asks whether the text $2 names a column of the table $1, a function or a type from which a constant
// could get a domain that another role can give a check. Names are compared loosely, so that none is missed.
const namesCheckedType = `
	WITH RECURSIVE part(type) AS (
		SELECT type FROM (
			SELECT attname, atttypid FROM pg_attribute WHERE attrelid = $1 AND attnum > 0
			UNION ALL SELECT proname, unnest(proargtypes::oid[] || prorettype) FROM pg_proc WHERE oid >= 16384
			UNION ALL SELECT oprname, unnest(ARRAY[oprleft, oprright, oprresult]) FROM pg_operator WHERE oid >= 16384
			UNION ALL SELECT typname, oid FROM pg_type WHERE oid >= 16384 AND typrelid <> $1) AS named(name, type)
		WHERE strpos(lower($2), lower(replace(name, '"', '""') COLLATE "default")) > 0
		UNION
		SELECT below.type FROM part JOIN pg_type t ON t.oid = part.type, LATERAL (
			VALUES (t.typelem), (t.typbasetype)
			UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
			UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) AS below(type)
		WHERE below.type >= 16384)
	SELECT EXISTS (
		SELECT FROM part JOIN pg_type t ON t.oid = part.type JOIN pg_roles r ON r.oid = t.typowner
		WHERE t.typtype = 'd' AND (NOT r.rolsuper OR EXISTS (
			SELECT FROM pg_constraint k JOIN pg_depend d ON d.classid = 'pg_constraint'::regclass AND d.objid = k.oid
			JOIN pg_proc f ON d.refclassid = 'pg_proc'::regclass AND f.oid = d.refobjid JOIN pg_roles o ON o.oid = f.proowner
			WHERE k.contypid = t.oid AND NOT o.rolsuper)))`

// refuseCheckedConstants fails with a Mistake if parsing a setting's text might run another role's code.
func (p *parser) refuseCheckedConstants(ctx context.Context, s setting, text string) error {
	if !container.MatchString(text) {
		return nil
	}
	var isChecked bool
	err := p.tx.QueryRow(ctx, namesCheckedType, p.standInOID, text).Scan(&isChecked)
	if err != nil || !isChecked {
		return err
	}
	return s.mistake("has a constant that may be an array, row or range of another role's domain, whose checks would run as a superuser",
		s.edit(" to build the value with ARRAY[...], ROW(...) or an IMMUTABLE function")+"; or give that domain and its checks' functions to a superuser")
}
