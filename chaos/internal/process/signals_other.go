//go:build !unix

package process

import "syscall"

// Supported says whether processes can be paused and handed sockets on this system.
const Supported = false

const pauseSignal, resumeSignal = syscall.Signal(0), syscall.Signal(0)

func attributes() *syscall.SysProcAttr { return nil }
