package ddlsync

import "testing"

func TestMentions(t *testing.T) {
	for _, c := range []struct {
		sql, column string
		want        bool
	}{
		{`CHECK ((a IS DISTINCT FROM b))`, "b", true},
		{`CHECK ((total IS DISTINCT FROM b_2))`, "a", false},
		{`CHECK ((total IS DISTINCT FROM b_2))`, "b", false},
		{`USING btree (NULLIF(a, b)) INCLUDE (id)`, "id", true},
		{`CHECK (("größe ""x""" IS DISTINCT FROM b))`, `größe "x"`, true},
	} {
		if got := mentions(c.sql, []string{"other", c.column}); got != c.want {
			t.Errorf("mentions(%s, %s) = %v, want %v", c.sql, c.column, got, c.want)
		}
	}
}
