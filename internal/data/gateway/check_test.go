package gateway

import (
	"testing"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func TestAPutCannotStandForOtherCalls(t *testing.T) {
	op := &peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: []byte("k"), Writer: 1, Sequence: 1, Absorbed: 7}
	if err := checkStreamed(op, time.Now()); err != nil || op.Absorbed != 0 {
		t.Errorf("the check left %v (%v)", op, err)
	}
}

// A limit charges a combined operation in full, so a sender could otherwise put its tenant into debt for days.
func TestACombinedGetStandsForNoMoreThanOneRequestCouldHold(t *testing.T) {
	plain := &peerpb.Op{Kind: pb.Kind_KIND_GET, Key: []byte("k"), Combined: true, Absorbed: maxAbsorbed}
	if err := checkStreamed(plain, time.Now()); err != nil || !plain.Combined || plain.Absorbed >= operation.MaxStreamOps {
		t.Errorf("the check left %v (%v)", plain, err)
	}
	// The read of a stripe goes ahead without tokens, and is charged afterwards.
	stripe := &peerpb.Op{Kind: pb.Kind_KIND_GET, Key: []byte("k"), Lane: uint32(keyspace.FirstStripe), Generation: 1, Combined: true, Absorbed: 1000}
	if err := checkStreamed(stripe, time.Now()); err != nil || stripe.Combined {
		t.Errorf("the check left %v (%v)", stripe, err)
	}
}
