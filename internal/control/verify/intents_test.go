package verify

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAnIntentThatCannotEndIsNamedWithTheCause(t *testing.T) {
	const stock = "shop\x00\x00stock"
	for _, test := range []struct {
		decider string
		state   deciderState
		want    pb.VerifyResponse_Verdict
		because string
	}{
		{"bank\x00\x00stock", deciderAnswers, verdictFailed, "outside its tenant"},
		{"shop", deciderAnswers, verdictFailed, "outside its tenant"},
		{"", deciderIsSilent, verdictFailed, "outside its tenant"},
		{stock, deciderIsUnowned, verdictFailed, `no partition owns its decider shop/"stock"`},
		{stock, deciderAnswers, verdictFailed, "does not end"},
		{stock, deciderIsSilent, verdictIncomplete, "until the partition"},
	} {
		intent := &peerpb.IntentReport{Address: []byte("shop\x00\x00order"), Age: int64(time.Hour), Attempt: &peerpb.Attempt{Decider: []byte(test.decider)}}
		got := judgeIntent(intent, test.state)
		if got.GetVerdict() != test.want || !strings.Contains(got.GetDetail(), test.because) || !strings.Contains(got.GetDetail(), `shop/"order"`) {
			t.Errorf("decider %q in state %d: %v", test.decider, test.state, got)
		}
	}
}
