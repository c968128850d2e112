package main

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestARelayDelaysEachWriteWithoutHoldingUpTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sender, from := net.Pipe()
		to, receiver := net.Pipe()
		go copyDelayed(to, from)
		began := time.Now()
		for _, text := range []string{"a", "b", "c"} {
			if _, err := io.WriteString(sender, text); err != nil {
				t.Fatal(err)
			}
		}
		_ = sender.Close()
		if got, err := io.ReadAll(receiver); err != nil || string(got) != "abc" || time.Since(began) != linkDelay {
			t.Errorf("%q came after %s: %v", got, time.Since(began), err)
		}
	})
}
