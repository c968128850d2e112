package controller

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

func TestTheLifeOfATokensSecrets(t *testing.T) {
	start, stored := time.Unix(1e9, 0), storedToken("app", "a")
	access := &peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}
	// want takes each secret that works, with the hour at which it ends.
	want := func(what, secrets string) {
		t.Helper()
		show := func(hash []byte, end *timestamppb.Timestamp) string {
			if end == nil {
				return string(hash)
			}
			return fmt.Sprint(string(hash), end.AsTime().Sub(start).Hours())
		}
		var got []string
		for _, old := range stored.GetOldSecrets() {
			got = append(got, show(old.GetSha256(), old.GetExpireTime()))
		}
		if !stored.GetToken().GetExpired() {
			got = append(got, show(stored.GetSecretSha256(), stored.GetToken().GetExpireTime()))
		}
		if fmt.Sprint(got) != secrets {
			t.Fatalf("%s, the secrets are %v; want %s", what, got, secrets)
		}
	}
	hour := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }
	turn := func(hash string, at, overlap int, lifetime *durationpb.Duration) error {
		return rotate(stored, []byte(hash), hour(at), time.Duration(overlap)*time.Hour, lifetime)
	}

	_ = turn("b", 0, 5, durationpb.New(10*time.Hour))
	want("after a rotation", "[a5 b10]")
	if err := turn("b", 1, 9, nil); !errors.Is(err, errUnchanged) {
		t.Errorf("a repeat gives %v", err)
	}
	_ = turn("c", 1, 24, nil)
	want("after a second one, which prolongs nothing and keeps the lifetime", "[a5 b10 c11]")
	_ = turn("d", 2, 4, nil)
	_ = turn("e", 2, 4, nil)
	want("after shorter overlaps", "[a5 b6 c6 d6 e12]")
	if err := turn("f", 2, 4, nil); status.Code(err) != codes.FailedPrecondition {
		t.Errorf("one old secret too many gives %v", err)
	}
	shiftTokens(access, time.Hour)
	want("after a refusal and a reset of the clock", "[a6 b7 c7 d7 e13]")
	if events := append(endSecrets(access, hour(6)), endSecrets(access, hour(6))...); len(events) != 1 {
		t.Errorf("the end of an overlap gives %d events", len(events))
	}
	want("after the first overlap", "[b7 c7 d7 e13]")
	_ = turn("f", 6, 0, nil)
	want("after a rotation without an overlap", "[f16]")
	if events := append(endSecrets(access, hour(16)), endSecrets(access, hour(17))...); len(events) != 1 {
		t.Errorf("an expiry gives %d events", len(events))
	}
	want("after the expiry", "[]")
	_ = turn("g", 18, 5, durationpb.New(0))
	want("after a rotation of the expired token", "[g]")
	_ = turn("h", 19, 24, durationpb.New(time.Hour))
	want("after a rotation whose overlap is longer than the token is valid", "[g20 h20]")
}

func TestAUseIsStoredOnceItIsFarAheadAndNeverGoesBack(t *testing.T) {
	stored := storedToken("app", "a")
	access := &peerpb.Access{Tokens: []*peerpb.StoredToken{stored}}
	for _, step := range []struct {
		use, want int64
		lagged    bool
	}{{1000, 1000, true}, {1030, 1030, false}, {900, 1030, false}, {1091, 1091, true}} {
		if lagged := takeUses(access, secretUses{"a": {Seconds: step.use}}); lagged != step.lagged || stored.GetToken().GetLastUseTime().GetSeconds() != step.want {
			t.Errorf("%+v gives %v and %v", step, lagged, stored.GetToken())
		}
	}
	if err := rotate(stored, []byte("b"), time.Unix(1100, 0), time.Hour, nil); err != nil {
		t.Fatal(err)
	}
	takeUses(access, secretUses{"a": {Seconds: 1200}})
	if token := describeToken(stored); token.GetLastUseTime() != nil || token.GetOldSecretUseTime().GetSeconds() != 1200 {
		t.Errorf("a use of the old secret gives %v", token)
	}
}
