// Package reason holds, as data, the planner's reasons for taking or refusing a step, and
// is the one place that puts them into words.
//
// A reason is a struct whose fields are the figures, nodes, keys and tenant that the planner
// saw. It stays data until Text is called, and Text shows every key through a function that
// the caller supplies, so keys can be hidden without parsing English. The package decides
// nothing, and does not say how a reason is stored: records and events hold its text.
package reason

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

// Reason says why a step is taken, in full sentences, or why it is not, in a clause that
// can follow "because".
type Reason interface {
	// template returns the wording, in which {Name} stands for the field of that name.
	template() string
}

// Verbatim is a reason that is already in words, such as that of an operator's step or of
// a step that was read back from its record. Text cannot hide the keys in it.
type Verbatim string

func (v Verbatim) template() string { return string(v) }

// Fixed is a reason that has no figures. Each is a constant of this package.
type Fixed string

func (f Fixed) template() string { return string(f) }

var placeholder = regexp.MustCompile(`\{[A-Z]\w*\}`)

// Text puts a reason into words, and calls showKey for every key in it. The text of a nil
// reason is empty.
func Text(r Reason, showKey func(keyspace.Address) string) string {
	if r == nil {
		return ""
	}
	fields := reflect.ValueOf(r)
	if fields.Kind() != reflect.Struct {
		return r.template()
	}
	return strings.TrimSpace(placeholder.ReplaceAllStringFunc(r.template(), func(name string) string {
		return show(fields.FieldByName(name[1:len(name)-1]).Interface(), showKey)
	}))
}

// Plain puts a reason into words with its keys shown.
func Plain(r Reason) string { return Text(r, ShowKey) }

// Sprintf is fmt.Sprintf for text that is shown at once and never stored as a Reason, such as
// an explanation. Its only verb is %s, which shows a value as a reason's field would be shown.
func Sprintf(format string, values ...any) string {
	shown := make([]any, len(values))
	for i, value := range values {
		shown[i] = show(value, ShowKey)
	}
	return fmt.Sprintf(format, shown...)
}

// Join joins those sentences that are not empty.
func Join(sentences ...string) string {
	return strings.Join(slices.DeleteFunc(sentences, func(s string) bool { return s == "" }), " ")
}
