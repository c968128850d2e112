package resp

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/observe/metrics"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
	"github.com/heatsink-kv/heatsink/internal/testkit/resptest"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const loopback = "127.0.0.1"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCA(t *testing.T) certs.Folder {
	t.Helper()
	folder := certs.Folder(t.TempDir())
	_, err := folder.Create(certs.Order{Hosts: []string{loopback}, Life: time.Hour}, time.Now())
	must(t, err)
	return folder
}

// dialTLS trusts a CA, and shows the certificates of some admins.
func dialTLS(t *testing.T, address net.Addr, ca certs.Folder, admins ...certs.Folder) *resptest.Conn {
	t.Helper()
	bundle, err := os.ReadFile(ca.Admin().CA)
	must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(bundle)
	for _, admin := range admins {
		pair, err := tls.LoadX509KeyPair(admin.Admin().Cert, admin.Admin().Key)
		must(t, err)
		config.Certificates = append(config.Certificates, pair)
	}
	secured, err := tls.Dial("tcp", address.String(), config)
	must(t, err)
	return resptest.Over(t, secured)
}

func TestABadCertificateIsRefusedInEveryMode(t *testing.T) {
	own, other := newCA(t), newCA(t)
	store, err := certs.Open(own.Node(loopback), loopback)
	must(t, err)
	secret, hash := auth.NewSecret()
	keyring := new(auth.Keyring)
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{{Token: &pb.Token{Name: "app", Admin: true}, SecretSha256: hash}}}, time.Now())

	for _, mode := range []auth.Mode{auth.Allow, auth.Prefer, auth.Require} {
		t.Run(mode.String(), func(t *testing.T) {
			listener, err := net.Listen("tcp", loopback+":0")
			must(t, err)
			guard := auth.NewGuard(auth.Config{Certs: store, Keyring: keyring, Mode: mode, Logger: slog.New(slog.DiscardHandler)})
			s := NewServer(listener, Config{Guard: guard, MemoryBytes: 1 << 20, Counts: new(metrics.RESP)})
			var serving sync.WaitGroup
			serving.Go(s.Serve)
			defer serving.Wait()
			defer s.Close()

			const refused = "-NOAUTH the client's certificate is refused: ..."
			dialTLS(t, listener.Addr(), own, other).Want("SELECT 1", refused, "AUTH "+secret, "+OK", "SELECT 1", "+OK", "RESET", "+RESET", "SELECT 1", refused)
			dialTLS(t, listener.Addr(), own, own).Want("SELECT 1", "+OK")
			if uses := guard.OpenUses(); len(uses) > 0 {
				t.Errorf("clients with certificates are listed as %+v", uses)
			}

			if mode == auth.Require {
				dialTLS(t, listener.Addr(), own).Want("SELECT 1", "-NOAUTH Authentication required.")
				return
			}
			dialTLS(t, listener.Addr(), own).Want("SELECT 1", "+OK")
			if uses := guard.OpenUses(); len(uses) != 1 || uses[0].Lacks != "token" {
				t.Errorf("a client that has shown nothing is listed as %+v", uses)
			}
		})
	}
}
