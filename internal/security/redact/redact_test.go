package redact

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestTheDigestIsWhatSha256sumGives(t *testing.T) {
	if got := Digest([]byte("abc")); got != "sha256:ba7816bf8f01" {
		t.Errorf("got %s", got)
	}
}

func TestAnyKeyIsReplacedAndNothingElse(t *testing.T) {
	pieces := rapid.SampledFrom([]string{`"`, `\`, `zone "`, `caller `, "/", "\n", "\x00", "\xff", "é", "a", " "})
	rapid.Check(t, func(t *rapid.T) {
		key := []byte(strings.Join(rapid.SliceOfN(pieces, 1, 8).Draw(t, "key"), ""))
		name := strings.Join(rapid.SliceOfN(pieces, 0, 8).Draw(t, "name"), "")
		const form = "Node 1 in zone %q, for caller %q: split at %s and %s, under %s."
		text := fmt.Sprintf(form, name, name, keyspace.Encode("shop", 0, key), keyspace.Encode("shop", 3, key), fmt.Sprintf("%q", key))
		want := fmt.Sprintf(form, name, name, "shop/"+Digest(key), "shop/lane 3/"+Digest(key), Digest(key))
		if got := Quoted(text); got != want || Quoted(got) != got {
			t.Fatalf("%s\nbecomes %s\nwant    %s", text, got, want)
		}
	})
}

func TestAKeyThatWasCutShortIsStillHidden(t *testing.T) {
	if got := Quoted(`at shop/"secr`); got != "at shop/"+Digest([]byte("secr")) {
		t.Errorf("got %s", got)
	}
}

func TestNoFieldOfAnEventKeepsAKey(t *testing.T) {
	key := []byte("secret")
	address := keyspace.Encode("shop", 2, key)
	event := &pb.Event{Subject: "key " + Key(address), Tenant: "shop", Key: key, Start: []byte(address), End: []byte(address)}
	Fields(event)
	if strings.Contains(event.String(), "secret") || strings.Count(event.String(), Digest(key)) != 4 || Key(address) != Quoted(address.String()) {
		t.Errorf("got %v", event)
	}
	whole := &pb.Event{Start: []byte(keyspace.UserRange.Start), End: []byte(keyspace.UserRange.End)}
	Fields(whole)
	if (keyspace.Range{Start: keyspace.Address(whole.Start), End: keyspace.Address(whole.End)}) != keyspace.UserRange {
		t.Errorf("bounds without a key have become %v", whole)
	}
}

func TestLogsFollowTheSetting(t *testing.T) {
	var out strings.Builder
	on, address := false, keyspace.Encode("shop", 0, []byte("secret"))
	logger := Logger(slog.New(slog.NewJSONHandler(&out, nil)), func() bool { return on }).With("node", keyspace.NodeID(7))
	log := func() string {
		out.Reset()
		logger.Info("at "+address.String(), "address", address, "error", errors.New(address.String()), "bytes", []byte("secret"),
			slog.Group("in", "range", keyspace.Range{Start: address, End: keyspace.UserRange.End}))
		return out.String()
	}
	if line := log(); !strings.Contains(line, "secret") {
		t.Errorf("while it is off, got %s", line)
	}
	on = true
	if line := log(); strings.Contains(line, "secret") || strings.Count(line, Digest([]byte("secret"))) != 5 || !strings.Contains(line, `"node":7`) {
		t.Errorf("while it is on, got %s", line)
	}
}
