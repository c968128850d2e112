package faultpipe

import (
	"bufio"
	"encoding/json"
	"io"
	"testing"
	"time"
)

func TestSubjectFollowsOrdersAndExitsWhenTheyEnd(t *testing.T) {
	faults, ordering := io.Pipe()
	hearing, reports := io.Pipe()
	exits := make(chan int, 1)
	order := func(o Faults) { _ = json.NewEncoder(ordering).Encode(o) }
	go order(Faults{ClockOffset: time.Hour, CrashAt: "crash", HoldAt: "hold"})
	receiver := Receive(faults, reports, func(code int) { exits <- code })
	if got := receiver.ClockOffset(); got != time.Hour {
		t.Errorf("the clock is off by %s; want 1h", got)
	}

	if receiver.Reached("other"); len(exits) > 0 {
		t.Fatal("it exited at a point that is not armed")
	}
	receiver.Reached("crash")
	if code := <-exits; code != CrashExitCode {
		t.Errorf("the crash's exit code is %d", code)
	}

	offsetOnRelease := make(chan time.Duration)
	go func() {
		receiver.Reached("hold")
		offsetOnRelease <- receiver.ClockOffset()
	}()
	if line, _ := bufio.NewReader(hearing).ReadString('\n'); line != "hold\n" {
		t.Errorf("it reported %q", line)
	}
	order(Faults{ClockOffset: time.Minute, HoldAt: "hold"})
	order(Faults{ClockOffset: time.Second})
	if got := <-offsetOnRelease; got != time.Second {
		t.Errorf("it went on under the orders with offset %s, which still held it", got)
	}

	_ = ordering.Close()
	if code := <-exits; code != 1 {
		t.Errorf("without a harness the exit code is %d; want 1", code)
	}
}
