package rpc

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestATokenFileKeepsItsLastGoodSecret(t *testing.T) {
	path := filepath.Join(t.TempDir(), "token")
	write := func(text string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("\n")
	if _, err := NewTokenSource(t.Context(), TokenFile(path)); err == nil || !strings.Contains(err.Error(), "is empty") {
		t.Errorf("an empty file gives %v", err)
	}
	write("first\n")
	source, err := NewTokenSource(t.Context(), TokenFile(path))
	if err != nil {
		t.Fatal(err)
	}
	for _, step := range []struct{ text, want string }{{"", "first"}, {"two words", "first"}, {"\ufeffsecond\r\n", "second"}} {
		if write(step.text); source.Refresh(t.Context(), 0) != step.want {
			t.Errorf("after %q the secret is %q", step.text, source.Secret())
		}
	}
}
