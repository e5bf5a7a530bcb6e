package digest

import "testing"

func TestValuesArePutInUnicodeOrder(t *testing.T) {
	jsonb := &layout{Printer: "jsonb_out"}
	for _, c := range []struct {
		layout        *layout
		printed, want string
	}{
		{jsonb, `{"é": 1, "ab": [2, 1, {"ü": null, "zz": "}, \"é\": "}]}`, `{"ab": [2, 1, {"zz": "}, \"é\": ", "ü": null}], "é": 1}`},
		{jsonb, `{"\né": {}, "abc": [], "\u0001a": -1.50}`, `{"\u0001a": -1.50, "\né": {}, "abc": []}`},
		{jsonb, `["é", "a"]`, `["é", "a"]`},
		{jsonb, `"é: a"`, `"é: a"`},
		{&layout{Printer: "hstore_out"}, `"é"=>"a, \"b", "ab"=>NULL`, `"ab"=>NULL, "é"=>"a, \"b"`},
		{&layout{Printer: "tsvectorout"}, `'a'' b':1A,2 '€' 'é\\':3`, `'a'' b':1A,2 'é\\':3 '€'`},
		{&layout{Element: jsonb}, `[0:1]={"{\"é\": 1, \"ab\": 2}",NULL}`, `[0:1]={"{\"ab\": 2, \"é\": 1}",NULL}`},
		{&layout{Bound: jsonb}, `["{""é"": 1, ""ab"": 2}",)`, `["{""ab"": 2, ""é"": 1}",)`},
		{
			&layout{Fields: []*layout{nil, nil, jsonb}},
			`("{""é"": 1, ""ab"": 2}","","{""é"": 1, ""ab"": 2}")`, `("{""é"": 1, ""ab"": 2}","","{""ab"": 2, ""é"": 1}")`,
		},
	} {
		if got := string(c.layout.inUnicodeOrder([]byte(c.printed))); got != c.want {
			t.Errorf("%s becomes %s, want %s", c.printed, got, c.want)
		}
		for end := range c.printed { // a text that is cut short must not hang or crash the node
			c.layout.inUnicodeOrder([]byte(c.printed[:end]))
		}
	}
}
