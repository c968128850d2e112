package workload

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

func (s *memoryStore) Commit(ctx context.Context, tenant string, txn Txn) (left int64, applied bool, err error) {
	add := func(key string, delta int64) int64 {
		value := parseCount(s.values[key]) + delta
		s.values[key] = strconv.AppendInt(nil, value, 10)
		return value
	}
	for s.fault == "always conflicts" {
		if time.Sleep(s.delay); RunIsOver(ctx) {
			return 0, false, ErrGaveUp
		}
	}
	err = s.call(ctx, tenant, txn.From+" "+txn.To, func() {
		s.changes++
		once := func(fault string) bool { return s.fault == fault+" one transaction" && s.changes == 500 }
		if applied = !once("refuses"); !applied {
			return
		}
		switch left = add(txn.From, -txn.Amount); {
		case once("tears"):
		case txn.Order != nil:
			s.values[txn.To] = txn.Order
		default:
			add(txn.To, txn.Amount)
		}
		if once("misreports") {
			left++
		}
	})
	return left, applied, err
}

func TestFaultyTransactionsAreCaught(t *testing.T) {
	for _, test := range []struct{ workload, fault, want string }{
		{"checkout", "tears one transaction", "orders"},
		{"checkout", "refuses one transaction", "run out"},
		{"checkout", "misreports one transaction", "key/00000062"},
		{"transfer", "tears one transaction", "add up to at least"},
		{"transfer", "refuses one transaction", "run out"},
	} {
		r := drive(t, builtIn(t, test.workload, MinKeys), newMemoryStore(), 10*time.Millisecond, test.fault, briefly)
		if r.Wrong == 0 || r.Errors != 0 || !strings.Contains(r.FirstWrong, test.want) {
			t.Errorf("%s on a store that %s: %d wrong (%s), %d errors", test.workload, test.fault, r.Wrong, r.FirstWrong, r.Errors)
		}
	}
}

func TestHalfOfATransferWithAnUnknownOutcomeIsCaught(t *testing.T) {
	w, s := builtIn(t, "transfer", MinKeys), newMemoryStore()
	r := drive(t, w, s, time.Millisecond, "refuses", briefly)
	s.fault, s.values[w.Keys()[0]] = "", strconv.AppendInt(nil, ample-1, 10)
	if w.Audit(t.Context(), s, &r); r.Wrong != 1 || !strings.Contains(r.FirstWrong, "changed by -1") {
		t.Errorf("%d wrong: %s", r.Wrong, r.FirstWrong)
	}
}

func TestATransactionThatNeverWinsEndsWithTheRun(t *testing.T) {
	r := drive(t, builtIn(t, "checkout", MinKeys), newMemoryStore(), time.Millisecond, "always conflicts", briefly)
	if r.Refused != int64(briefly.Callers) || r.Operations+r.Errors+r.Wrong != 0 {
		t.Errorf("%d operations and %+v", r.Operations, r.Failures)
	}
}

func TestEveryTransactionCrossesTheMiddleCut(t *testing.T) {
	for _, name := range []string{"checkout", "transfer"} {
		w, s := builtIn(t, name, MinKeys+1), newMemoryStore()
		drive(t, w, s, 10*time.Millisecond, "", Options{Duration: time.Second, Callers: 16, Even: true})
		_, middle := w.Cut(1, 2)
		for _, call := range s.calls {
			if from, to, _ := strings.Cut(call, " "); from != "scan" && from < middle == (to < middle) {
				t.Fatalf("%s: %q and %q are on one side of %q", name, from, to, middle)
			}
		}
		var cuts []string
		for part := 1; part < 12; part++ {
			_, key := w.Cut(part, 12)
			cuts = append(cuts, key)
		}
		if !w.crosses || !slices.IsSorted(cuts) || !slices.Contains(cuts, middle) {
			t.Errorf("%s is cut at %q, and in the middle at %q", name, cuts, middle)
		}
	}
}

func TestOrdersFromBeforeALoadAreNotHeldAgainstItsStock(t *testing.T) {
	w, s := builtIn(t, "checkout", MinKeys), newMemoryStore()
	for round := range 2 {
		if r := drive(t, w, s, 10*time.Millisecond, "", briefly); r.Wrong+r.Errors > 0 || r.Operations == 0 {
			t.Fatalf("round %d: %d operations and %+v", round, r.Operations, r.Failures)
		}
	}
}
