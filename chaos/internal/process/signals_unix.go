//go:build unix

package process

import "syscall"

// Supported says whether processes can be paused and handed sockets on this system.
const Supported = true

const pauseSignal, resumeSignal = syscall.SIGSTOP, syscall.SIGCONT

// attributes gives a node its own process group. A Ctrl-C then reaches the harness
// alone; and should the harness be killed, the system hangs up a node that is paused.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
