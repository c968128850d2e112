package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/gomodule/redigo/redis"
	"github.com/mna/redisc"

	"github.com/heatsink-kv/heatsink/internal/slicex"
	"github.com/heatsink-kv/heatsink/internal/testkit/workload"
)

const longestPipeline = 1024

type valkeyOptions struct {
	// connections is the most to each server, for reads and for writes each.
	connections int
	// depth, if above 1, sends up to so many waiting commands at once, with one WAITAOF for all.
	depth int
	// replicated acknowledges a write only once it is on the disks of the primary and a replica.
	replicated bool
	// tenant is set if the server is Heatsink. Connections then name it, and keys do without it as a prefix.
	tenant string
	// limiter makes each increment by 1 a call of limiterScript.
	limiter bool
}

// valkeyStore is one client of some primaries with equal runs of slots. Valkey has no
// order of keys, so a scan without an end reads those of the workload.
type valkeyStore struct {
	valkeyOptions
	keys []string
	// These load a script, and return its hash.
	loadCheckout, loadLimiter func() (string, error)
	reads, writes             []chan *valkeyCommand // by primary
	senders                   sync.WaitGroup
}

type valkeyCommand struct {
	name  string
	args  []any
	reply any
	err   error
	done  chan struct{}
}

func newValkeyCommand(name string, args ...any) *valkeyCommand {
	return &valkeyCommand{name: name, args: args, done: make(chan struct{})}
}

func valkeyDialer(primaries, keys []string, options valkeyOptions) workload.Dialer {
	return func(context.Context, int) (workload.Store, error) {
		s := &valkeyStore{valkeyOptions: options, keys: keys}
		s.loadCheckout, s.loadLimiter = s.scriptLoader(checkoutScript), s.scriptLoader(limiterScript)
		for _, address := range primaries {
			reads, writes := make(chan *valkeyCommand, longestPipeline), make(chan *valkeyCommand, longestPipeline)
			s.reads, s.writes = append(s.reads, reads), append(s.writes, writes)
			for range options.connections {
				s.senders.Go(func() { s.send(address, reads, false) })
				s.senders.Go(func() { s.send(address, writes, options.replicated) })
			}
		}
		return s, nil
	}
}

// send serves a queue with one connection, which it opens when it is first needed.
func (s *valkeyStore) send(address string, queue chan *valkeyCommand, waitForReplica bool) {
	var conn redis.Conn
	var err error
	var commands []*valkeyCommand
	for first := range queue {
		commands = appendWaiting(append(commands[:0], first), queue, s.depth)
		if conn == nil {
			conn, err = s.dial(address)
		}
		if conn != nil {
			err = exchange(conn, commands, waitForReplica)
		}
		for _, command := range commands {
			command.err = errors.Join(command.err, err)
			close(command.done)
		}
	}
	if conn != nil {
		_ = conn.Close() // all has been answered
	}
}

func (s *valkeyStore) dial(address string) (redis.Conn, error) {
	if s.tenant == "" {
		return dialValkey(address)
	}
	// A cluster without tokens ignores the password.
	return dialValkey(address, redis.DialUsername(s.tenant), redis.DialPassword("none"))
}

func (s *valkeyStore) key(tenant, key string) string {
	if s.tenant != "" {
		return key
	}
	return tenant + "/" + key
}

func appendWaiting(commands []*valkeyCommand, queue chan *valkeyCommand, depth int) []*valkeyCommand {
	for len(commands) < depth {
		select {
		case command, open := <-queue:
			if !open {
				return commands
			}
			commands = append(commands, command)
		default:
			return commands
		}
	}
	return commands
}

// exchange makes one round trip.
func exchange(conn redis.Conn, commands []*valkeyCommand, waitForReplica bool) error {
	for _, command := range commands {
		_ = conn.Send(command.name, command.args...) // Flush has the error
	}
	if waitForReplica {
		_ = conn.Send("WAITAOF", 1, 1, 0)
	}
	if err := conn.Flush(); err != nil {
		return err
	}
	for _, command := range commands {
		command.reply, command.err = conn.Receive()
	}
	if !waitForReplica {
		return nil
	}
	disks, err := redis.Ints(conn.Receive())
	if err == nil && slices.Contains(disks, 0) {
		return fmt.Errorf("WAITAOF returned %v", disks)
	}
	return err
}

func (s *valkeyStore) submit(queues []chan *valkeyCommand, name, tenant, key string, args ...any) *valkeyCommand {
	key = s.key(tenant, key)
	command := newValkeyCommand(name, append([]any{key}, args...)...)
	queues[redisc.Slot(key)*len(queues)/redisc.HashSlots] <- command
	return command
}

// wait is bounded by the connection's timeouts.
func (c *valkeyCommand) wait() (any, error) {
	<-c.done
	return c.reply, c.err
}

