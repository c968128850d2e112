package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/testkit/testcluster"
	"github.com/heatsink-kv/heatsink/storage"
)

func (s shell) reading(stdin string) shell {
	s.stdin = stdin
	return s
}

func TestTxnAppliesAllCallsOrNone(t *testing.T) {
	t.Parallel()
	_, s := startCluster(t, 1)
	s.ok("partition split p")
	s.ok("put stock 1")
	checkout := func(order int) shell {
		return s.reading(fmt.Sprintf("# one lamp\nput order/%d 'a lamp' --if-version 0\n\nincr stock --by -1 --min 0\n", order))
	}
	first := checkout(1).ok("txn --request-id one")
	checkout(1).prints("txn - --request-id one", first)
	checkout(1).fails("txn", exitNo, `line 2 (put "order/1"): version mismatch`)
	checkout(2).fails("txn", exitNo, `line 4 (incr "stock"): out of range`)
	var failure object
	if o := checkout(2).run("txn -o json"); json.Unmarshal([]byte(o.stdout), &failure) != nil || failure["line"] != 4.0 || failure["index"] != 1.0 || o.code != exitNo {
		t.Errorf("a failure in JSON: %+v", o)
	}
	s.reading("get order/1\nget order/2\nget stock").prints("txn", "get  order/1  a lamp\nget  order/2  (not found)\nget  stock    0\n")
	s.reading("add n\n\nput k v --ttl 0s").fails("txn", exitUsage, `line 3 (put "k"): invalid argument: ttl`)

	every := s.reading("check n --if-version 0\nkvctl add n --by 010\nincr n --ttl 1h\nexpire n 1h\nget n\nput -- k -5\ndelete k\ndel k")
	results := decode[struct{ Results []object }](every, "txn").Results
	for i, shape := range []string{"version:number", "added:number", "value:number", "found:bool", "value:string expire_time:string", "version:number", "deleted:bool"} {
		hasShape(t, results[i], "key:string "+shape)
	}
	if results[4]["value"] != "11" || results[6]["deleted"] != true || results[7]["deleted"] != false {
		t.Errorf("got %v", results)
	}

	s.ok("put cart lamp --expire-at 2100-01-01T02:00:00+02:00")
	s.ok("put cart rug --keep-ttl")
	s.fails("put cart lost --keep-ttl --ttl 1h", exitUsage, "only one of --ttl, --expire-at and --keep-ttl")
	s.fails("put cart lost --expire-at 2100-01-01", exitUsage, "--expire-at: it needs a date, a time and a zone")
	timed := s.reading("put cart vase --keep-ttl\nget cart\nput offer v --expire-at '2100-01-01 00:00 UTC'\nget offer")
	if results := decode[struct{ Results []object }](timed, "txn").Results; results[1]["expire_time"] != "2100-01-01T00:00:00Z" || results[3]["expire_time"] != "2100-01-01T00:00:00Z" {
		t.Errorf("puts with an expiry gave %v", results)
	}

	const script = "put café \"a b\" \t\n\nget café # again\n"
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(script)
	path := filepath.Join(t.TempDir(), "calls.txt")
	for _, saved := range []string{"\ufeff" + strings.ReplaceAll(script, "\n", "\r\n"), strings.ReplaceAll(script, "\n", "\r"), wide} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		s.mentions("txn "+path, "get  café  a b\n")
	}
}

func TestTxnNamesAMistakenLineBeforeAnyCall(t *testing.T) {
	s := noCluster(t)
	for line, mention := range map[string]string{
		"scan":                        `"scan" is not get`,
		"put k":                       "wrong number",
		"put k v --ttl 1h --keep-ttl": "give only one of",
		"put k two words":             "wrong number",
		"put k it's":                  "a quote is not closed",
		"put k -5":                    "unknown shorthand flag: '5' in -5; put --",
		"put k v --request-id 1":      "--request-id is for the whole",
		"get k --max-staleness 1s":    "--max-staleness is not allowed",
		"incr k --by 1,5":             `invalid argument "1,5"`,
		"expire k soon":               `"soon" is not a duration`,
		"check k":                     "check needs --if-version",
	} {
		s.reading("get k\r\n\r\n"+line).fails("txn", exitUsage, "standard input: line 3: "+mention)
	}
	s.reading("# nothing\n").fails("txn", exitUsage, "no calls")
	s.reading(strings.Repeat("get k\n", 1001)).fails("txn", exitUsage, "line 1001: a transaction has at most 1,000")
	s.fails("txn no-such-file", exitUsage, "no-such-file")
}

func TestAnIntentWithNoWayToEndIsShown(t *testing.T) {
	t.Parallel()
	c, s := startCluster(t, 1, testcluster.Setting("adaptive", "off"))
	s.ok("put order placed")
	s.mentions("explain order", "no intent")
	c.Stop(0)
	c.WithStore(0, "data", func(store *storage.Store) {
		batch, began := store.NewBatch(), time.Now().Add(-time.Hour).UnixNano()
		attempt := &peerpb.Attempt{Id: 7, Decider: []byte(keyspace.UserRange.End + "\x00\x00stock"), Began: began, Stamp: began}
		batch.SetIntent(keyspace.Encode(keyspace.DefaultTenant, 0, []byte("order")), &peerpb.Intent{Attempt: attempt, Writes: true})
		batch.Commit(true)
	})
	c.Restart(0)
	c.WaitHealthy()

	if o := s.run("verify"); o.code != exitNo || !strings.Contains(o.stdout, `the intent on default/"order" (attempt 0000000000000007, 1h`) {
		t.Errorf("verify gave %+v", o)
	}
	s.mentions("explain order", "an intent to write it, which is 1h", `at key "stock"`)
	hasShape(t, decode[object](s, "explain order")["intent"], "age_ms:number writes:bool decider:object")

	writer := c.Client().Tenant("default")
	c.Eventually("hot lists the key that a write has waited for", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		if _, err := writer.Put(ctx, "order", nil); err == nil {
			t.Error("a write went past the intent")
		}
		waits := decode[struct{ Waits []object }](s, "hot").Waits
		return len(waits) == 1 && waits[0]["key"] == "order" && waits[0]["seconds_per_s"].(float64) > 0
	})
	s.mentions("hot", "HELD BY TRANSACTIONS")
	s.mentions("explain order", "have waited for transactions")
}
