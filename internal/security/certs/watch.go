package certs

import (
	"context"
	"log/slog"
	"time"

	"github.com/heatsink-kv/heatsink/internal/syncx"
)

const (
	pollInterval = 500 * time.Millisecond
	// A node whose certificate expires within warnWithin logs a warning at every warnInterval.
	warnWithin   = 30 * 24 * time.Hour
	warnInterval = 24 * time.Hour
)

// Watch reloads the files when they change, until ctx ends. It polls them, which works however they
// are mounted. File notifications would have to cope with renames and swapped symbolic links.
func (s *Store) Watch(ctx context.Context, logger *slog.Logger) {
	w := watcher{store: s, logger: logger}
	for w.look(time.Now()); syncx.Sleep(ctx, pollInterval); {
		w.look(time.Now())
	}
}

type watcher struct {
	store  *Store
	logger *slog.Logger
	// last is what the files held at the previous poll. New contents are used only once two polls
	// in a row have seen them, so that a bundle is never loaded while it is being written.
	last       contents
	complained bool // set once an error has been logged for last
	warned     time.Time
}

func (w *watcher) look(now time.Time) {
	held, err := w.store.files.read()
	if held != w.last {
		w.last, w.complained = held, false
	} else if held != w.store.current.Load().contents {
		w.reload(held, err)
	}
	if expiry := w.store.Expiry(); expiry.Sub(now) < warnWithin && now.Sub(w.warned) >= warnInterval {
		w.warned = now
		w.logger.Warn("this node's certificate is running out; renew it with `kvctl cert create`", "file", w.store.files.Cert, "expires", expiry)
	}
}

// reload is repeated at each poll until it succeeds, since a certificate may just not be valid yet.
func (w *watcher) reload(held contents, err error) {
	if err == nil {
		err = w.store.adopt(held)
	}
	switch {
	case err == nil:
		w.logger.Info("reloaded the certificates", "expires", w.store.Expiry())
	case !w.complained:
		w.complained = true
		w.logger.Error("the certificate files have changed but cannot be used; the last good ones stay in force", "error", err)
	}
}
