package operation

import pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"

// Trait is something that the rest of the system needs to know about a kind of operation. Code
// asks for a trait instead of listing kinds, so that a new kind is described in one place.
type Trait uint16

// The traits.
const (
	// Public means that a client may send it.
	Public Trait = 1 << iota
	// Reads means that it changes nothing, and never enters a log.
	Reads
	// Writes means that it goes through its partition's log.
	Writes
	// Grows means that it can create a key or enlarge one, so a lack of space refuses it. Salting
	// does not count, because the delete of a salted counter waits for those steps.
	Grows
	// Collapsible means that one result can answer several that wait for the same key.
	Collapsible
	// Summable means that several for the same key can be sent as one. It is the only kind of
	// write that needs no exact value, so a salted counter can take it at any stripe.
	Summable
	// Combinable means that several that wait for the same key can be sent as one, from whose result
	// each can work out its own.
	Combinable
	// InTxn means that it may be a call of a transaction.
	InTxn
	// Compound means that it is a transaction, which the node that receives it coordinates.
	Compound
)

var traits = [...]Trait{
	pb.Kind_KIND_GET:        Public | Reads | InTxn | Collapsible | Combinable,
	pb.Kind_KIND_SCAN:       Public | Reads,
	pb.Kind_KIND_PUT:        Public | Writes | InTxn | Grows,
	pb.Kind_KIND_DELETE:     Public | Writes | InTxn,
	pb.Kind_KIND_EXPIRE:     Public | Writes | InTxn,
	pb.Kind_KIND_INCREMENT:  Public | Writes | InTxn | Grows | Combinable,
	pb.Kind_KIND_ADD:        Public | Writes | InTxn | Grows | Summable,
	pb.Kind_KIND_CHECK:      Reads | InTxn,
	pb.Kind_KIND_TXN:        Public | Writes | Compound,
	pb.Kind_KIND_READ_TXN:   Public | Reads | Compound,
	pb.Kind_KIND_SALTING:    Writes,
	pb.Kind_KIND_WRITE_STEP: Writes,
	pb.Kind_KIND_READ_STEP:  Reads,
}

// Of reports whether a kind has the trait or, of several, any. A kind that is not known has none.
func (t Trait) Of(kind pb.Kind) bool { return uint(kind) < uint(len(traits)) && traits[kind]&t != 0 }
