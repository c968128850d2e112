package main

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/client"
)

type exitCode int

const (
	exitDone    exitCode = 0
	exitNo      exitCode = 1 // key not found, condition not met or check failed
	exitUsage   exitCode = 2
	exitRefused exitCode = 3 // or unreachable
	exitUnknown exitCode = 4 // the change may or may not have been made
)

type exitError struct {
	code exitCode
	err  error // nil if the output has said it all
}

func (e *exitError) Error() string {
	if e.err == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.err.Error()
}

func (e *exitError) Unwrap() error { return e.err }

func exit(code exitCode, err error) error { return &exitError{code, err} }

func usagef(format string, args ...any) error { return exit(exitUsage, fmt.Errorf(format, args...)) }

// finish reports a command's error, if any, and returns its exit code.
func (o *output) finish(err error) exitCode {
	o.clearProgress()
	if err == nil {
		return exitDone
	}
	code := exitCodeOf(err)
	if explicit, ok := errors.AsType[*exitError](err); ok && explicit.err == nil {
		return code
	}
	o.notef("kvctl: %s", err)
	if o.json() && !o.printed {
		_ = o.print(struct { // stderr has the message, should stdout be broken
			Error    string   `json:"error"`
			ExitCode exitCode `json:"exit_code"`
		}{err.Error(), code}, nil)
	}
	return code
}

func exitCodeOf(err error) exitCode {
	var explicit *exitError
	switch {
	case errors.As(err, &explicit):
		return explicit.code
	case errors.Is(err, client.ErrUnknownOutcome):
		return exitUnknown
	case errors.Is(err, client.ErrInvalid):
		return exitUsage
	case errors.Is(err, client.ErrNotFound), errors.Is(err, client.ErrVersionMismatch),
		errors.Is(err, client.ErrNotANumber), errors.Is(err, client.ErrOutOfRange):
		return exitNo
	}
	return exitRefused
}

// adminError turns the error of an Admin call into a message and an exit code. If a call that
// changes the cluster got no answer, its outcome is unknown.
func (c *connector) adminError(err error, kind callKind) error {
	s, isStatus := status.FromError(err)
	if err == nil || !isStatus {
		return err
	}
	message := s.Message()
	switch s.Code() {
	case codes.InvalidArgument:
		return exit(exitUsage, errors.New(message))
	case codes.NotFound, codes.FailedPrecondition, codes.AlreadyExists, codes.Aborted, codes.Unavailable, codes.ResourceExhausted, codes.PermissionDenied:
		return exit(exitRefused, errors.New(message))
	case codes.Unauthenticated:
		return exit(exitRefused, fmt.Errorf("%s; see --token and --tls-cert in `kvctl --help`", message))
	case codes.Unimplemented:
		return exit(exitRefused, fmt.Errorf("the server is not a Heatsink node of this version (%s); check --endpoints", message))
	case codes.DeadlineExceeded:
		message = fmt.Sprintf("no answer within %s (--timeout)", c.timeout)
	case codes.Canceled:
		message = "interrupted"
	}
	if kind&changes != 0 {
		return unknownOutcome(message)
	}
	return exit(exitRefused, errors.New(message))
}

func unknownOutcome(why string) error {
	return exit(exitUnknown, fmt.Errorf("%s; the change may still be made, which `kvctl events` will show", why))
}

func interrupted(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// asUsage marks an error, if there is one, as a mistake in the command line.
func asUsage(err error) error {
	if err == nil {
		return nil
	}
	return exit(exitUsage, err)
}
