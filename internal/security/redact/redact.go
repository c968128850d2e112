// Package redact puts digests in place of keys, for the redact-keys setting.
//
// The reasons of events keep their keys apart, and Key hides each one. Log lines, error messages
// and the events that protocol 1 stored are finished text, which Quoted deals with. So those who
// write such text have one rule to keep: a key is always quoted, by Address.String or %q.
package redact

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

// Quoted replaces whatever a text quotes, unless the words before the quote say that it is no key.
func Quoted(text string) string {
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

// Key shows an address as Address.String does, with a digest in place of the key.
func Key(address keyspace.Address) string {
	tenant, lane, key := address.Decode()
	if len(key) == 0 {
		return address.String()
	}
	return strings.TrimSuffix(keyspace.Encode(tenant, lane, nil).String(), `""`) + Digest(key)
}

// Fields replaces the keys in an event's key, start and end.
func Fields(event *pb.Event) {
	if len(event.Key) > 0 {
		event.Key = []byte(Digest(event.Key))
	}
	event.Start, event.End = address(event.Start), address(event.End)
}

// address replaces the key in an encoded address, and keeps its tenant and lane.
func address(encoded []byte) []byte {
	tenant, lane, key := keyspace.Address(encoded).Decode()
	if len(key) == 0 {
		return encoded
	}
	return []byte(keyspace.Encode(tenant, lane, []byte(Digest(key))))
}
