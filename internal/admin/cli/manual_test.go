package cli

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"satchel/internal/testbed/testdb"
)

func TestManualAndCompletionsNameEveryCommandAndFlag(t *testing.T) {
	var names []string
	for _, command := range commands(Build{}) {
		names = append(names, command.Name)
		for _, flag := range command.Flags {
			names = append(names, flag.Names()[0])
		}
	}
	// A man page escapes its hyphens.
	exits(t, ExitOK, "man", append(strings.Fields(strings.ReplaceAll(strings.Join(names, " "), "-", `\-`)), "1.2.3")...)
	for _, shell := range shells {
		exits(t, ExitOK, "completion "+shell, names...)
	}
	exits(t, ExitUsage, "completion man", "bash, zsh, fish")
}

func TestBashCompletes(t *testing.T) {
	script := exits(t, ExitOK, "completion bash") + `COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; _satchel; echo "${COMPREPLY[@]}"`
	for typed, want := range map[string][]string{
		"re":           {"reload", "resync", "remove"},
		"check --f":    {"--fix"},
		"wait --":      {"--help", "--config", "--timeout"},
		"check -c sat": nil, // so bash offers files
		"completion z": {"zsh"},
	} {
		out, err := exec.CommandContext(t.Context(), "bash", append([]string{"-c", script, "satchel"}, strings.Fields(typed)...)...).Output()
		testdb.Must(t, err)
		if got := strings.Fields(string(out)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}

func TestHelpStaysTextInTheManPage(t *testing.T) {
	got := roff(".one\n.two\n  `a\\b` --c")
	if want := "\\&.one\n\\&.two\n.nf\n  \\(gaa\\eb\\(ga \\-\\-c\n.fi"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
