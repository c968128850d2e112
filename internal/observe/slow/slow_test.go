package slow

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/security/redact"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const ms = time.Millisecond

func offer(l *Log, now, took time.Duration, key string) {
	if l.Wants(now, took) {
		l.Add(now, &pb.SlowCall{Duration: durationpb.New(took), Key: []byte(key)})
	}
}

func TestALogKeepsADaysWorstInBoundedSpace(t *testing.T) {
	var l Log
	const end = 30 * time.Hour
	for now := time.Duration(0); now < end; now += 2 * time.Second {
		offer(&l, now, Threshold+now%(7*ms), "usual")
		switch now {
		case end - 26*time.Hour:
			offer(&l, now, 9*time.Second, "too old")
		case end - 20*time.Hour:
			offer(&l, now, 5*time.Second, "last night")
		case end - 30*time.Minute:
			for i := range 1000 {
				offer(&l, now, time.Second+time.Duration(i), fmt.Sprint("burst ", i))
			}
		case end - 10*time.Minute:
			offer(&l, now, 100*ms, "after the burst")
		}
	}
	for window, want := range map[time.Duration]string{LongestWindow: "last night", time.Hour: "burst 999", 15 * time.Minute: "after the burst", time.Minute: "usual"} {
		if got := l.Slowest(end, window, 2, false); len(got) != 2 || string(got[0].Key) != want || want != "usual" && string(got[1].Key) == want {
			t.Errorf("the slowest of %s are %v, want %q once", window, got, want)
		}
	}
	if kept := len(l.since(0)); kept > (len(l.minutes)+len(l.hours))*keptPerPeriod {
		t.Errorf("%d calls are kept", kept)
	}
	if l.Wants(end, Threshold-1) || l.Wants(end-1, Threshold) || !l.Wants(end, Threshold) {
		t.Error("only a slow call is wanted, and in a full minute only a slower one")
	}
}

func TestALongKeyIsCutButItsDigestIsOfTheWhole(t *testing.T) {
	var l Log
	key := strings.Repeat("k", 4096)
	offer(&l, 0, time.Second, key)
	if got := l.Slowest(0, time.Minute, 1, true)[0]; string(got.Key) != redact.Digest([]byte(key)) || got.KeyTruncated {
		t.Errorf("redacted, it is %v", got)
	}
	if got := l.Slowest(0, time.Minute, 1, false)[0]; string(got.Key) != key[:maxKeyBytes] || !got.KeyTruncated {
		t.Errorf("it is %v", got)
	}
}

func TestForgettingATenantLeavesItsCallsWithoutKeys(t *testing.T) {
	var l Log
	for i, tenant := range []string{"shop", "shop:1", "shop.eu", "mail:1", "mail"} {
		at := time.Duration(i) * time.Hour
		l.Add(at, &pb.SlowCall{Time: timestamppb.New(time.Unix(0, 0).Add(at)), Duration: durationpb.New(time.Second), Tenant: tenant, Key: []byte("k")})
	}
	l.Forget("shop")
	l.Forget("mail:1")
	for redacted, key := range map[bool]string{false: "k", true: redact.Digest([]byte("k"))} {
		var got []string
		for _, call := range l.Slowest(5*time.Hour, LongestWindow, 10, redacted) {
			got = append(got, call.Tenant+"/"+string(call.Key))
		}
		if want := fmt.Sprintf("shop/ shop:1/ shop.eu/%s mail:1/ mail/%[1]s", key); strings.Join(got, " ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
	if oldest, found := l.OldestKey(); !found || oldest.Unix() != 2*3600 {
		t.Errorf("the oldest key is of %v (%v), want that of shop.eu", oldest, found)
	}
	l.Forget("shop.eu")
	l.Forget("mail")
	if oldest, found := l.OldestKey(); found {
		t.Errorf("a key of %v is left", oldest)
	}
}

func TestStagesAddUpToTheCall(t *testing.T) {
	for want, stages := range map[string][]*pb.SlowStage{
		"forwarding 70ms, replication 20ms, admission 9ms, other 1ms": Stages(100*ms, 9*ms, &pb.Timing{Forwarding: int64(70 * ms), Replication: int64(20 * ms)}, Retries),
		"retries 100ms":                   Stages(100*ms, 0, nil, Retries),
		"admission 90ms, other 10ms":      Stages(100*ms, 90*ms, nil, Retries),
		"admission 90ms, transaction 2ms": Stages(92*ms, 90*ms, nil, Transaction),
		"read-index 30ms":                 Stages(30*ms, 0, &pb.Timing{ReadIndex: int64(50 * ms), Batching: int64(ms)}, Retries),
	} {
		var got []string
		for _, stage := range stages {
			got = append(got, fmt.Sprint(stage.Name, " ", stage.Duration.AsDuration()))
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
}
