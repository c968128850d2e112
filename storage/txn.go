package storage

import (
	"iter"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// Replicas keep the intents and decisions of transactions in memory, and read these rows only when they
// start. So a batch does not read them back.

// SetIntent stores the intent at an address or, given nil, removes it.
func (b *Batch) SetIntent(a keyspace.Address, intent *peerpb.Intent) {
	b.changesRecords = true // an intent holds a value
	if key := addressKey(intentPrefix, a); intent == nil {
		b.store.must(b.raw().Delete(key, nil))
	} else {
		b.store.must(b.raw().Set(key, b.store.marshal(intent), nil))
	}
}

// SetDecision stores an attempt's decision or, given nil, removes it.
func (b *Batch) SetDecision(attempt *peerpb.Attempt, decision *peerpb.Decision) {
	b.changesRecords = true // a decision holds keys, and may hold values
	if key := decisionKey(attempt); decision == nil {
		b.store.must(b.raw().Delete(key, nil))
	} else {
		b.store.must(b.raw().Set(key, b.store.marshal(decision), nil))
	}
}

// Intents yields the intents of a range, in order.
func (v *View) Intents(r keyspace.Range) iter.Seq2[keyspace.Address, *peerpb.Intent] {
	return func(yield func(keyspace.Address, *peerpb.Intent) bool) {
		if r.Empty() {
			return
		}
		for key, value := range v.rows(addressSpan(intentPrefix, r)) {
			intent := new(peerpb.Intent)
			if v.store.must(intent.UnmarshalVT(value)); !yield(keyspace.Address(key[1:]), intent) {
				return
			}
		}
	}
}

// Decisions yields the decisions whose deciders' addresses lie in a range.
func (v *View) Decisions(r keyspace.Range) iter.Seq[*peerpb.Decision] {
	return func(yield func(*peerpb.Decision) bool) {
		if r.Empty() {
			return
		}
		for _, value := range v.rows(escapedSpan(decisionPrefix, r)) {
			if !yield(v.store.parseDecision(value)) {
				return
			}
		}
	}
}

// Decision returns an attempt's decision, or nil.
func (v *View) Decision(attempt *peerpb.Attempt) *peerpb.Decision {
	for _, value := range v.rows(prefixSpan(decisionKey(attempt))) {
		return v.store.parseDecision(value)
	}
	return nil
}

func (s *Store) parseDecision(stored []byte) *peerpb.Decision {
	decision := new(peerpb.Decision)
	s.must(decision.UnmarshalVT(stored))
	return decision
}
