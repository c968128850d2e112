// Package reason holds, as data, the reasons for what the cluster does or declines to do, and is
// the one place that puts them into words.
//
// A reason is a struct whose fields are the figures, nodes, keys and tenant that were seen, or a
// Format with its values. It is stored as Parts, which keep the keys apart from the wording. So
// whoever shows a reason can hide its keys without parsing English. The package decides nothing.
package reason

import (
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/security/redact"
)

// Reason says why a step is taken, in full sentences, or why it is not, in a clause that
// can follow "because".
type Reason interface {
	// template returns the wording, in which {Name} stands for the field of that name.
	template() string
}

// Verbatim is text from elsewhere, such as an error message or an event that protocol 1 stored.
// Nothing says where its keys are, so Redacted hides all that it quotes.
type Verbatim string

func (v Verbatim) template() string { return string(v) }

// Fixed is a reason that has no figures. Each is a constant.
type Fixed string

func (f Fixed) template() string { return string(f) }

// formatted is a reason that has a format and values in place of a type of its own.
type formatted struct {
	format string
	values []any
}

func (f formatted) template() string { return f.format }

// Format returns a reason whose wording is a constant format. The only verb is %s, which shows a
// value as a reason's field would be shown. A key must be passed as an Address, never as a string.
func Format(format string, values ...any) Reason { return formatted{format, values} }

// Text puts a reason into words, and calls showKey for every key in it. The text of a nil
// reason is empty.
func Text(r Reason, showKey func(keyspace.Address) string) string {
	return PartsOf(r).text(showKey, func(verbatim string) string { return verbatim })
}

// Redacted puts a reason into words, with a digest in place of each key.
func Redacted(r Reason) string { return PartsOf(r).text(redact.Key, redact.Quoted) }

// Plain puts a reason into words with its keys shown.
func Plain(r Reason) string { return Text(r, ShowKey) }

// Sprintf is Format for text that is shown at once and never stored, such as an explanation.
func Sprintf(format string, values ...any) string { return Plain(Format(format, values...)) }

// Join joins those sentences that are not empty.
func Join(sentences ...string) string {
	return strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
}
