package admission

import (
	"math/rand/v2"
	"testing"
)

func waiting(r Request) *waiter { return &waiter{Request: r, pass: Pass{work: workOf(r.Op)}} }

func TestTheQueueLosesNothingAndKeepsEachFlowInOrder(t *testing.T) {
	for seed := range uint64(20) {
		random, q, model := rand.New(rand.NewPCG(seed, 0)), new(queue), map[Scope][]*waiter{}
		flowOf := func(w *waiter) Scope { return Scope{Prefix: w.Op.Tenant, Caller: w.Caller, Key: string(w.Op.Key)} }
		for step := 0; step < 1000 || q.count > 0; step++ {
			switch choice := random.IntN(10); {
			case step < 1000 && (choice < 6 || q.count == 0):
				w := waiting(write(name("t", random.IntN(3)), name("c", random.IntN(3)), name("k", random.IntN(4)), random.IntN(8<<10)))
				q.push(w)
				model[flowOf(w)] = append(model[flowOf(w)], w)
			case choice < 9:
				w := q.pop()
				if model[flowOf(w)][0] != w {
					t.Fatalf("seed %d, step %d: an operation overtook its like", seed, step)
				}
				model[flowOf(w)] = model[flowOf(w)][1:]
			default:
				most := work(0)
				for _, tenant := range q.root.children {
					most = max(most, tenant.waiting)
				}
				w, _ := q.evict()
				line, left := model[flowOf(w)], work(0)
				if tenant := q.root.children[w.Op.Tenant]; tenant != nil {
					left = tenant.waiting
				}
				if line[len(line)-1] != w || left+w.pass.work != most {
					t.Fatalf("seed %d, step %d: what was evicted is not the newest of the largest tenant", seed, step)
				}
				model[flowOf(w)] = line[:len(line)-1]
			}
		}
		for flow, line := range model {
			if len(line) > 0 {
				t.Errorf("seed %d: %d operations of %+v were lost", seed, len(line), flow)
			}
		}
		if q.bytes != 0 || q.root.waiting != 0 || len(q.root.children) != 0 {
			t.Errorf("seed %d: the empty queue counts %d bytes, %d work and %d tenants", seed, q.bytes, q.root.waiting, len(q.root.children))
		}
	}
}

func TestTenantsGetEqualWorkWhateverTheirCallersAndSizes(t *testing.T) {
	q, done := new(queue), map[string]int{}
	for n := range 1000 {
		q.push(waiting(read("many", name("c", n), name("k", n))))
		q.push(waiting(write("large", "app", "k", 16<<10)))
		q.push(waiting(write("small", "app", "k", 1)))
	}
	for range 1000 {
		w := q.pop()
		done[w.Op.Tenant] += int(w.pass.work)
	}
	wantNear(t, "the work of large writes", done["large"], done["many"], 0.05)
	wantNear(t, "the work of small writes", done["small"], done["many"], 0.05)
}
