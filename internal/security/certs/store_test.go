package certs

import (
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func expiredFolder(t *testing.T) Folder {
	f := Folder(t.TempDir())
	must(f.Create(Order{Hosts: []string{"db1"}, Life: time.Hour}, time.Now().Add(-2*time.Hour)))
	return f
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	f, other := newFolder(t, "db1", "db2"), newFolder(t, "db1")
	own, cut := f.Node("db1"), filepath.Join(t.TempDir(), "cut.crt")
	write(t, cut, read(own.CA)+read(other.Admin().CA)[:100])
	for want, files := range map[string]Files{
		"no such file":           {own.CA, own.Cert + "x", own.Key},
		"does not match":         {own.CA, own.Cert, f.Node("db2").Key},
		"valid for db2, not db1": f.Node("db2"),
		"lacks OU=heatsink-node": f.Admin(),
		"unknown authority":      {other.Admin().CA, own.Cert, own.Key},
		"expired":                expiredFolder(t).Node("db1"),
		"only certificates":      {own.Key, own.Cert, own.Key},
		"cut short":              {cut, own.Cert, own.Key},
	} {
		if _, err := Open(files, "db1"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestVerifyTellsRolesApart(t *testing.T) {
	f := newFolder(t, "db1", "db2")
	store := must(Open(f.Node("db1"), "db1"))
	for role, files := range map[Role]Files{Node: f.Node("db2"), Admin: f.Admin()} {
		if holder := must(store.Verify(chainOf(files))); holder.Role != role {
			t.Errorf("%s is taken for that of a %s", files.Cert, holder.Role)
		}
	}
	ca, now := must(f.load(authorityStem)), time.Now()
	for name, refused := range map[string]pair{
		"another CA's": must(newFolder(t, "db1").load(adminStem)),
		"no role":      must(ca.issue("guest", []string{"guest"}, now, year)),
		"expired":      must(ca.issue(Admin, []string{"admin"}, now.Add(-2*time.Minute), time.Minute)),
		"the CA's own": ca,
	} {
		if holder, err := store.Verify([]*x509.Certificate{refused.certificate}); err == nil {
			t.Errorf("%s: taken for %+v", name, holder)
		}
	}
}

func TestAWatcherTakesOnlyFilesThatFitTogether(t *testing.T) {
	old, next := newFolder(t, "db1"), newFolder(t, "db1")
	files, oldAdmin := old.Node("db1"), chainOf(old.Admin())
	var log strings.Builder
	w := watcher{store: must(Open(files, "db1")), logger: slog.New(slog.NewTextHandler(&log, nil))}
	session := must(w.store.Verify(oldAdmin)).Trusted
	step := func(what string, reloads, complaints int, servesNext bool) {
		t.Helper()
		log.Reset()
		for range 4 {
			w.look(time.Now())
		}
		serves := w.store.ServerConfig().Certificates[0].Leaf.Equal(chainOf(next.Node("db1"))[0])
		if strings.Count(log.String(), "reloaded") != reloads || strings.Count(log.String(), "cannot be used") != complaints || serves != servesNext {
			t.Fatalf("after %s, it serves the new certificate: %v; and has logged:\n%s", what, serves, &log)
		}
	}

	step("no change", 0, 0, false)
	write(t, files.CA, read(files.CA)+read(next.Admin().CA))
	step("a second CA", 1, 0, false)
	must(w.store.Verify(chainOf(next.Admin())))
	if err := os.Remove(files.Key); err != nil {
		t.Fatal(err)
	}
	step("the key's removal", 0, 1, false)
	write(t, files.Key, read(next.Node("db1").Key))
	step("a key without its certificate", 0, 1, false)
	write(t, files.Cert, read(next.Node("db1").Cert))
	step("the certificate", 1, 0, true)
	if session.Err() != nil {
		t.Error("trust ended while the CA was in the bundle")
	}
	write(t, files.CA, read(next.Admin().CA))
	step("the first CA's removal", 1, 0, true)
	if _, err := w.store.Verify(oldAdmin); err == nil || session.Err() == nil {
		t.Error("the first CA is still trusted")
	}
}

func TestAWatcherWarnsDailyBeforeExpiry(t *testing.T) {
	var log strings.Builder
	w := watcher{store: must(Open(newFolder(t, "db1").Node("db1"), "db1")), logger: slog.New(slog.NewTextHandler(&log, nil))}
	for _, hoursLeft := range []int{31 * 24, 29 * 24, 29*24 - 1, 28 * 24} {
		w.look(w.store.Expiry().Add(-time.Duration(hoursLeft) * time.Hour))
	}
	if strings.Count(log.String(), "running out") != 2 {
		t.Errorf("want two warnings, in:\n%s", &log)
	}
}
