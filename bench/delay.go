package main

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// linkDelay is how long data takes each way between the nodes of a delayed cluster.
const linkDelay = 20 * time.Millisecond

// relay passes connections on to one node, and delays what goes either way without lowering its
// rate. The node advertises the relay's address, so its peers reach it only through the relay.
type relay struct {
	listener net.Listener
	working  sync.WaitGroup
}

func startRelay(address, node string) (*relay, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	r := &relay{listener: listener}
	r.working.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			callee, err := net.Dial("tcp", node)
			if err != nil {
				_ = caller.Close() // as if the node had refused
				continue
			}
			r.working.Go(func() { copyDelayed(callee, caller) })
			r.working.Go(func() { copyDelayed(caller, callee) })
		}
	})
	return r, nil
}

// stop is called once the node has exited, which ends its connections.
func (r *relay) stop() error {
	defer r.working.Wait()
	return r.listener.Close()
}

// copyDelayed closes to once from has ended and all that it sent has been passed on.
func copyDelayed(to, from net.Conn) {
	type chunk struct {
		data []byte
		due  time.Time
	}
	const mostInFlight, chunkBytes = 4096, 32 << 10
	inFlight := make(chan chunk, mostInFlight)
	go func() {
		defer close(inFlight)
		for buffer := make([]byte, chunkBytes); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			inFlight <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(linkDelay)}
		}
	}()
	for c := range inFlight {
		time.Sleep(time.Until(c.due))
		_, _ = to.Write(c.data) // the copy in the other direction sees a broken connection, and closes from
	}
	_ = to.Close()
}
