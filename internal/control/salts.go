package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/data/route"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	"github.com/heatsink-kv/heatsink/internal/syncx"
	"github.com/heatsink-kv/heatsink/placement"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const (
	// maxUnsaltedKeys bounds the state, which every node gets whole. The oldest gives way.
	maxUnsaltedKeys = 64
	// reportPatience is how long a command waits for reports to show what it did.
	reportPatience = 2 * time.Second
)

var saltStates = map[peerpb.SaltRecord_Phase]placement.SaltState{
	peerpb.SaltRecord_PHASE_OPENING: placement.Salting,
	peerpb.SaltRecord_PHASE_SALTED:  placement.Salted,
	peerpb.SaltRecord_PHASE_SEALING: placement.Unsalting,
	peerpb.SaltRecord_PHASE_FOLDED:  placement.Unsalting,
	peerpb.SaltRecord_PHASE_RESTING: placement.Resting,
}

// saltsIn leaves out what a survey from before a split says of other partitions.
func saltsIn(survey *peerpb.ReplicaReport, within keyspace.Range) []placement.SaltedKey {
	var salts []placement.SaltedKey
	for _, s := range survey.GetSalts() {
		if address := keyspace.Address(s.GetAddress()); within.Contains(address) {
			salts = append(salts, placement.SaltedKey{Address: address, Stripes: int(s.GetStripes()), State: saltStates[s.GetPhase()], ByOperator: s.GetByOperator()})
		}
	}
	return salts
}

// Home returns where a key is stored, given its address in lane 0.
func (c *Controller) Home(address keyspace.Address) keyspace.Address {
	tenant, _, key := address.Decode()
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.catalog.directory.Home(tenant, key)
}

// saltOf returns what was last reported of a home, or nil.
func (c *Controller) saltOf(home keyspace.Address) *placement.SaltedKey {
	c.mu.Lock()
	defer c.mu.Unlock()
	if owner := c.catalog.directory.Find(keyspace.Position{Address: home}); owner != nil {
		if salts := saltsIn(c.catalog.entry(owner.ID).survey, keyspace.Range{Start: home, End: home.Next()}); len(salts) > 0 {
			return &salts[0]
		}
	}
	return nil
}

// awaitSalt lets the next command see the effect of this one.
func (c *Controller) awaitSalt(ctx context.Context, home keyspace.Address, shown func(*placement.SaltedKey) bool) *placement.SaltedKey {
	for began := time.Now(); ; {
		if s := c.saltOf(home); shown(s) || time.Since(began) > reportPatience || !syncx.Sleep(ctx, hurry) {
			return s
		}
	}
}

// Salt spreads a counter over stripes until an operator or an exact call undoes that,
// and returns how many it has. With 0, it gets one for each live node.
func (c *Controller) Salt(ctx context.Context, address keyspace.Address, stripes int) (int, error) {
	if err := c.awaitWarm(ctx); err != nil {
		return 0, err
	}
	if stripes == 0 {
		stripes = min(max(usableNodes(c.layout()), 2), keyspace.MaxStripes)
	}
	home := c.Home(address)
	before := c.saltOf(home)
	tenant, _, key := address.Decode()
	if err := salt.Salt(ctx, c.agent.config.Router, tenant, key, stripes, true); err != nil {
		return 0, saltError(ctx, address, "salted", err)
	}
	ordered := func(s *placement.SaltedKey) bool { return s != nil && s.ByOperator }
	if after := c.awaitSalt(ctx, home, ordered); after.IsStriped() {
		stripes = after.Stripes
	}
	if !before.IsStriped() || !before.ByOperator {
		reason := fmt.Sprintf("An operator asked for the counter to be spread over %d stripes. They stay until it is unsalted, or a call needs its exact value.", stripes)
		c.tell(aboutKey(&pb.Event{Action: string(placement.Salt), Reason: reason}, home))
	}
	return stripes, nil
}

// Unsalt folds a counter's stripes, and reports whether it had any. It holds the
// planner off first, which could otherwise salt it again in between.
func (c *Controller) Unsalt(ctx context.Context, address keyspace.Address) (wasSalted bool, err error) {
	if err := c.awaitWarm(ctx); err != nil {
		return false, err
	}
	home := c.Home(address)
	if err := c.update(func(state *peerpb.ClusterState) error {
		others := slices.DeleteFunc(state.UnsaltedKeys, func(key *peerpb.UnsaltedKey) bool {
			return keyspace.Address(key.GetAddress()) == home || c.now().Sub(time.Unix(0, key.GetTime())) > settingsOf(state).CoolDown
		})
		state.UnsaltedKeys = append(others[max(0, len(others)-maxUnsaltedKeys+1):], &peerpb.UnsaltedKey{Address: []byte(home), Time: c.now().UnixNano()})
		return nil
	}); err != nil {
		return false, err
	}
	// Reports lag, and lapse while the home changes leaders, so the home itself is asked.
	tenant, _, key := address.Decode()
	if wasSalted, err = salt.IsSalted(ctx, c.agent.config.Router, tenant, key); err == nil {
		err = salt.Unsalt(ctx, c.agent.config.Router, tenant, key)
	}
	if err != nil {
		return false, saltError(ctx, address, "unsalted", err)
	}
	if !wasSalted {
		return false, nil
	}
	reason := "An operator asked for the counter's stripes to be folded back into it. That stands for one cool-down."
	c.tell(aboutKey(&pb.Event{Action: string(placement.Unsalt), Reason: reason}, home))
	c.awaitSalt(ctx, home, func(s *placement.SaltedKey) bool { return s == nil || s.State == placement.Resting })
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

func usableNodes(layout placement.Snapshot) int {
	usable := 0
	for _, node := range layout.Nodes {
		if node.Liveness == placement.Live && !node.Draining {
			usable++
		}
	}
	return usable
}

func unsaltedKeys(state *peerpb.ClusterState) map[keyspace.Address]time.Time {
	keys := make(map[keyspace.Address]time.Time, len(state.GetUnsaltedKeys()))
	for _, key := range state.GetUnsaltedKeys() {
		keys[keyspace.Address(key.GetAddress())] = time.Unix(0, key.GetTime())
	}
	return keys
}
