package bulk

import (
	"io"
	"time"
	"unicode/utf8"

	"github.com/heatsink-kv/heatsink/internal/plain"
)

// jsonRecord is a record in JSON Lines. Bytes that are not UTF-8 go under the base64 name.
type jsonRecord struct {
	Key         *string   `json:"key,omitempty"`
	KeyBase64   []byte    `json:"key_base64,omitempty"`
	Value       *string   `json:"value,omitempty"`
	ValueBase64 []byte    `json:"value_base64,omitempty"`
	ExpireTime  time.Time `json:"expire_time,omitzero"`
}

// Write writes a record as one line of JSON, from which Read gives back exactly the same.
func Write(w io.Writer, record Record) error {
	l := jsonRecord{ExpireTime: record.ExpireTime.UTC()}
	l.Key, l.KeyBase64 = TextOrBytes([]byte(record.Key))
	l.Value, l.ValueBase64 = TextOrBytes(record.Value)
	encoded, err := plain.JSON(l, "")
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// TextOrBytes returns content as a string if it is UTF-8, and otherwise as bytes, which JSON shows as base64.
func TextOrBytes(content []byte) (*string, []byte) {
	if utf8.Valid(content) {
		return new(string(content)), nil
	}
	return nil, content
}
