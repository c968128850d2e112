package main

import (
	"os"
	"syscall"
)

// restart replaces the process with a new run of its own command line. The process
// id stays, so a service manager sees nothing of it. It returns only if that fails,
// as it does on Windows.
func restart() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return syscall.Exec(program, os.Args, os.Environ())
}
