package xmltext

import "testing"

func TestInput(t *testing.T) {
	xml := &Layout{}
	array := &Layout{Element: xml}
	note := &Layout{Fields: []*Layout{nil, xml, array}}
	for _, c := range []struct {
		layout        *Layout
		printed, want string
	}{
		{nil, "\n<a/>", "\n<a/>"},
		{xml, "", ""},
		{xml, "<a>\n</a>", "<a>\n</a>"},
		{xml, "\n", "\n\n"},
		{array, "[0:2]={NULL,\"\n\\\"\\\\\",\"\"}", "[0:2]={NULL,\"\n\n\\\"\\\\\",\"\"}"},
		{note, "(\"\n,\",\"\n\"\"\",)", "(\"\n,\",\"\n\n\\\"\",)"},
		{note, "(,,\"{\"\"\na\"\",b}\")", "(,,\"{\\\"\n\na\\\",b}\")"},
	} {
		printed := []byte(c.printed)
		if got := string(c.layout.Input(printed)); got != c.want || string(printed) != c.printed {
			t.Errorf("Input(%q) = %q and leaves %q, want %q", c.printed, got, printed, c.want)
		}
	}
}
