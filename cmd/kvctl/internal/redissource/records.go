package redissource

import (
	"errors"
	"iter"
	"time"

	"github.com/gomodule/redigo/redis"

	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

const (
	pageKeys = 500
	// batchBytes bounds the values that are asked for at once, which the server has to hold until they are read.
	batchBytes = 4 << 20
	// These are what PTTL gives in place of a time.
	noExpiry, noKey = -1, -2
)

// sized is the key of a string, and the length of its value.
type sized struct {
	key   string
	bytes int
}

// Records yields the database's strings, and counts all other keys for Left. As with SCAN, a key that is there
// throughout comes at least once. An error is the last thing that it yields.
func (s *Source) Records() iter.Seq2[bulk.Record, error] {
	return func(yield func(bulk.Record, error) bool) {
		if err := s.each(func(r bulk.Record) bool { return yield(r, nil) }); err != nil {
			yield(bulk.Record{}, err)
		}
	}
}

func (s *Source) each(yield func(bulk.Record) bool) error {
	for cursor := "0"; ; {
		var keys []string
		page, err := redis.Values(s.conn.Do("SCAN", cursor, "COUNT", pageKeys))
		if err != nil {
			return err
		}
		if _, err := redis.Scan(page, &cursor, &keys); err != nil {
			return err
		}
		wanted, err := s.measure(keys)
		for err == nil && len(wanted) > 0 {
			var records []bulk.Record
			n := batchLength(wanted)
			records, err = s.fetch(wanted[:n])
			wanted = wanted[n:]
			for _, record := range records {
				if !yield(record) {
					return nil
				}
			}
		}
		if err != nil || cursor == "0" {
			return err
		}
	}
}

// measure returns those of some keys that can be imported.
func (s *Source) measure(keys []string) (wanted []sized, err error) {
	for _, key := range keys {
		s.send("TYPE", key)
		s.send("STRLEN", key)
	}
	if err := s.conn.Flush(); err != nil {
		return nil, err
	}
	for _, key := range keys {
		kind, err := redis.String(s.conn.Receive())
		if err != nil {
			return nil, err
		}
		switch bytes, err := redis.Int(s.conn.Receive()); {
		case err != nil && !isWrongType(err):
			return nil, err
		case kind == "none": // it has gone since the scan
		case kind != "string":
			s.leave(key, Reason(kind))
		case key == "":
			s.leave(key, EmptyKey)
		case len(key) > operation.MaxKeyBytes:
			s.leave(key, LongKey)
		case bytes > operation.MaxValueBytes:
			s.leave(key, LargeValue)
		default:
			wanted = append(wanted, sized{key, bytes})
		}
	}
	return wanted, nil
}

// batchLength says how many of the first strings fit in a batch.
func batchLength(wanted []sized) int {
	bytes := 0
	for i, w := range wanted {
		if bytes += w.bytes; bytes > batchBytes {
			return i
		}
	}
	return len(wanted)
}

// fetch reads each value and its expiry in one transaction, so that they belong together. It reads a range,
// because a value may have grown to any length since it was measured.
func (s *Source) fetch(batch []sized) (records []bulk.Record, err error) {
	for _, w := range batch {
		s.send("MULTI")
		s.send("GETRANGE", w.key, 0, operation.MaxValueBytes)
		s.send("PTTL", w.key)
		s.send("EXEC")
	}
	if err := s.conn.Flush(); err != nil {
		return nil, err
	}
	for _, w := range batch {
		switch value, ttlMillis, err := s.receiveString(); {
		case isWrongType(err):
			s.leave(w.key, ChangedType)
		case err != nil:
			return nil, err
		case ttlMillis == noKey:
		case len(value) > operation.MaxValueBytes:
			s.leave(w.key, LargeValue)
		default:
			records = append(records, bulk.Record{Key: w.key, Value: value, ExpireTime: expireTime(time.Now(), ttlMillis)})
		}
	}
	return records, nil
}

// receiveString reads the replies to one of fetch's transactions.
func (s *Source) receiveString() (value []byte, ttlMillis int64, err error) {
	for range 3 { // OK, QUEUED and QUEUED
		if _, err := s.conn.Receive(); err != nil {
			return nil, 0, err
		}
	}
	results, err := redis.Values(s.conn.Receive())
	if err != nil {
		return nil, 0, err
	}
	if len(results) != 2 {
		return nil, 0, errors.New("the reply to EXEC is not one for each command")
	}
	if value, err = redis.Bytes(results[0], nil); err == nil {
		ttlMillis, err = redis.Int64(results[1], nil)
	}
	return value, ttlMillis, err
}

func expireTime(now time.Time, ttlMillis int64) time.Time {
	if ttlMillis == noExpiry {
		return time.Time{}
	}
	return now.Add(time.Duration(min(ttlMillis, operation.MaxTTL.Milliseconds())) * time.Millisecond)
}
