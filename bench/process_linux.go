package main

import "syscall"

// dieWithParent leaves no node behind, even if the benchmark is killed. In a
// group of its own, a node does not take the benchmark's Ctrl-C for itself.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}
