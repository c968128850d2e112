package traffic

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/chaos/internal/history"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// setUpTimeout bounds a dial, and each command that only prepares a connection.
const setUpTimeout = time.Second

// compareAndSet sets its second key if the first has a value, where an absent key counts as empty.
const compareAndSet = `if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[2], ARGV[2])
return 1`

// respConn makes calls as Redis commands, on one connection to one tenant. It retries nothing, and must
// not be used again after a call that got no reply.
type respConn struct {
	address string
	conn    net.Conn
	reader  *wire.Reader
}

func dialRESP(ctx context.Context, dial func(context.Context, string) (net.Conn, error), address, tenant string) (*respConn, error) {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	conn, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	c := &respConn{address: address, conn: conn, reader: wire.NewReader(conn)}
	if !c.agrees(ctx, "AUTH", tenant, "unused") {
		c.close()
		return nil, errors.New("the tenant could not be chosen")
	}
	return c, nil
}

func (c *respConn) close() { _ = c.conn.Close() }

// agrees sends a command that changes no key, and reports whether it succeeded.
func (c *respConn) agrees(ctx context.Context, command ...string) bool {
	ctx, cancel := context.WithTimeout(ctx, setUpTimeout)
	defer cancel()
	replies, err := c.exchange(ctx, [][]string{command})
	return err == nil && !replies[0].Failed()
}

// exchange sends a pipeline, and reads its replies.
func (c *respConn) exchange(ctx context.Context, commands [][]string) ([]wire.Reply, error) {
	defer context.AfterFunc(ctx, c.close)()
	var out []byte
	for _, command := range commands {
		out = wire.AppendRequest(out, command...)
	}
	_, err := c.conn.Write(out)
	replies := make([]wire.Reply, len(commands))
	for i := 0; i < len(replies) && err == nil; i++ {
		replies[i], err = c.reader.Reply()
	}
	return replies, err
}

// send takes a lost connection for an unknown outcome, and every error for "not applied", as Redis clients do.
func (c *respConn) send(ctx context.Context, call *history.Call) {
	call.Via = c.address
	replies, err := c.exchange(ctx, commandsOf(call.Request))
	if err != nil {
		call.Reply = history.Reply{Outcome: history.Unknown, Error: err.Error()}
	} else if failure, failed := slicex.Find(replies, wire.Reply.Failed); failed {
		call.Reply = respFailure(string(failure.Text))
	} else {
		call.Reply = respReply(call.Request, replies[len(replies)-1])
	}
}

// commandsOf converts one of the requests that redis.prepare chooses.
func commandsOf(r history.Request) [][]string {
	switch r.Kind {
	case history.Get:
		return [][]string{{"GET", r.Key}}
	case history.Put:
		return [][]string{{"SET", r.Key, r.Value}}
	case history.Increment:
		return [][]string{{"INCR", r.Key}}
	default:
	}
	switch first, second := r.Calls[0], r.Calls[1]; {
	case first.Watched:
		return [][]string{{"MULTI"}, {"SET", second.Key, second.Value}, {"EXEC"}}
	case first.Kind == history.Check:
		return [][]string{{"EVAL", compareAndSet, "2", first.Key, second.Key, *first.IfValue, second.Value}}
	case first.Kind == history.Put:
		return [][]string{{"MSET", first.Key, first.Value, second.Key, second.Value}}
	}
	return [][]string{append([]string{"MGET"}, slicex.Map(r.Calls, func(get history.Request) string { return get.Key })...)}
}

// respReply converts the reply to the last command of a request.
func respReply(r history.Request, answer wire.Reply) history.Reply {
	done := history.Reply{Outcome: history.Done}
	switch {
	case r.Kind != history.Txn:
		if done.Number = answer.Number; answer.Kind == wire.KindBulk {
			done.Found, done.Value = true, string(answer.Text)
		}
	case !r.IsWrite():
		done.Results = slicex.Map(answer.Items, func(item wire.Reply) history.Reply { return respReply(r.Calls[0], item) })
	case answer.Kind == wire.KindNullArray:
		return history.Reply{Outcome: history.Refused, Reason: history.Conflict}
	case answer.Kind == wire.KindInteger && answer.Number == 0:
		return history.Reply{Outcome: history.Refused, Reason: history.ValueMismatch, Index: new(0)}
	default:
		done.Results = slices.Repeat([]history.Reply{done}, len(r.Calls))
	}
	return done
}

// respFailure goes by an error's text, which is all that the protocol has.
func respFailure(text string) history.Reply {
	reply := history.Reply{Outcome: history.Refused, Reason: history.Invalid, Error: text}
	switch code, _, _ := strings.Cut(text, " "); {
	case code == "THROTTLED", code == "OOM":
		reply.Reason = history.Throttled
	case code == "UNAVAILABLE", code == "LOADING", strings.Contains(text, "active version"):
		reply.Reason = history.Unavailable
	case strings.HasPrefix(text, "ERR value is not an integer"):
		reply.Reason = history.NotANumber
	}
	return reply
}
