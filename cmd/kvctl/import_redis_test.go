package main

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/cmd/kvctl/internal/redissource"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
)

func TestTheCertificatesForARedisServerMayBeSavedByAWindowsEditor(t *testing.T) {
	folder := certs.Folder(t.TempDir())
	if _, err := folder.Create(certs.Order{Hosts: []string{"localhost"}, Life: time.Hour}, time.Now()); err != nil {
		t.Fatal(err)
	}
	files := folder.Admin()
	for _, path := range []string{files.CA, files.Cert, files.Key} {
		text, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(text), "\n", "\r\n")), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}

	config, err := sourceTLSFlags{files.CA, files.Cert, files.Key}.load(redissource.Server{TLS: true})
	if err != nil {
		t.Fatal(err)
	}
	if config.RootCAs == nil || len(config.Certificates) != 1 {
		t.Errorf("the configuration has the CAs %v and %d certificates", config.RootCAs, len(config.Certificates))
	}
}
