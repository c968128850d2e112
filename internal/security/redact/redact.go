// Package redact puts digests in place of keys, for the redact-keys setting.
//
// It works on finished text, so that those who write messages have one rule to keep: a
// key is always quoted, by Address.String or %q. Whatever is quoted is taken for a key,
// unless the words before it say that it is something else.
package redact

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// notKeys are the words that come before what is quoted but is no key.
var notKeys = []string{"zone ", "caller ", "Caller ", "token ", "Token ", "connection error: desc = "}

// Digest stands for a key. Whoever knows the key can work it out with sha256sum.
func Digest(key []byte) string {
	sum := sha256.Sum256(key)
	return fmt.Sprintf("sha256:%x", sum[:6])
}

// withoutKeys replaces every quoted key.
func withoutKeys(text string) string {
	var out strings.Builder
	for {
		at := strings.IndexByte(text, '"')
		if at < 0 {
			return out.String() + text
		}
		before := text[:at]
		out.WriteString(before)
		quoted, err := strconv.QuotedPrefix(text[at:])
		if err != nil { // it was cut short, and there is no telling where the key ends
			return out.String() + Digest([]byte(text[at+1:]))
		}
		key, _ := strconv.Unquote(quoted)
		if key == "" || slices.ContainsFunc(notKeys, func(words string) bool { return strings.HasSuffix(before, words) }) {
			out.WriteString(quoted)
		} else {
			out.WriteString(Digest([]byte(key)))
		}
		text = text[at+len(quoted):]
	}
}

// Event returns a copy of an event with no key left in it.
func Event(event *pb.Event) *pb.Event {
	event = proto.CloneOf(event)
	event.Subject, event.Reason = withoutKeys(event.Subject), withoutKeys(event.Reason)
	if len(event.Key) > 0 {
		event.Key = []byte(Digest(event.Key))
	}
	event.Start, event.End = address(event.Start), address(event.End)
	return event
}

// address keeps the tenant and the lane.
func address(encoded []byte) []byte {
	tenant, lane, key := keyspace.Address(encoded).Decode()
	if len(key) == 0 {
		return encoded
	}
	return []byte(keyspace.Encode(tenant, lane, []byte(Digest(key))))
}
