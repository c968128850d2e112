package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// pair is a network with one connection, from "a" to "b".
type pair struct {
	*Network
	address string
	a, b    net.Conn
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connect(t *testing.T) pair {
	t.Helper()
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	p := pair{Network: must(Listen()), address: listener.Addr().String()}
	p.Up("b", p.address)
	p.a = must(p.Dialer("a")(t.Context(), p.address))
	p.b = must(listener.Accept())
	t.Cleanup(func() {
		p.Close()
		_, _, _ = p.a.Close(), p.b.Close(), listener.Close()
	})
	return p
}

func hear(conn net.Conn, within time.Duration) (string, error) {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	word := make([]byte, 4)
	size, err := io.ReadFull(conn, word)
	return string(word[:size]), err
}

func wantHeard(t *testing.T, conn net.Conn, want string) {
	t.Helper()
	if got, err := hear(conn, time.Minute); got != want {
		t.Fatalf("heard %q, %v; want %q", got, err, want)
	}
}

func fromA(f Flow) bool { return f.From == "a" }

func TestHoldStopsOneDirectionUntilLifted(t *testing.T) {
	p := connect(t)
	rule := &Rule{Matches: fromA, Hold: true}
	lift := p.Impose(rule)
	must(io.WriteString(p.a, "ping"))
	must(io.WriteString(p.b, "pong"))
	wantHeard(t, p.a, "pong")
	if got, err := hear(p.b, 100*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("heard %q, %v through a cut", got, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := p.Dialer("a")(ctx, p.address); err == nil {
		t.Error("a connection was made through a cut")
	}
	lift()
	wantHeard(t, p.b, "ping")
}

func TestResetLosesRepliesThatWereHeld(t *testing.T) {
	p := connect(t)
	rule := &Rule{Matches: func(f Flow) bool { return f.Reply }, Hold: true}
	lift := p.Impose(rule)
	must(io.WriteString(p.a, "ping"))
	wantHeard(t, p.b, "ping")
	must(io.WriteString(p.b, "pong"))
	for rule.Hits() == 0 {
		time.Sleep(time.Millisecond)
	}
	if count := p.Reset(rule.Matches); count != 1 {
		t.Errorf("%d connections were reset; want 1", count)
	}
	lift()
	if got, err := hear(p.a, time.Minute); got != "" || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("heard %q, %v; want a broken connection", got, err)
	}
}

func TestDelayKeepsOrder(t *testing.T) {
	const delay = 50 * time.Millisecond
	p := connect(t)
	p.Impose(&Rule{Matches: fromA, Delay: delay})
	sent := time.Now()
	must(io.WriteString(p.a, "ping"))
	must(io.WriteString(p.a, "more"))
	wantHeard(t, p.b, "ping")
	if took := time.Since(sent); took < delay {
		t.Errorf("it came after %s; want %s at least", took, delay)
	}
	wantHeard(t, p.b, "more")
}

func TestOnlyPartiesThatAreUpCanBeReached(t *testing.T) {
	p := connect(t)
	p.Down("b")
	if _, err := hear(p.a, time.Minute); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the read ended with %v; want a broken connection", err)
	}
	if _, err := p.Dialer("a")(t.Context(), p.address); err == nil {
		t.Error("the proxy connected to an address that is not registered")
	}
}
