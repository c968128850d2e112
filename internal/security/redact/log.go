package redact

import (
	"context"
	"log/slog"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// Logger returns a logger that leaves keys out of its lines whenever on returns true. The attributes
// that are given to With outlast any change of the setting, so they never show a key.
func Logger(logger *slog.Logger, on func() bool) *slog.Logger {
	return slog.New(handler{logger.Handler(), on})
}

type handler struct {
	slog.Handler
	on func() bool
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	if !h.on() {
		return h.Handler.Handle(ctx, record)
	}
	redacted := slog.NewRecord(record.Time, record.Level, Quoted(record.Message), record.PC)
	for a := range record.Attrs {
		redacted.AddAttrs(attr(a))
	}
	return h.Handler.Handle(ctx, redacted)
}

func (h handler) WithAttrs(all []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(slicex.Map(all, attr)), h.on}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.Handler.WithGroup(name), h.on} }

// attr redacts one attribute. A value that holds no key keeps its type.
func attr(a slog.Attr) slog.Attr {
	value := a.Value.Resolve()
	if value.Kind() == slog.KindGroup {
		return slog.GroupAttrs(a.Key, slicex.Map(value.Group(), attr)...)
	}
	if bytes, ok := value.Any().([]byte); ok {
		return slog.String(a.Key, Digest(bytes))
	}
	if text := value.String(); Quoted(text) != text {
		return slog.String(a.Key, Quoted(text))
	}
	return a
}