func (c *valkeyCommand) value() ([]byte, bool, error) {
	value, err := redis.Bytes(c.wait())
	if errors.Is(err, redis.ErrNil) {
		return nil, false, nil
	}
	return value, err == nil, err
}

func (s *valkeyStore) Get(_ context.Context, tenant, key string) ([]byte, bool, error) {
	return s.submit(s.reads, "GET", tenant, key).value()
}

func (s *valkeyStore) Put(_ context.Context, tenant, key string, value []byte) error {
	_, err := s.submit(s.writes, "SET", tenant, key, value).wait()
	return err
}

func (s *valkeyStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	return s.Put(ctx, tenant, key, value)
}

func (s *valkeyStore) Delete(_ context.Context, tenant, key string) error {
	_, err := s.submit(s.writes, "DEL", tenant, key).wait()
	return err
}

func (s *valkeyStore) Add(ctx context.Context, tenant, key string, delta int64) error {
	_, _, err := s.Increment(ctx, tenant, key, delta)
	return err
}

// Increment only goes up, since a bound would need a script.
func (s *valkeyStore) Increment(_ context.Context, tenant, key string, delta int64) (value int64, applied bool, err error) {
	switch {
	case delta < 0:
		err = errors.ErrUnsupported
	case delta != 1:
		value, err = redis.Int64(s.submit(s.writes, "INCRBY", tenant, key, delta).wait())
	case s.limiter:
		value, err = s.evaluate(s.loadLimiter, 1, s.key(tenant, key))
	default:
		value, err = redis.Int64(s.submit(s.writes, "INCR", tenant, key).wait())
	}
	return value, err == nil, err
}

// onFirst sends a write to the first primary.
func (s *valkeyStore) onFirst(name string, args ...any) (any, error) {
	command := newValkeyCommand(name, args...)
	s.writes[0] <- command
	return command.wait()
}

func (s *valkeyStore) scriptLoader(script string) func() (string, error) {
	return sync.OnceValues(func() (string, error) { return redis.String(s.onFirst("SCRIPT", "LOAD", script)) })
}

// evaluate runs a script that returns a number. It needs a store with one primary.
func (s *valkeyStore) evaluate(load func() (string, error), keys int, args ...any) (int64, error) {
	hash, err := load()
	if err != nil {
		return 0, err
	}
	return redis.Int64(s.onFirst("EVALSHA", append([]any{hash, keys}, args...)...))
}

const checkoutScript = `
if tonumber(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) then return -1 end
redis.call('SET', KEYS[2], ARGV[2])
return redis.call('DECRBY', KEYS[1], ARGV[1])`

// Commit only places orders, and only on one primary.
func (s *valkeyStore) Commit(_ context.Context, tenant string, txn workload.Txn) (int64, bool, error) {
	if txn.Order == nil || len(s.writes) > 1 {
		return 0, false, errors.ErrUnsupported
	}
	left, err := s.evaluate(s.loadCheckout, 2, s.key(tenant, txn.From), s.key(tenant, txn.To), txn.Amount, txn.Order)
	return left, err == nil && left >= 0, err
}

// keysIn returns the keys that a scan has to read, in order.
func (s *valkeyStore) keysIn(tenant string, r workload.Range) (keys []string, _ error) {
	if r.End == "" {
		first, _ := slices.BinarySearch(s.keys, r.Start)
		return s.keys[first:], nil
	}
	for i := range s.reads {
		names, err := redis.Strings(s.submit(s.reads[i:i+1], "KEYS", tenant, "*").wait())
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if key := name[len(s.key(tenant, "")):]; r.Start <= key && key < r.End {
				keys = append(keys, key)
			}
		}
	}
	slices.Sort(keys)
	return keys, nil
}

func (s *valkeyStore) Scan(_ context.Context, tenant string, r workload.Range, visit func(string, []byte)) error {
	if r.Reverse {
		return errors.ErrUnsupported
	}
	keys, err := s.keysIn(tenant, r)
	if err != nil {
		return err
	}
	if r.Limit > 0 {
		keys = keys[:min(r.Limit, len(keys))]
	}
	for chunk := range slices.Chunk(keys, longestPipeline) {
		reads := slicex.Map(chunk, func(key string) *valkeyCommand { return s.submit(s.reads, "GET", tenant, key) })
		for i, read := range reads {
			if value, found, err := read.value(); err != nil {
				return err
			} else if found {
				visit(chunk[i], value)
			}
		}
	}
	return nil
}

// Close must come after all calls.
func (s *valkeyStore) Close() error {
	for _, queue := range slices.Concat(s.reads, s.writes) {
		close(queue)
	}
	s.senders.Wait()
	return nil
}
