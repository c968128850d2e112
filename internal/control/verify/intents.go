package verify

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/txn"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// Leaders end an intent that is some seconds old, so one of overdueAge should not be there.
	overdueAge = time.Minute
	// An outage ages intents too. So an overdue one gets recoveryTime more, once its decider is known to answer.
	recoveryTime = 15 * time.Second
)

// deciderState is what came of asking an overdue intent's decider.
type deciderState int

const (
	deciderAnswers deciderState = iota
	deciderIsSilent
	deciderIsUnowned // all nodes are up, and none knows of a partition at its address
)

// verifyIntents looks for an intent that has no way to end, in the partition that owns an address. It
// returns nil if there is none.
func (v *Verifier) verifyIntents(ctx context.Context, at keyspace.Address) *pb.VerifyResponse {
	intents, answered := v.intents(ctx, at, everything)
	if !answered {
		return verdict(verdictIncomplete, "its leader did not list its intents")
	}
	if len(intents) == 0 || !astray(intents[0]) && time.Duration(intents[0].GetAge()) < overdueAge {
		return nil
	}
	worst, decider := intents[0], deciderIsSilent
	if !astray(worst) {
		decider = v.askDecider(ctx, worst.GetAttempt())
	}
	if decider == deciderAnswers {
		switch ended, answered := v.awaitEnd(ctx, worst); {
		case ended: // recovery works, so it ends the younger ones too
			return nil
		case !answered:
			return verdict(verdictIncomplete, "its leader did not list its intents")
		}
	}
	return judgeIntent(worst, decider)
}

func astray(intent *peerpb.IntentReport) bool {
	return !operation.MayDecideFor(keyspace.Address(intent.GetAttempt().GetDecider()), keyspace.Address(intent.GetAddress()))
}

// judgeIntent words what is wrong with an intent that is astray or overdue, and has not ended.
func judgeIntent(intent *peerpb.IntentReport, state deciderState) *pb.VerifyResponse {
	decider := keyspace.Address(intent.GetAttempt().GetDecider())
	named := fmt.Sprintf("the intent on %s (attempt %016x, %s old)",
		keyspace.Address(intent.GetAddress()), intent.GetAttempt().GetId(), time.Duration(intent.GetAge()).Round(time.Second))
	switch {
	case astray(intent):
		return verdict(verdictFailed, "%s names a decider outside its tenant, at %q", named, string(decider))
	case state == deciderIsUnowned:
		return verdict(verdictFailed, "%s cannot end, because no partition owns its decider %s", named, decider)
	case state == deciderIsSilent:
		return verdict(verdictIncomplete, "%s cannot end until the partition of its decider %s answers", named, decider)
	}
	return verdict(verdictFailed, "%s does not end, although its decider %s answers", named, decider)
}

// intents asks the leader at an address for those within a range, with the most suspect first.
func (v *Verifier) intents(ctx context.Context, at keyspace.Address, within keyspace.Range) (intents []*peerpb.IntentReport, answered bool) {
	for range attempts {
		if route := v.Router.Directory().Find(keyspace.Position{Address: at}); route != nil && route.Leader != 0 {
			asking, cancel := context.WithTimeout(ctx, askTimeout)
			intents, answered = v.Host.IntentsOn(asking, route.Leader, route.ID, within)
			cancel()
		}
		if answered || !syncx.Sleep(ctx, attemptInterval) {
			break
		}
	}
	return intents, answered
}

func (v *Verifier) askDecider(ctx context.Context, attempt *peerpb.Attempt) deciderState {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if txn.DeciderAnswers(ctx, v.Router, attempt) {
		return deciderAnswers
	}
	someDown := slices.ContainsFunc(v.Agent.State().GetMembers(), func(m *peerpb.Member) bool { return !v.Transport.Alive(keyspace.NodeID(m.GetId())) })
	if !someDown && v.Router.Directory().Find(keyspace.Position{Address: keyspace.Address(attempt.GetDecider())}) == nil {
		return deciderIsUnowned
	}
	return deciderIsSilent
}

// awaitEnd gives an intent recoveryTime to end.
func (v *Verifier) awaitEnd(ctx context.Context, intent *peerpb.IntentReport) (ended, answered bool) {
	at := keyspace.Address(intent.GetAddress())
	for began := time.Now(); ; {
		now, answered := v.intents(ctx, at, keyspace.Range{Start: at, End: at.Next()})
		ended = answered && (len(now) == 0 || now[0].GetAttempt().GetId() != intent.GetAttempt().GetId())
		if ended || time.Since(began) > recoveryTime || !syncx.Sleep(ctx, attemptInterval) {
			return ended, answered
		}
	}
}
