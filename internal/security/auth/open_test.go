package auth

import (
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestWhomEachModeLetsIn(t *testing.T) {
	secret, hash := NewSecret()
	keyring := new(Keyring)
	keyring.Set(&peerpb.Access{Tokens: []*peerpb.StoredToken{{Token: &pb.Token{Name: "app", Admin: true}, SecretSha256: hash}}}, time.Now())
	for _, test := range []struct {
		usesTLS               bool
		password, name        string
		partWayErr, lockedErr error
	}{
		{false, "", "", nil, errNoCredentials},
		{false, "ignored", "", nil, errNoCredentials},
		{false, secret, "", ErrInTheClear, errNoCredentials},
		{true, "", "", nil, errNoCredentials},
		{true, "mistyped", "", errUnknownToken, errUnknownToken},
		{true, secret, "app", nil, nil},
	} {
		shown := presented{usesTLS: test.usesTLS, certificate: func() certified { return certified{err: errNoCredentials} }}
		if test.password != "" {
			shown.authorization = []string{"Bearer " + test.password}
		}
		var byDefault Mode
		for mode, want := range map[Mode]error{Allow: test.partWayErr, Prefer: test.partWayErr, byDefault: test.lockedErr} {
			guard := NewGuard(Config{Keyring: keyring, Mode: mode, Logger: slog.New(slog.DiscardHandler)})
			if grant, err := guard.authorize(rankAdmin, "it", shown); !errors.Is(err, want) || grant.Name() != test.name {
				t.Errorf("in the mode %s, %+v gives %q and %v", mode, test, grant.Name(), err)
			}
		}
	}
}

func TestOpenCallersAreBoundedAndStayWhileTheyHaveAStream(t *testing.T) {
	guard := NewGuard(Config{Mode: Allow})
	release := guard.open.hold(guard.open.note("streaming:1", overGRPC, false))
	for i := range 2 * maxOpenCallers {
		guard.open.note(fmt.Sprintf("host%d:1", i), overHTTP, true)
	}
	if uses := guard.OpenUses(); len(uses) != maxOpenCallers+1 || uses[len(uses)-2].Host != "other" || uses[len(uses)-2].Calls != maxOpenCallers+1 {
		t.Errorf("the uses are %v", uses)
	}
	for _, use := range guard.open.uses {
		use.last = use.last.Add(-lately)
	}
	guard.open.note("newcomer:1", overRESP, true)
	if present := guard.Security().GetOpenCallers(); len(present) != 2 || present[0].GetHost() != "newcomer" || present[1].GetHost() != "streaming" {
		t.Errorf("a minute later, the callers are %v", present)
	}
	release()
	if uses := guard.OpenUses(); uses[len(uses)-1].Streams != 0 {
		t.Errorf("the stream still counts: %v", uses[len(uses)-1])
	}
}
