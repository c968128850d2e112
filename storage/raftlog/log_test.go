package raftlog

import (
	"bytes"
	"testing"

	"github.com/hashicorp/raft"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// logModel runs a log beside a slice.
type logModel struct {
	store *crashable
	log   *Log
	// entries has all that was stored and not overruled, from index 1. Those below first are truncated.
	entries []*raft.Log
	first   uint64
	term    uint64
}

func (m *logModel) last() uint64 { return uint64(len(m.entries)) }

func (m *logModel) append(t *rapid.T) {
	from := m.last()
	for _, size := range rapid.SliceOfN(rapid.IntRange(0, 2000), 1, 4).Draw(t, "sizes") {
		index := m.last() + 1
		m.entries = append(m.entries, &raft.Log{Index: index, Term: m.term, Type: raft.LogType(size % 6), Data: bytes.Repeat([]byte{byte(index + m.term)}, size)})
	}
	check(t, m.log.StoreLogs(m.entries[from:]))
}

func (m *logModel) overrule(t *rapid.T) {
	if m.first >= m.last() {
		t.Skip()
	}
	from := rapid.Uint64Range(m.first+1, m.last()).Draw(t, "from")
	check(t, m.log.DeleteRange(from, m.last()))
	m.entries, m.term = m.entries[:from-1], m.term+1
}

func (m *logModel) truncate(t *rapid.T) {
	below := rapid.Uint64Range(0, m.last()+2).Draw(t, "below")
	m.log.Truncate(keyspace.Index(below))
	m.first = max(m.first, min(below, m.last()))
}

func (m *logModel) crash(t *rapid.T) {
	m.store.crash()
	m.log = m.store.OpenLog(2, 1)
	// A truncation is not synced, so the log may begin earlier again.
	first, err := m.log.FirstIndex()
	check(t, err)
	m.first = min(m.first, max(first, 1))
}

func (m *logModel) compare(t *rapid.T) {
	first, _ := m.log.FirstIndex()
	if last, term := m.log.Last(); first != m.first || uint64(last) != m.last() || uint64(term) != m.entries[m.last()-1].Term {
		t.Fatalf("the log is %d to %d, ending in term %d; want %d to %d", first, last, term, m.first, m.last())
	}
	var size int64
	for index := m.last() + 1; index > 0; index-- {
		var got raft.Log
		err := m.log.GetLog(index, &got)
		if index < m.first || index > m.last() {
			if err != raft.ErrLogNotFound { //nolint:errorlint // raft compares it just so
				t.Fatalf("entry %d, outside the log: %v", index, err)
			}
			continue
		}
		want := m.entries[index-1]
		if err != nil || got.Index != index || got.Term != want.Term || got.Type != want.Type || !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("entry %d is %+v (%v), want %+v", index, got, err, want)
		}
		size += int64(len(want.Data) + entryOverheadBytes)
		if at := keyspace.Index(index); m.log.BytesFrom(at) != size || m.log.Fitting(size) != at {
			t.Fatalf("from entry %d the log has %d bytes, want %d; those fit from %d", index, m.log.BytesFrom(at), size, m.log.Fitting(size))
		}
	}
	if m.log.Bytes() != size {
		t.Fatalf("the log has %d bytes, want %d", m.log.Bytes(), size)
	}
}

func TestLogBehavesLikeASliceThroughCrashes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &logModel{store: newCrashable(t), first: 1, term: 1}
		m.log = m.store.OpenLog(2, 1)
		check(t, m.store.OpenLog(2, 2).StoreLog(&raft.Log{Index: 1, Term: 99})) // a neighbour on disk
		m.append(t)
		crashes := 0
		t.Repeat(map[string]func(*rapid.T){
			"": m.compare, "append": m.append, "overrule": m.overrule, "truncate": m.truncate,
			"uncache": func(t *rapid.T) { m.log.Uncache(keyspace.Index(rapid.Uint64Range(0, m.last()+1).Draw(t, "below"))) },
			"crash": func(t *rapid.T) {
				if crashes++; crashes <= 2 { // they are slow
					m.crash(t)
				}
			},
		})
		if _, term := m.store.OpenLog(2, 2).Last(); term != 99 {
			t.Fatal("another replica's log was harmed")
		}
	})
}
