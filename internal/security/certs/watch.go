package certs

import (
	"context"
	"log/slog"
	"time"
)

const (
	pollInterval = 500 * time.Millisecond
	// From warnWithin before its certificate expires, a node says so once in warnInterval.
	warnWithin   = 30 * 24 * time.Hour
	warnInterval = 24 * time.Hour
)

// Watch follows the files until ctx ends. Reading them, where notifications would have
// to cope with renames and swapped links, works wherever they are mounted.
func (s *Store) Watch(ctx context.Context, logger *slog.Logger) {
	w := watcher{store: s, logger: logger}
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		w.look(time.Now())
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

type watcher struct {
	store  *Store
	logger *slog.Logger
	// last is what the files held at the look before. They count once they have stood
	// still for two, so that a bundle is not taken while it is being written.
	last       contents
	complained bool // of last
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

// reload tries again at each look, since a certificate may just not be valid yet.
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
