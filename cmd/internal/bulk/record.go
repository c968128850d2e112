package bulk

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// Record is one key of a file, within the limits of the API.
type Record struct {
	// Line is the line of the file on which the record begins, or zero if it comes from elsewhere.
	Line  Line
	Key   string
	Value []byte
	// ExpireTime is zero for a key that does not expire.
	ExpireTime time.Time
}

// place names a record in an error.
func (r Record) place() string {
	if r.Line == 0 {
		return fmt.Sprintf("key %.60q", r.Key)
	}
	return fmt.Sprintf("line %d", r.Line)
}

// field is the name of a column, or of a member of a JSON object.
type field string

const (
	key        field = "key"
	value      field = "value"
	expireTime field = "expire_time"
	// version is in what "kvctl scan" prints. It is dropped, since every write gets a new one.
	version field = "version"
)

func (f field) base64() field { return f + "_base64" }

var nameSpellings = strings.NewReplacer(" ", "_", "-", "_")

func fieldNamed(name string) field {
	f := field(nameSpellings.Replace(strings.ToLower(strings.TrimSpace(name))))
	if f == "expiretime" {
		return expireTime
	}
	return f
}

func (f field) known() bool {
	return f == key || f == value || f == expireTime || f == version || f == key.base64() || f == value.base64()
}

// errUnknown refuses an unknown column or member. If it were ignored, a misspelt expire_time would
// make keys last for ever.
func errUnknown(name string) error {
	return fmt.Errorf("%.60q is not key, value or expire_time; rename it, or drop it with --ignore-others", name)
}

// fields is a record as it is written in either format.
type fields map[field]string

func (fs fields) record(line Line) (Record, error) {
	k, badKey := fs.bytes(key)
	v, badValue := fs.bytes(value)
	if err := cmp.Or(badKey, badValue); err != nil {
		return Record{}, err
	}
	if err := operation.CheckOp(&peerpb.Op{Kind: pb.Kind_KIND_PUT, Key: k, Value: v}); err != nil {
		return Record{}, err
	}
	expires, err := parseExpiry(strings.TrimSpace(fs[expireTime]))
	return Record{line, string(k), v, expires}, err
}

func (fs fields) bytes(f field) ([]byte, error) {
	text, hasText := fs[f]
	encoded, hasEncoded := fs[f.base64()]
	switch {
	case hasText && hasEncoded:
		return nil, fmt.Errorf("there is both a %s and a %s", f, f.base64())
	case hasEncoded:
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, fmt.Errorf("%s is not standard, padded base64: %w", f.base64(), err)
		}
		return decoded, nil
	case !hasText:
		return nil, fmt.Errorf("there is no %s", f)
	case !utf8.ValidString(text):
		return nil, errNotText
	}
	return []byte(text), nil
}

func parseExpiry(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	t, err := input.Time(text)
	switch {
	case err != nil:
		return t, fmt.Errorf("expire_time is %.60q; %w", text, err)
	case !t.After(time.Unix(0, 0)) || t.After(time.Unix(0, math.MaxInt64)):
		return t, fmt.Errorf("expire_time is %.60q; it must lie between 1970 and 2262, or be left out for a key that does not expire", text)
	}
	return t, nil
}
