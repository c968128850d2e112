package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxUnsaltedKeys bounds the state, which every node gets whole. When the list is full, the oldest key
	// is dropped.
	maxUnsaltedKeys = 64
	// saltReportTimeout is how long a command waits for reports to show what it did.
	saltReportTimeout = 2 * time.Second
)

var saltStates = map[peerpb.SaltRecord_Phase]placement.SaltState{
	peerpb.SaltRecord_PHASE_OPENING: placement.Salting,
	peerpb.SaltRecord_PHASE_SALTED:  placement.Salted,
	peerpb.SaltRecord_PHASE_SEALING: placement.Unsalting,
	peerpb.SaltRecord_PHASE_FOLDED:  placement.Unsalting,
	peerpb.SaltRecord_PHASE_RESTING: placement.Resting,
}

// Salts carries out operators' commands to salt and unsalt counters, and announces the salts that calls have ended.
type Salts struct {
	term      *term
	records   metastore.Records
	view      *view
	store     *stateStore
	events    *eventLog
	snapshots *snapshots
	router    *route.Router

	// interruptions holds the time at which each announced interruption was last reported. The
	// goroutine that calls announceInterruptions owns it.
	interruptions map[interruption]time.Time
}

// saltsIn returns the salted counters that a leader reports within a range. A report from before
// a split also lists counters that now belong to other partitions.
func saltsIn(report *peerpb.ReplicaReport, within keyspace.Range) []placement.SaltedKey {
	var salts []placement.SaltedKey
	for _, s := range report.GetSalts() {
		if address := keyspace.Address(s.GetAddress()); within.Contains(address) {
			salts = append(salts, placement.SaltedKey{Address: address, Stripes: int(s.GetStripes()), State: saltStates[s.GetPhase()], ByOperator: s.GetByOperator()})
		}
	}
	return salts
}

// awaitSalt waits briefly until the reports show a command's effect, so that the next command sees it.
func (ss *Salts) awaitSalt(ctx context.Context, home keyspace.Address, shown func(*placement.SaltedKey) bool) *placement.SaltedKey {
	ss.term.await(ctx, saltReportTimeout, func() bool { return shown(ss.view.saltOf(home)) })
	return ss.view.saltOf(home)
}

// Salt spreads a counter over stripes until an operator, or a call that needs the exact value,
// undoes that. It returns the number of stripes. If stripes is 0, the counter gets one for each live node.
func (ss *Salts) Salt(ctx context.Context, address keyspace.Address, stripes int) (int, error) {
	if err := ss.term.awaitWarm(ctx); err != nil {
		return 0, err
	}
	if stripes == 0 {
		stripes = min(max(usableNodes(ss.snapshots.unloaded(), 0), 2), keyspace.MaxStripes)
	}
	home := ss.view.home(address)
	before := ss.view.saltOf(home)
	tenant, _, key := address.Decode()
	if err := salt.Salt(ctx, ss.router, tenant, key, stripes, true); err != nil {
		return 0, saltError(ctx, address, "salted", err)
	}
	ordered := func(s *placement.SaltedKey) bool { return s != nil && s.ByOperator }
	if after := ss.awaitSalt(ctx, home, ordered); after.IsStriped() {
		stripes = after.Stripes
	}
	if !before.IsStriped() || !before.ByOperator {
		ss.events.emit(by(ctx, aboutKey(placement.Salt, home,
			"An operator asked for the counter to be spread over %s stripes. They stay until it is unsalted, or a call needs its exact value.", stripes)))
	}
	return stripes, nil
}

// Unsalt folds a counter's stripes back into it, and reports whether it had any. It first records
// the key in the state, since the planner could otherwise salt the counter again in between.
func (ss *Salts) Unsalt(ctx context.Context, address keyspace.Address) (wasSalted bool, err error) {
	if err := ss.term.awaitWarm(ctx); err != nil {
		return false, err
	}
	home := ss.view.home(address)
	if err := ss.store.update(func(state *peerpb.ClusterState) error {
		others := slices.DeleteFunc(state.UnsaltedKeys, func(key *peerpb.UnsaltedKey) bool {
			return keyspace.Address(key.GetAddress()) == home || ss.term.now().Sub(time.Unix(0, key.GetTime())) > metastore.Settings(state).CoolDown
		})
		state.UnsaltedKeys = append(others[max(0, len(others)-maxUnsaltedKeys+1):], &peerpb.UnsaltedKey{Address: []byte(home), Time: ss.term.now().UnixNano()})
		return nil
	}); err != nil {
		return false, err
	}
	// Reports lag, and stop while the home partition changes leaders, so that partition is asked directly.
	tenant, _, key := address.Decode()
	if wasSalted, err = salt.IsSalted(ctx, ss.router, tenant, key); err == nil {
		err = salt.Unsalt(ctx, ss.router, tenant, key)
	}
	if err != nil {
		return false, saltError(ctx, address, "unsalted", err)
	}
	if !wasSalted {
		ss.events.emit(by(ctx, aboutKey(pin, home, "An operator asked for the counter to have no stripes, and it has none. %s", standsForAWhile)))
		return false, nil
	}
	ss.events.emit(by(ctx, aboutKey(placement.Unsalt, home, "An operator asked for the counter's stripes to be folded back into it. %s", standsForAWhile)))
	ss.awaitSalt(ctx, home, func(s *placement.SaltedKey) bool { return s == nil || s.State == placement.Resting })
	return true, nil
}

func saltError(ctx context.Context, address keyspace.Address, verb string, err error) error {
	var refused *route.Error
	switch {
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case errors.As(err, &refused) && slices.Contains([]pb.Code{pb.Code_CODE_UNREACHABLE, pb.Code_CODE_BUSY, pb.Code_CODE_UNKNOWN}, refused.Result.GetCode()):
		return status.Errorf(codes.Unavailable, "key %s could not be %s: %v", address, verb, err)
	}
	return refusal("key %s cannot be %s: %v", address, verb, err)
}

func unsaltedKeys(state *peerpb.ClusterState) map[keyspace.Address]time.Time {
	keys := make(map[keyspace.Address]time.Time, len(state.GetUnsaltedKeys()))
	for _, key := range state.GetUnsaltedKeys() {
		keys[keyspace.Address(key.GetAddress())] = time.Unix(0, key.GetTime())
	}
	return keys
}
