package main

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	kernelTimerSlack = 50 * time.Microsecond
	timerSlack       = 250 * time.Microsecond
)

// The main goroutine stays on the first thread until relaxTimers is done. A restart from
// any other would lose what the parent has set on that one, such as its death signal.
func init() { runtime.LockOSThread() }

// relaxTimers lets the kernel wake this process's timers a little late. While any goroutine
// keeps syncing a file, the Go runtime's monitor thread sleeps for only 20 µs at a time,
// which makes more than half of a busy node's context switches.
//
// A thread gets its slack from the one that starts it, and the monitor is running by now.
// So the process sets it and starts over. A slack that the operator has chosen wins.
func relaxTimers() {
	defer runtime.UnlockOSThread()
	if presentSlack() != kernelTimerSlack {
		return
	}
	if unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0) == nil && presentSlack() == timerSlack {
		_ = restart() // if it fails, the node is only slower
	}
}

func presentSlack() time.Duration {
	nanoseconds, _ := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0) // -1 if it fails
	return time.Duration(nanoseconds)
}
