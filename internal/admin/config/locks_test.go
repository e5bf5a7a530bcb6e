package config

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"satchel/internal/model/homes"
)

const lockEntry = "\n[[locks]]\nmatch = [\"course:sp:*\"]\nhome = \"finance\"\n"

func TestLocksAreRead(t *testing.T) {
	c, err := Load(write(t, sample+lockEntry+strings.NewReplacer("sp:*", "*", "finance", "far").Replace(lockEntry)))
	if err != nil {
		t.Fatal(err)
	}
	if got, want := homes.NewMap(c.Locks), (homes.Map{{Pattern: "course:*", Home: "far"}, {Pattern: "course:sp:*", Home: "finance"}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestLockMistakes(t *testing.T) {
	edit := func(pairs ...string) string { return sample + strings.NewReplacer(pairs...).Replace(lockEntry) }
	var many []string
	for i := range maxLockPatterns + 1 {
		many = append(many, fmt.Sprintf(`"k%d"`, i))
	}
	for _, c := range []struct{ text, want string }{
		{edit("[[locks]]", "[locks]"), "double brackets"},
		{edit("[[locks]]", "[[lock]]"), `did you mean "locks"`},
		{sample + `home = "finance"`, "put a [[locks]] line above"},
		{"name = \"n\"\n[databases]" + strings.Replace(lockEntry, "[[locks]]", "", 1), "match is inside [databases]; put a [[locks]] line above"},
		{edit("home", "primary"), `home = "..."`},
		{edit() + `exclude = ["a"]`, "narrower pattern"},
		{edit(`home = "finance"`, ""), "home is missing"},
		{edit("finance", "Finance"), `did you mean "finance"`},
		{edit(`["course:sp:*"]`, "[]"), "match is missing or empty"},
		{edit(`["course:sp:*"]`, `"course:sp:*"`), "must be a list"},
		{edit("course:sp:*", ""), "1 to 1024 bytes"},
		{edit("sp:*", "sp:* "), "a space at one end"},
		{edit("sp:*", "\u00a0sp:*"), "cannot be seen"},
		{edit(`"course:sp:*"`, strings.Join(many, ",")), "1000 patterns"},
		{edit("finance", "far") + lockEntry, "has two homes"},
		{edit("finance", "far", "course:sp:*", "*:42") + lockEntry, "some keys match both"},
		{hostSample + strings.Replace(lockEntry, "finance", "library", 1), "a guest's database"},
		{"name = \"n\"" + lockEntry, "[[locks]] needs voters"},
	} {
		_, err := Load(write(t, c.text))
		requireError(t, err, c.want)
	}
}

func TestDoubtfulLocksGetAWarning(t *testing.T) {
	for _, c := range []struct{ old, with, want string }{
		{"sp:*", "sp:%", "a star stands for any text"},
		{"sp:*", "sp:.*", "regular expression"},
		{"sp:*", "sp:*, seat:*", "its own quotes"},
		{"finance", "north", "this node's name"},
		{"finance", "finanse", `did you mean "finance"`},
	} {
		file, err := Load(write(t, sample+strings.Replace(lockEntry, c.old, c.with, 1)))
		if err != nil || !strings.Contains(strings.Join(file.Warnings, "\n"), c.want) {
			t.Errorf("%s: got %+v and %v, want a warning with %q", c.with, file, err, c.want)
		}
	}
}
