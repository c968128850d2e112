package check

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

func TestAnEditMayMissItsKeyOnlyOnceThatHasExpired(t *testing.T) {
	put := history.Call{Request: history.Request{Workload: history.Expiry, Kind: history.Put, Key: "k", TTL: 3 * time.Second}, Reply: history.Reply{Outcome: history.Done}}
	for at, findings := range map[time.Duration]int{time.Second: 1, 4 * time.Second: 0} {
		edit := history.Call{
			Request: history.Request{Workload: history.Expiry, Kind: history.Put, Key: "k", KeepTTL: true, IfVersion: new(history.Version(7))},
			Reply:   history.Reply{Outcome: history.Refused, Reason: history.VersionMismatch}, Start: at, End: at,
		}
		calls := []history.Call{put, edit}
		if got := len(checkExpiry(calls).Findings) + len(checkReplies(calls).Findings); got != findings {
			t.Errorf("an edit that missed its key after %s gives %d findings, want %d", at, got, findings)
		}
	}
}
