package command

import (
	"math"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

const nanosPerMilli = int64(time.Millisecond)

// timeForm is one of the four ways to give an expiry.
type timeForm struct {
	option     string
	unitMillis int64
	relative   bool
}

var (
	inSeconds = &timeForm{"ex", 1000, true}
	inMillis  = &timeForm{"px", 1, true}
	atSecond  = &timeForm{"exat", 1000, false}
	atMilli   = &timeForm{"pxat", 1, false}
)

// moment returns an expiry in Unix nanoseconds, which is a whole millisecond, above 0 and at most 100 years
// away. It reports false if the amount overflows.
func (f *timeForm) moment(amount int64, now time.Time) (int64, bool) {
	if amount > math.MaxInt64/f.unitMillis || amount < math.MinInt64/f.unitMillis {
		return 0, false
	}
	millis := amount * f.unitMillis
	if f.relative {
		if millis > math.MaxInt64-now.UnixMilli() {
			return 0, false
		}
		millis += now.UnixMilli()
	}
	return min(max(millis, 1), now.Add(operation.MaxTTL).UnixMilli()) * nanosPerMilli, true
}

// ttlUntil returns the duration that a relative expiry was given as.
func ttlUntil(expireTime int64, now time.Time) int64 {
	return expireTime - now.UnixMilli()*nanosPerMilli
}

func invalidExpiry(name string) wire.Reply {
	return wire.Errorf("ERR invalid expire time in '%s' command", name)
}

// expiryOption is what the options of SET or GETEX say about the expiry.
type expiryOption struct {
	form   *timeForm
	amount []byte
	// bare is set by the one option that has no amount: KEEPTTL or PERSIST.
	bare bool
}

// parse takes one option off the front of some arguments. An option may be repeated, but not mixed with another.
func (o *expiryOption) parse(args Args, bare string) (rest Args, ok bool) {
	if Is(args[0], bare) && o.form == nil {
		o.bare = true
		return args[1:], true
	}
	for _, form := range []*timeForm{inSeconds, inMillis, atSecond, atMilli} {
		if Is(args[0], form.option) && len(args) > 1 && !o.bare && (o.form == nil || o.form == form) {
			o.form, o.amount = form, args[1]
			return args[2:], true
		}
	}
	return nil, false
}

// moment returns 0 if no expiry was given.
func (o expiryOption) moment(name string, now time.Time) (expireTime int64, refusal wire.Reply) {
	if o.form == nil {
		return 0, wire.OK
	}
	amount, ok := wire.ParseInteger(o.amount)
	if !ok {
		return 0, ErrNotInteger
	}
	if expireTime, ok = o.form.moment(amount, now); !ok || amount <= 0 {
		return 0, invalidExpiry(name)
	}
	return expireTime, wire.OK
}

// expireRequest is an EXPIRE or one of its like.
type expireRequest struct {
	expireTime     int64
	nx, xx, gt, lt bool
}

func (f *timeForm) parseExpire(args Args, now time.Time) (r expireRequest, refusal wire.Reply) {
	for _, option := range args[3:] {
		switch {
		case Is(option, "nx"):
			r.nx = true
		case Is(option, "xx"):
			r.xx = true
		case Is(option, "gt"):
			r.gt = true
		case Is(option, "lt"):
			r.lt = true
		default:
			return r, wire.Errorf("ERR Unsupported option %.128s", option)
		}
	}
	amount, ok := wire.ParseInteger(args[2])
	switch {
	case r.nx && (r.xx || r.gt || r.lt):
		return r, wire.Error("ERR NX and XX, GT or LT options at the same time are not compatible")
	case r.gt && r.lt:
		return r, wire.Error("ERR GT and LT options at the same time are not compatible")
	case !ok:
		return r, ErrNotInteger
	}
	if r.expireTime, ok = f.moment(amount, now); !ok {
		return r, invalidExpiry(strings.ToLower(string(args[0])))
	}
	return r, wire.OK
}

func (f *timeForm) expire(env Env, args Args) wire.Reply {
	r, refusal := f.parseExpire(args, env.Now())
	if refusal.Failed() {
		return refusal
	}
	record := env.Get(args[1])
	old := record.ExpireTime / nanosPerMilli * nanosPerMilli
	never := record.ExpireTime == 0
	if !record.Found || r.nx && !never || r.xx && never || r.gt && (never || r.expireTime <= old) || r.lt && !never && r.expireTime >= old {
		return wire.Flag(false)
	}
	env.Expire(args[1], r.expireTime)
	return wire.Flag(true)
}

func (f *timeForm) planExpire(args Args, now time.Time) (Plan, bool) {
	r, refusal := f.parseExpire(args, now)
	if refusal.Failed() {
		return Answer(refusal), true
	}
	call := &peerpb.Op{Kind: pb.Kind_KIND_EXPIRE, Key: args[1], Ttl: ttlUntil(r.expireTime, now)}
	if call.Ttl <= 0 {
		call.Kind, call.Ttl = pb.Kind_KIND_DELETE, 0
	}
	return Plan{[]*peerpb.Op{call}, countFound}, len(args) == 3
}

// report is TTL or one of its like.
func (f *timeForm) report(env Env, args Args) wire.Reply {
	record := env.Get(args[1])
	switch {
	case !record.Found:
		return wire.Integer(-2)
	case record.ExpireTime == 0:
		return wire.Integer(-1)
	}
	millis := record.ExpireTime / nanosPerMilli
	if f.relative {
		millis = max(millis-env.Now().UnixMilli(), 0)
	}
	return wire.Integer((millis + f.unitMillis/2) / f.unitMillis)
}

func persist(env Env, args Args) wire.Reply {
	expires := env.Get(args[1]).ExpireTime != 0
	if expires {
		env.Expire(args[1], 0)
	}
	return wire.Flag(expires)
}
