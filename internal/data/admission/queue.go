package admission

import (
	"container/heap"
	"container/list"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

const (
	// quantum is the work that a flow may do in one turn.
	quantum work = 4
	// waiterBytes is about what it takes to keep an operation waiting, beyond its own size.
	waiterBytes = 768
)

// queue is a fair queue over a tree of flows: tenants, their callers, and those callers' keys. The
// flows of each level take turns by deficit round robin. So the flow with the most waiting delays only
// itself, and it is the one that loses operations when there are too many. The zero value is empty.
type queue struct {
	root  flow
	count int
	bytes int64
}

type flow struct {
	name    string
	parent  *flow
	waiting work

	// credit is what is left of the flow's turn. place is its element in its parent's line,
	// and rank its index in its parent's bySize.
	credit work
	place  *list.Element
	rank   int

	// line holds the child flows in the order of their turns or, for a key, its waiters.
	line     list.List
	children map[string]*flow
	bySize   largestFirst
}

func (q *queue) push(w *waiter) {
	f := &q.root
	f.waiting += w.pass.work
	for _, name := range [...]string{w.Op.Tenant, w.Caller, string(w.Op.Key)} {
		f = f.child(name)
		f.waiting += w.pass.work
		heap.Fix(&f.parent.bySize, f.rank)
	}
	f.line.PushBack(w)
	q.count, q.bytes = q.count+1, q.bytes+int64(operation.Weight(w.Op)+waiterBytes)
}

func (f *flow) child(name string) *flow {
	if f.children == nil {
		f.children = map[string]*flow{}
	}
	c := f.children[name]
	if c == nil {
		c = &flow{name: name, parent: f, credit: quantum}
		f.children[name], c.place = c, f.line.PushBack(c)
		heap.Push(&f.bySize, c)
	}
	return c
}

// pop takes the operation whose turn it is. The queue must not be empty.
func (q *queue) pop() *waiter {
	key := q.root.inTurn().inTurn().inTurn()
	w := q.remove(key, key.line.Front())
	for f := key; f != nil; f = f.parent {
		f.credit -= w.pass.work
	}
	return w
}

func (f *flow) inTurn() *flow {
	for {
		c, _ := f.line.Front().Value.(*flow)
		if c.credit > 0 {
			return c
		}
		c.credit += quantum
		f.line.MoveToBack(c.place)
	}
}

// evict takes the newest operation of the largest flow, and says what crowds the queue.
func (q *queue) evict() (*waiter, Scope) {
	caller := q.root.largest().largest()
	key, crowd := caller.largest(), caller.crowd()
	return q.remove(key, key.line.Back()), crowd
}

func (q *queue) remove(key *flow, e *list.Element) *waiter {
	w, _ := key.line.Remove(e).(*waiter)
	for f := key; f != nil; f = f.parent {
		switch f.waiting -= w.pass.work; {
		case f.parent == nil:
		case f.waiting > 0:
			heap.Fix(&f.parent.bySize, f.rank)
		default:
			heap.Remove(&f.parent.bySize, f.rank)
			f.parent.line.Remove(f.place)
			delete(f.parent.children, f.name)
		}
	}
	q.count, q.bytes = q.count-1, q.bytes-int64(operation.Weight(w.Op)+waiterBytes)
	return w
}

func (f *flow) largest() *flow { return f.bySize[0] }

// large reports whether the flow exists, and has at least half as much waiting as its largest sibling.
func (f *flow) large() bool { return f != nil && 2*f.waiting >= f.parent.largest().waiting }

// most reports whether a flow has more than its siblings together.
func (f *flow) most() bool { return 2*f.waiting > f.parent.waiting }

// crowd returns the narrowest scope that explains a caller's part of the queue.
func (f *flow) crowd() Scope {
	s := Scope{Tenant: keyspace.Tenant(f.parent.name)}
	if key := f.largest(); key.most() && key.line.Len() > 1 && key.name != "" {
		s.Key = key.name
	} else if f.most() {
		s.Caller = f.name
	}
	return s
}

// crowds reports whether an operation would add to what crowds the queue, and what that is.
func (q *queue) crowds(r Request) (Scope, bool) {
	tenant := q.root.children[r.Op.Tenant]
	if !tenant.large() || !tenant.children[r.Caller].large() {
		return Scope{}, false
	}
	crowd := tenant.children[r.Caller].crowd()
	return crowd, crowd.holds(r)
}

// apart reports whether an operation has no part in the cause of the queue. That is so if its tenant
// has nothing waiting, or if most of what the tenant has waiting belongs to one other caller or key.
func (q *queue) apart(r Request) bool {
	tenant := q.root.children[r.Op.Tenant]
	if tenant == nil {
		return true
	}
	caller := tenant.children[r.Caller]
	if caller == nil {
		return tenant.largest().most()
	}
	return caller.largest().most() && caller.children[string(r.Op.Key)] == nil
}

// largestFirst is a heap of flows, ordered by the work that they have waiting.
type largestFirst []*flow

func (h *largestFirst) Len() int           { return len(*h) }
func (h *largestFirst) Less(i, j int) bool { return (*h)[i].waiting > (*h)[j].waiting }

func (h *largestFirst) Swap(i, j int) {
	flows := *h
	flows[i], flows[j] = flows[j], flows[i]
	flows[i].rank, flows[j].rank = i, j
}

func (h *largestFirst) Push(x any) {
	f, _ := x.(*flow)
	f.rank, *h = len(*h), append(*h, f)
}

func (h *largestFirst) Pop() any {
	last := len(*h) - 1
	f := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return f
}
