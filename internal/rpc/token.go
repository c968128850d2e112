package rpc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink-kv/heatsink/internal/input"
)

const (
	// TokenInterval is how often a client looks for a new secret.
	TokenInterval = time.Second
	askTimeout    = 5 * time.Second
)

// TokenSource holds the secret of a token that may change. If asking for it fails, the last secret
// stays in use. The nil TokenSource stands for a token that never changes, and its secret is empty.
// It is safe for concurrent use, and implements gRPC's PerRPCCredentials.
type TokenSource struct {
	ask    func(context.Context) (string, error)
	secret atomic.Pointer[string]

	// asking is held over each call of ask. It guards asked and answered, and the raising of begun.
	asking *semaphore.Weighted
	// begun numbers those calls. answered is the last one that its caller did not cut short, and asked is when it ended.
	begun    atomic.Uint64
	answered uint64
	asked    time.Time
}

// NewTokenSource asks for the first secret, and fails if there is none.
func NewTokenSource(ctx context.Context, ask func(context.Context) (string, error)) (*TokenSource, error) {
	s := &TokenSource{ask: ask, asking: semaphore.NewWeighted(1)}
	if err := s.update(ctx); err != nil {
		return nil, err
	}
	s.asked = time.Now()
	return s, nil
}

func (s *TokenSource) update(ctx context.Context) error {
	secret, err := s.ask(ctx)
	if secret = strings.TrimSpace(secret); err != nil {
		return err
	} else if secret == "" {
		return errors.New("the token is empty")
	} else if err := checkSecret(secret); err != nil {
		return err
	}
	s.secret.Store(&secret)
	return nil
}

// Secret returns the last secret, without waiting.
func (s *TokenSource) Secret() string {
	if s == nil {
		return ""
	}
	return *s.secret.Load()
}

// Refresh asks for the secret again, unless that was done within maxAge, and returns it. When a secret
// ends, all of a client's streams and watches come here at once. So those that wait together share one answer.
func (s *TokenSource) Refresh(ctx context.Context, maxAge time.Duration) string {
	if s == nil {
		return ""
	}
	if before := s.begun.Load(); s.asking.Acquire(ctx, 1) == nil {
		defer s.asking.Release(1)
		if s.answered <= before { // a call that had begun already may have missed the change
			s.refresh(ctx, maxAge)
		}
	}
	return s.Secret()
}

func (s *TokenSource) refresh(ctx context.Context, maxAge time.Duration) {
	if time.Since(s.asked) < maxAge {
		return
	}
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	number := s.begun.Add(1)
	if err := s.update(limited); err == nil || ctx.Err() == nil { // after an error, the last secret stays
		s.answered, s.asked = number, time.Now()
	}
}

// GetRequestMetadata asks for the secret only if nobody else keeps it fresh, and never waits for another who asks.
func (s *TokenSource) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	if s.asking.TryAcquire(1) {
		s.refresh(ctx, 2*TokenInterval)
		s.asking.Release(1)
	}
	return map[string]string{AuthorizationHeader: BearerScheme + " " + s.Secret()}, nil
}

// RequireTransportSecurity keeps gRPC from sending the secret without TLS.
func (*TokenSource) RequireTransportSecurity() bool { return true }

// TokenFile returns a function for NewTokenSource that reads a secret from a file. It reads a pipe only
// once, since reading it again could block.
func TokenFile(path string) func(context.Context) (string, error) {
	absolute, noDirectory := filepath.Abs(path) // the program may change its directory later
	read := func() (string, error) {
		if noDirectory != nil {
			return "", noDirectory
		}
		text, err := input.ReadFile(absolute)
		if err == nil && strings.TrimSpace(text) == "" {
			err = fmt.Errorf("%s is empty", path)
		}
		return text, err
	}
	if info, err := os.Stat(absolute); err == nil && !info.Mode().IsRegular() {
		read = sync.OnceValues(read)
	}
	return func(context.Context) (string, error) { return read() }
}
