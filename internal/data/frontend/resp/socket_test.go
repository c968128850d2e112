package resp

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestAClientThatNeverReadsIsReadOnlyWithinTheBudget(t *testing.T) {
	const budgetBytes = 4 * allowanceBytes
	client, server := net.Pipe()
	defer client.Close()
	b := new(budget)
	b.free.Store(budgetBytes)
	s, sent := newSocket(server, b), make(chan error)
	go func() { sent <- s.send([]byte("reply")) }()

	// The first write can finish only once the socket reads ahead. The second never can.
	first, err := client.Write(make([]byte, budgetBytes))
	if err != nil {
		t.Fatal(err)
	}
	_ = client.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
	second, err := client.Write(make([]byte, budgetBytes))
	if !errors.Is(err, os.ErrDeadlineExceeded) || second > allowanceBytes {
		t.Errorf("%d bytes past the budget were read (%v)", second, err)
	}

	if _, err := io.ReadFull(client, make([]byte, len("reply"))); errors.Join(err, <-sent) != nil {
		t.Fatal("the reply was not sent")
	}
	if _, err := io.ReadFull(s, make([]byte, first+second)); err != nil {
		t.Error(err)
	}
	if s.close(); b.free.Load() != budgetBytes {
		t.Errorf("%d bytes of the budget are free", b.free.Load())
	}
}
