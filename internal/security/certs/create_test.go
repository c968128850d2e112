package certs

import (
	"crypto/x509"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newFolder(t *testing.T, hosts ...string) Folder {
	f := Folder(filepath.Join(t.TempDir(), "certs"))
	must(f.Create(Order{Hosts: hosts, Life: year}, time.Now()))
	return f
}

func read(path string) string { return string(must(os.ReadFile(path))) }

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func chainOf(files Files) []*x509.Certificate { return must(readBundle(files.Cert)) }

func TestOnlyTheOwnerCanReadKeys(t *testing.T) {
	f := newFolder(t, "10.0.0.1", "::1")
	if err := os.Chmod(f.Node("::1").Key, 0o644); err != nil {
		t.Fatal(err)
	}
	must(f.Create(Order{Hosts: []string{"::1"}, Life: year}, time.Now()))
	entries := must(os.ReadDir(string(f)))
	if mode := must(os.Stat(string(f))).Mode().Perm(); mode != 0o700 || len(entries) != 8 {
		t.Errorf("the folder has mode %v and holds %v", mode, entries)
	}
	for _, entry := range entries {
		want := map[string]fs.FileMode{".key": 0o600, ".crt": 0o644}[filepath.Ext(entry.Name())]
		if mode := must(entry.Info()).Mode(); mode != want {
			t.Errorf("%s has mode %v, want %v", entry.Name(), mode, want)
		}
	}
}

func TestASecondRunKeepsTheCAAndTouchesOnlyItsHosts(t *testing.T) {
	f, now := newFolder(t, "db1"), time.Now()
	must(f.Create(Order{Hosts: []string{"DB2"}, Aliases: []string{"10.0.0.2"}, Life: year}, now))
	ca, untouched := read(f.Admin().CA), read(f.Node("db1").Cert)
	for _, test := range []struct {
		after time.Duration
		want  []Action
	}{
		{time.Hour, []Action{kept, kept, renewed, created}},
		{year * 3 / 4, []Action{kept, renewed, renewed, renewed}},
	} {
		made := must(f.Create(Order{Hosts: []string{"db2", "db3", "db2"}, Life: year}, now.Add(test.after)))
		var actions []Action
		for _, m := range made {
			actions = append(actions, m.Action)
		}
		if !slices.Equal(actions, test.want) || !slices.Equal(made[2].Names, []string{"db2", "10.0.0.2"}) {
			t.Errorf("after %s it made %+v, want %v and the alias kept", test.after, made, test.want)
		}
	}
	if read(f.Admin().CA) != ca || read(f.Node("db1").Cert) != untouched {
		t.Error("the CA or another host's certificate has changed")
	}
}

func TestACertificateNeverOutlivesItsCA(t *testing.T) {
	made := must(newFolder(t, "db1").Create(Order{Hosts: []string{"db1"}, Life: 50 * year}, time.Now()))
	if !made[2].Expiry.Equal(made[0].Expiry) {
		t.Errorf("the node's expires at %s, and the CA at %s", made[2].Expiry, made[0].Expiry)
	}
}

func TestACAThatCannotSignIsNotReplaced(t *testing.T) {
	other := newFolder(t, "db1").files(authorityStem)
	for name, damage := range map[string]func(Files) error{
		"no key":         func(ca Files) error { return os.Remove(ca.Key) },
		"no certificate": func(ca Files) error { return os.Remove(ca.Cert) },
		"another's key":  func(ca Files) error { return os.WriteFile(ca.Key, []byte(read(other.Key)), 0o600) },
	} {
		f := newFolder(t, "db1")
		before := read(f.Node("db1").Cert)
		if err := damage(f.files(authorityStem)); err != nil {
			t.Fatal(err)
		}
		_, err := f.Create(Order{Hosts: []string{"db1"}, Life: year}, time.Now())
		if err == nil || !strings.Contains(err.Error(), "cannot sign") || read(f.Node("db1").Cert) != before {
			t.Errorf("with %s, Create gave %v", name, err)
		}
	}
}

func TestTheCASignsFromAnyPlaceInABundle(t *testing.T) {
	f, other := newFolder(t, "db1"), newFolder(t, "db1")
	write(t, f.Admin().CA, read(other.Admin().CA)+read(f.Admin().CA))
	must(f.Create(Order{Hosts: []string{"db2"}, Life: year}, time.Now()))
	must(Open(f.Node("db2"), "db2"))
}

func TestBadHostsLeaveNothingBehind(t *testing.T) {
	f := Folder(filepath.Join(t.TempDir(), "certs"))
	for _, host := range []string{"", "db1:7400", "0.0.0.0", "::", "../db1", "db 1", "https://db1", "db1..example", "bücher", strings.Repeat("a.", 150) + "a"} {
		if _, err := f.Create(Order{Hosts: []string{"good", host}, Life: year}, time.Now()); err == nil {
			t.Errorf("%q was taken for a host", host)
		}
	}
	if _, err := os.Stat(string(f)); err == nil {
		t.Error("the folder was made")
	}
}
