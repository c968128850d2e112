package redact

import (
	"context"
	"log/slog"
)

// Logger returns one that leaves keys out of its lines whenever on says so. Attributes
// given to With outlast any setting, so they never show a key.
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
	redacted := slog.NewRecord(record.Time, record.Level, withoutKeys(record.Message), record.PC)
	for a := range record.Attrs {
		redacted.AddAttrs(attr(a))
	}
	return h.Handler.Handle(ctx, redacted)
}

func (h handler) WithAttrs(all []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs(all)), h.on}
}

func (h handler) WithGroup(name string) slog.Handler { return handler{h.Handler.WithGroup(name), h.on} }

func attrs(all []slog.Attr) []slog.Attr {
	redacted := make([]slog.Attr, len(all))
	for i, a := range all {
		redacted[i] = attr(a)
	}
	return redacted
}

// attr keeps the type of a value that holds no key.
func attr(a slog.Attr) slog.Attr {
	value := a.Value.Resolve()
	if value.Kind() == slog.KindGroup {
		return slog.GroupAttrs(a.Key, attrs(value.Group())...)
	}
	if bytes, ok := value.Any().([]byte); ok {
		return slog.String(a.Key, Digest(bytes))
	}
	if text := value.String(); withoutKeys(text) != text {
		return slog.String(a.Key, withoutKeys(text))
	}
	return a
}
