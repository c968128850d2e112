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
	// pipelined sends all waiting commands at once, with one WAITAOF for all.
	pipelined bool
	// replicated acknowledges a write only once it is on the disks of the primary and a replica.
	replicated bool
}

// valkeyStore is one client of some primaries with equal runs of slots. Valkey has no
// order of keys, so a scan without an end reads those of the workload.
type valkeyStore struct {
	valkeyOptions
	keys []string
	// checkout loads checkoutScript, and returns its hash.
	checkout      func() (string, error)
	reads, writes []chan *valkeyCommand // by primary
	senders       sync.WaitGroup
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
		s.checkout = sync.OnceValues(func() (string, error) { return redis.String(valkeyDo(primaries[0], "SCRIPT", "LOAD", checkoutScript)) })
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
		commands = append(commands[:0], first)
		if s.pipelined {
			commands = appendWaiting(commands, queue)
		}
		if conn == nil {
			conn, err = dialValkey(address)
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

func appendWaiting(commands []*valkeyCommand, queue chan *valkeyCommand) []*valkeyCommand {
	for len(commands) < longestPipeline {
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

func submit(queues []chan *valkeyCommand, name, tenant, key string, args ...any) *valkeyCommand {
	key = tenant + "/" + key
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
	return submit(s.reads, "GET", tenant, key).value()
}

func (s *valkeyStore) Put(_ context.Context, tenant, key string, value []byte) error {
	_, err := submit(s.writes, "SET", tenant, key, value).wait()
	return err
}

func (s *valkeyStore) PutBulk(ctx context.Context, tenant, key string, value []byte) error {
	return s.Put(ctx, tenant, key, value)
}

func (s *valkeyStore) Delete(_ context.Context, tenant, key string) error {
	_, err := submit(s.writes, "DEL", tenant, key).wait()
	return err
}

func (s *valkeyStore) Add(ctx context.Context, tenant, key string, delta int64) error {
	_, _, err := s.Increment(ctx, tenant, key, delta)
	return err
}

// Increment only goes up, since a bound would need a script.
func (s *valkeyStore) Increment(_ context.Context, tenant, key string, delta int64) (int64, bool, error) {
	if delta < 0 {
		return 0, false, errors.ErrUnsupported
	}
	value, err := redis.Int64(submit(s.writes, "INCRBY", tenant, key, delta).wait())
	return value, err == nil, err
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
	hash, err := s.checkout()
	if err != nil {
		return 0, false, err
	}
	command := newValkeyCommand("EVALSHA", hash, 2, tenant+"/"+txn.From, tenant+"/"+txn.To, txn.Amount, txn.Order)
	s.writes[0] <- command
	left, err := redis.Int64(command.wait())
	return left, err == nil && left >= 0, err
}

// keysIn returns the keys that a scan has to read, in order.
func (s *valkeyStore) keysIn(tenant string, r workload.Range) (keys []string, _ error) {
	if r.End == "" {
		first, _ := slices.BinarySearch(s.keys, r.Start)
		return s.keys[first:], nil
	}
	for i := range s.reads {
		names, err := redis.Strings(submit(s.reads[i:i+1], "KEYS", tenant, "*").wait())
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if key := name[len(tenant)+1:]; r.Start <= key && key < r.End {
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
		reads := slicex.Map(chunk, func(key string) *valkeyCommand { return submit(s.reads, "GET", tenant, key) })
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
