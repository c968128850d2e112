package check

import (
	"fmt"
	"strconv"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
)

// checkRegisters checks each key's calls for linearizability.
func checkRegisters(calls []history.Call, timeout time.Duration) Report {
	return search{name: "linearizability", unit: "keys", unitOf: keyOf, model: registerModel}.run(calls, timeout)
}

var registerModel = porcupine.Model{
	Init: func() any { return register{} },
	Step: func(state, input, _ any) (bool, any) {
		next, ok := state.(register).step(input.(history.Call))
		return ok, next
	},
	DescribeOperation: describeOperation,
	DescribeState:     func(state any) string { return fmt.Sprintf("%+v", state) },
}

// register is the model of one key.
type register struct {
	exists  bool
	value   string
	expires bool
	// version is the highest that the key is known to have had.
	version history.Version
	// newer says that the key has been written since, and that no reply has shown
	// the new version yet. A condition always names a version from an earlier
	// reply, so it cannot match that one.
	newer bool
}

// step applies a call, and reports whether its reply is the right one. A write
// of unknown outcome is always applied: the search can put it after all others.
func (r register) step(call history.Call) (register, bool) {
	request, reply := call.Request, call.Reply
	unknown := reply.Outcome == history.Unknown
	if reason := r.refusal(request); reason != "" || reply.Outcome == history.Refused {
		return r, unknown || reason == reply.Reason
	}
	next := r.apply(request)
	if unknown {
		return next, true
	}
	switch request.Kind {
	case history.Get:
		if !r.exists || !reply.Found {
			return r, r.exists == reply.Found
		}
		if request.RESP {
			return r, reply.Value == r.value
		}
		next, ok := r.seenAt(reply.Version)
		return next, ok && reply.Value == r.value && reply.Expires == r.expires
	case history.Put:
		if request.RESP {
			return next, true
		}
		return next.seenAt(reply.Version)
	case history.Delete, history.Expire:
		return next, reply.Found == r.exists
	case history.Increment:
		return next, next.value == strconv.FormatInt(reply.Number, 10)
	default:
		return next, request.Kind == history.Add || request.Kind == history.Check
	}
}

func (r register) refusal(request history.Request) history.Reason {
	if want := request.IfVersion; want != nil {
		if r.exists && (r.newer || r.version != *want) || !r.exists && *want != 0 {
			return history.VersionMismatch
		}
	}
	// A key that is absent at EXEC may have been absent at WATCH too, whatever was read between them.
	if want := request.IfValue; want != nil && *want != r.value && (r.exists || !request.Watched) {
		return history.ValueMismatch
	}
	if request.Kind == history.Increment || request.Kind == history.Add {
		number, ok := r.number()
		if !ok {
			return history.NotANumber
		}
		if request.Max != nil && number+request.Delta > *request.Max {
			return history.OutOfRange
		}
	}
	return ""
}

func (r register) apply(request history.Request) register {
	switch request.Kind {
	case history.Put:
		expires := request.TTL != 0 || !request.ExpireTime.IsZero() || request.KeepTTL && r.expires
		return register{exists: true, value: request.Value, expires: expires, version: r.version, newer: true}
	case history.Delete:
		return register{version: r.version}
	case history.Expire:
		if r.exists {
			r.expires = request.TTL != 0
		}
	case history.Increment, history.Add:
		number, _ := r.number()
		r.exists, r.value, r.newer = true, strconv.FormatInt(number+request.Delta, 10), true
	case history.Get, history.Scan, history.Check, history.Txn:
	}
	return r
}

func (r register) number() (int64, bool) {
	if !r.exists {
		return 0, true
	}
	number, err := strconv.ParseInt(r.value, 10, 64)
	return number, err == nil
}

// seenAt records a version that a reply showed, and reports whether it is possible. The version
// must have risen if, and only if, the key has been written since.
func (r register) seenAt(version history.Version) (register, bool) {
	ok := r.newer && version > r.version || !r.newer && version == r.version
	r.version, r.newer = version, false
	return r, ok
}
