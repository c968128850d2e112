package node

import (
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

func TestOnlyLoopbackNeedsNoTLS(t *testing.T) {
	files := certs.Files{CA: "ca.crt", Cert: "node.crt", Key: "node.key"}
	check := func(c Config, want string) {
		t.Helper()
		c.DataDir, c.MemoryBytes = "data", MinMemoryBytes
		if err := c.Check(); (err == nil) != (want == "") || err != nil && !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%+v gives %v, want %q", c, err, want)
		}
	}
	const local = "127.0.0.1:7400"
	for _, address := range []string{local, "127.8.9.10:1", "[::1]:7400", "localhost:7400"} {
		check(Config{Listen: address, HTTP: address}, "")
	}
	for _, address := range []string{":7400", "0.0.0.0:7400", "[::]:7400", "10.0.0.1:7400", "db1:7400", "127.0.0.1.example.com:7400"} {
		check(Config{Listen: address}, "--listen "+address+" is beyond loopback")
		check(Config{Listen: local, HTTP: address}, "--http "+address+" is beyond loopback")
		check(Config{Listen: local, RESP: address}, "--resp "+address+" is beyond loopback")
		check(Config{Listen: address, HTTP: address, Insecure: true}, "")
		check(Config{Listen: address, HTTP: address, TLS: files}, "")
		for _, mode := range []auth.Mode{auth.Allow, auth.Prefer} {
			check(Config{Listen: address, TLS: files, TLSMode: mode}, "--listen "+address+" is beyond loopback, where --tls-mode")
			check(Config{Listen: address, TLS: files, TLSMode: mode, Insecure: true}, "")
		}
	}
	check(Config{Listen: local, TLS: certs.Files{CA: "ca.crt"}}, "--tls-ca, --tls-cert and --tls-key go together")
	check(Config{Listen: local, TLSMode: auth.Allow}, "--tls-mode allow needs --tls-ca")
	check(Config{Listen: local, TLS: files, Insecure: true}, "--insecure cannot be combined")
}
