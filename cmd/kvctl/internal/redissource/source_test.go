package redissource

import (
	"fmt"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

func TestURLs(t *testing.T) {
	for _, c := range []struct {
		url, otherPassword string
		want               Server
	}{
		{"redis://cache", "", Server{Address: "cache:6379"}},
		{"REDISS://ann:s%2Fe@c@[::1]:7000/12", "other", Server{Address: "[::1]:7000", Database: 12, TLS: true, user: "ann", password: "s/e@c"}},
		{"valkey://:secret@cache/", "", Server{Address: "cache:6379", password: "secret"}},
		{"redis://secret@cache", "", Server{Address: "cache:6379", password: "secret"}},
		{"redis://ann@cache", "other", Server{Address: "cache:6379", user: "ann", password: "other"}},
	} {
		if got, err := Parse(c.url, c.otherPassword); got != c.want || err != nil || strings.Contains(got.String(), "@") {
			t.Errorf("%s gave %#v, %v", c.url, got, err)
		}
	}
	for _, faulty := range []string{
		"redis://", "reddis://:secret@cache", "redis:/:secret@cache", "redis://ann:12/secret@cache", "redis://ann:12#secret@cache",
		"redis://ann:12?secret@cache", "redis://:secret%@cache", "redis://ann:secret", "redis://cache/-1", "redis://cache?password=secret",
	} {
		if _, err := Parse(faulty, ""); !IsURL(faulty) || err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v", faulty, err)
		}
	}
	if IsURL("redis:keys.csv") || IsURL(`C:\keys.csv`) {
		t.Error("a file is taken for a URL")
	}
}

// serve returns a server for one connection. It gives in turn the replies that are listed under a command's
// name, and OK to any other.
func serve(t *testing.T, replies map[string][]wire.Reply) Server {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		serving.Wait()
	})
	serving.Go(func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer func() { _ = conn.Close() }()
		requests := wire.NewReader(conn)
		for args, err := requests.Request(); err == nil; args, err = requests.Request() {
			reply := wire.OK
			if listed := replies[string(args[0])]; len(listed) > 0 {
				reply, replies[string(args[0])] = listed[0], listed[1:]
			}
			_, _ = conn.Write(reply.Append(nil, wire.RESP2)) // the next read fails too if this does
		}
	})
	return Server{Address: listener.Addr().String()}
}

func TestAServerThatQuotesThePasswordIsNotRepeated(t *testing.T) {
	server := serve(t, map[string][]wire.Reply{"AUTH": {wire.Error("ERR unknown command 'AUTH', with args beginning with: 'secret'")}})
	server.password = "secret"
	if _, err := Open(t.Context(), server, nil, time.Minute); err == nil || strings.Contains(err.Error(), "secret") {
		t.Errorf("logging in gave %v", err)
	}
}

func TestKeysThatChangeWhileTheyAreRead(t *testing.T) {
	text, never := wire.Status("string"), wire.Integer(noExpiry)
	server := serve(t, map[string][]wire.Reply{
		"INFO": {wire.Bulk("# Cluster\r\ncluster_enabled:1\r\n")},
		"SCAN": {
			wire.Array(wire.Bulk("7"), wire.Array()),
			wire.Array(wire.Bulk("0"), wire.Bulks([]string{"gone", "gone later", "retyped", "grown", "steady"})),
		},
		"TYPE":   {wire.Status("none"), text, text, text, text},
		"STRLEN": {wire.Integer(0), wire.Integer(1), wire.Integer(1), wire.Integer(1), wire.Integer(1)},
		"EXEC": {
			wire.Array(wire.Bulk(""), wire.Integer(noKey)),
			wire.Array(wire.Error("WRONGTYPE Operation against a key holding the wrong kind of value"), never),
			wire.Array(wire.Bulk(make([]byte, operation.MaxValueBytes+1)), never),
			wire.Array(wire.Bulk("v"), never),
		},
	})
	source, err := Open(t.Context(), server, nil, time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	var read []string
	for record, err := range source.Records() {
		read = append(read, fmt.Sprintf("%s=%s %v", record.Key, record.Value, err))
	}
	wantLeft := []*Left{{ChangedType, 1, []string{"retyped"}}, {LargeValue, 1, []string{"grown"}}}
	if !reflect.DeepEqual(read, []string{"steady=v <nil>"}) || !reflect.DeepEqual(source.Left(), wantLeft) || !source.Sharded {
		t.Errorf("read %q from %+v", read, source)
	}
}

func TestABatchIsBounded(t *testing.T) {
	wanted := make([]sized, 6)
	for i := range wanted {
		wanted[i].bytes = operation.MaxValueBytes
	}
	if first, rest := batchLength(wanted), batchLength(wanted[4:]); first != 4 || rest != 2 {
		t.Errorf("six of the largest values go as %d and %d", first, rest)
	}
}
