package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
)

func TestWhatIsExportedIsReadBackExactly(t *testing.T) {
	anyBytes := rapid.OneOf(
		rapid.String(),
		rapid.StringOf(rapid.SampledFrom([]rune("\x00\r\n\"\\ \x7f\u0085\u2028\ufeff\ufffd\U0001F321"))),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }),
	)
	item := rapid.Custom(func(t *rapid.T) client.Item {
		item := client.Item{Key: anyBytes.Filter(func(key string) bool { return key != "" }).Draw(t, "key"), Value: []byte(anyBytes.Draw(t, "value"))}
		if rapid.Bool().Draw(t, "expires") {
			item.ExpireTime = time.Unix(0, rapid.Int64Range(1, math.MaxInt64).Draw(t, "when"))
		}
		return item
	})
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOf(item).Draw(t, "items")
		var file bytes.Buffer
		err := export(&output{stdout: &file, stderr: io.Discard}, "default", func(yield func(client.Item, error) bool) {
			_ = slices.ContainsFunc(items, func(item client.Item) bool { return !yield(item, nil) })
		})
		var records []bulk.Record
		for record, unread := range bulk.Read(&file, bulk.Options{}) {
			records, err = append(records, record), errors.Join(err, unread)
		}
		if err != nil || !slices.EqualFunc(items, records, func(i client.Item, r bulk.Record) bool {
			return i.Key == r.Key && bytes.Equal(i.Value, r.Value) && i.ExpireTime.Equal(r.ExpireTime)
		}) {
			t.Fatalf("read back %+v, %v", records, err)
		}
	})
}

func TestAFileIsCheckedWithoutACluster(t *testing.T) {
	s := noCluster(t)
	s.stdin = "key,value\na,b\n"
	s.prints("import - --check", "standard input can be imported: 1 key (2 B)\n")
	s.stdin += "c\n"
	s.fails("import - --check", exitNo, "line 3: there is no value")
	s.fails("import missing.csv", exitUsage, "missing.csv")
	s.fails("import . --check", exitUsage, "is a directory")
}

func TestASilentPipeDoesNotOutlastAnInterrupt(t *testing.T) {
	silent, unused := io.Pipe()
	defer func() { _ = unused.Close() }()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if err := (&importer{source: silent}).check(ctx); err == nil || !strings.Contains(err.Error(), "interrupted") {
		t.Errorf("the check gives %v", err)
	}
}
