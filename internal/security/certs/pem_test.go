package certs

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

func inUTF16(text string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))
}

func TestFilesAreReadHoweverTheyWereSaved(t *testing.T) {
	other := read(newFolder(t, "db1").Admin().CA)
	for name, saved := range map[string]func(string) string{
		"byte-order mark": func(text string) string { return "\ufeff" + text },
		"UTF-16":          inUTF16,
		"CR CR LF":        strings.NewReplacer("\n", "\r\r\n").Replace,
		"CR":              strings.NewReplacer("\n", "\r").Replace,
		"indented":        func(text string) string { return "  " + strings.ReplaceAll(text, "\n", " \n  ") },
		"no last newline": strings.TrimSpace,
	} {
		f := newFolder(t, "db1")
		files := f.Node("db1")
		for _, path := range []string{files.Cert, files.Key, f.files(authorityStem).Key} {
			write(t, path, saved(read(path)))
		}
		write(t, files.CA, saved(other)+saved(read(files.CA))) // as when a CA is being replaced
		if _, err := Open(files, "db1"); err != nil {
			t.Errorf("%s: a node gets %v", name, err)
		}
		if bundle, err := readBundle(files.CA); len(bundle) != 2 {
			t.Errorf("%s: the bundle has %d certificates, %v", name, len(bundle), err)
		}
		if _, err := f.Create(Order{Hosts: []string{"db2"}, Life: time.Hour}, time.Now()); err != nil {
			t.Errorf("%s: the CA cannot sign: %v", name, err)
		}
	}
}

func TestAFileInAnotherFormIsNamed(t *testing.T) {
	own, wrong := newFolder(t, "db1").Node("db1"), filepath.Join(t.TempDir(), "wrong")
	for _, test := range []struct {
		text, want string
		files      Files
	}{
		{string(chainOf(own)[0].Raw), "DER", Files{own.CA, wrong, own.Key}},
		{strings.ReplaceAll(read(own.Key), "PRIVATE", "ENCRYPTED PRIVATE"), "passphrase", Files{own.CA, own.Cert, wrong}},
		{read(own.CA) + inUTF16(read(own.CA)), "part of it is UTF-16", Files{wrong, own.Cert, own.Key}},
		{read(own.CA) + read(own.CA)[40:], "damaged", Files{wrong, own.Cert, own.Key}},
	} {
		write(t, wrong, test.text)
		if _, err := Open(test.files, "db1"); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("got %v, want an error with %q", err, test.want)
		}
	}
}
