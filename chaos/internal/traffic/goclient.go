package traffic

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/client"
)

// goClient makes calls through the public Go client.
type goClient struct {
	id     history.ClientID
	client *client.Client
}

func (g goClient) send(ctx context.Context, call *history.Call) {
	reply, err := g.call(ctx, call.Request)
	if reply.Outcome = history.Done; err != nil {
		reply = clientFailure(err)
	}
	call.Via, call.Client, call.Reply = fmt.Sprintf("client %d", g.id), g.id, reply
}

func (g goClient) call(ctx context.Context, r history.Request) (reply history.Reply, err error) {
	tenant := g.client.Tenant(r.Tenant)
	if r.ByScan {
		r.Kind = history.Scan
	}
	switch r.Kind {
	case history.Get:
		item, err := tenant.Get(ctx, r.Key, options[client.GetOption](r)...)
		if errors.Is(err, client.ErrNotFound) {
			return history.Reply{Age: item.Age}, nil
		}
		return history.Reply{Found: true, Value: string(item.Value), Version: history.Version(item.Version), Expires: !item.ExpireTime.IsZero(), Age: item.Age}, err
	case history.Put:
		version, err := tenant.Put(ctx, r.Key, valueOf(r), options[client.PutOption](r)...)
		return history.Reply{Version: history.Version(version)}, err
	case history.Delete:
		reply.Found, err = tenant.Delete(ctx, r.Key, options[client.DeleteOption](r)...)
	case history.Expire:
		ttl := r.TTL
		if r.TTL = 0; ttl == 0 {
			reply.Found, err = tenant.Persist(ctx, r.Key, options[client.ExpireOption](r)...)
		} else {
			reply.Found, err = tenant.Expire(ctx, r.Key, ttl, options[client.ExpireOption](r)...)
		}
	case history.Increment:
		reply.Number, err = tenant.Increment(ctx, r.Key, r.Delta, options[client.IncrementOption](r)...)
	case history.Add:
		err = tenant.Add(ctx, r.Key, r.Delta, options[client.AddOption](r)...)
	case history.Txn, history.Check:
		return commit(ctx, tenant, r)
	case history.Scan:
		for item, err := range tenant.Scan(ctx, options[client.ScanOption](r)...) {
			if err != nil {
				return reply, err
			}
			addScanned(&reply, r, item.Key, item.Value, history.Version(item.Version))
		}
	}
	return reply, err
}

// commit reports only as much of each result as plain gRPC has, so that repeats can be compared.
func commit(ctx context.Context, tenant client.Tenant, r history.Request) (reply history.Reply, err error) {
	txn := tenant.Txn()
	for _, call := range r.Calls {
		addCall(txn, call)
	}
	results, err := txn.Commit(ctx, options[client.TxnOption](r)...)
	for i, result := range results {
		one := history.Reply{Outcome: history.Done}
		switch r.Calls[i].Kind {
		case history.Get:
			one.Found, one.Value, one.Version, one.Expires = result.Found, string(result.Value), history.Version(result.Version), !result.ExpireTime.IsZero()
		case history.Put:
			one.Version = history.Version(result.Version)
		case history.Delete, history.Expire:
			one.Found = result.Found
		case history.Increment:
			one.Number = result.Number
		default:
		}
		reply.Results = append(reply.Results, one)
	}
	return reply, err
}

func addCall(txn *client.Txn, r history.Request) {
	switch r.Kind {
	case history.Check:
		txn.Check(r.Key, client.Version(*r.IfVersion))
	case history.Put:
		txn.Put(r.Key, valueOf(r), options[client.PutOption](r)...)
	case history.Delete:
		txn.Delete(r.Key, options[client.DeleteOption](r)...)
	case history.Expire:
		if r.TTL == 0 {
			txn.Persist(r.Key)
		} else {
			txn.Expire(r.Key, r.TTL)
		}
	case history.Increment:
		txn.Increment(r.Key, r.Delta, options[client.IncrementOption](r)...)
	case history.Add:
		txn.Add(r.Key, r.Delta)
	default:
		txn.Get(r.Key)
	}
}

// options returns what the request asks for, as options of one kind of call.
func options[Option any](r history.Request) []Option {
	var all []Option
	add := func(wanted bool, option any) {
		if wanted {
			all = append(all, option.(Option))
		}
	}
	add(r.MaxStaleness != 0 || r.Strict, client.MaxStaleness(r.MaxStaleness))
	add(r.TTL != 0, client.TTL(r.TTL))
	add(!r.ExpireTime.IsZero(), client.ExpireAt(r.ExpireTime))
	add(r.KeepTTL, client.KeepTTL())
	add(r.RequestID != "", client.RequestID(r.RequestID))
	add(r.Kind == history.Scan, client.Start(r.Key))
	add(r.Kind == history.Scan, client.End(scanEnd(r)))
	add(r.Reverse, client.Reverse())
	if r.IfVersion != nil {
		add(true, client.IfVersion(client.Version(*r.IfVersion)))
	}
	if r.Min != nil {
		add(true, client.Min(*r.Min))
	}
	if r.Max != nil {
		add(true, client.Max(*r.Max))
	}
	return all
}

func clientFailure(err error) history.Reply {
	for target, reason := range map[error]history.Reason{
		client.ErrVersionMismatch: history.VersionMismatch,
		client.ErrNotANumber:      history.NotANumber,
		client.ErrOutOfRange:      history.OutOfRange,
		client.ErrUnavailable:     history.Unavailable,
		client.ErrThrottled:       history.Throttled,
		client.ErrDiskFull:        history.Unavailable,
		client.ErrDenied:          history.Invalid,
		client.ErrInvalid:         history.Invalid,
	} {
		if errors.Is(err, target) {
			reply := history.Reply{Outcome: history.Refused, Reason: reason, Error: err.Error()}
			if failure, ok := errors.AsType[*client.Error](err); ok && failure.Index >= 0 {
				reply.Index = &failure.Index
			}
			return reply
		}
	}
	return history.Reply{Outcome: history.Unknown, Error: err.Error()}
}
