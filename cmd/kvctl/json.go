package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// encodeJSON also escapes what JSON allows but a terminal would obey, such as
// the C1 controls. It ends with a newline.
func encodeJSON(value any, indent string) ([]byte, error) {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	safe := make([]byte, 0, raw.Len())
	for _, c := range raw.String() {
		if c >= 0x7f && c <= 0xffff && !strconv.IsGraphic(c) {
			safe = fmt.Appendf(safe, `\u%04x`, c)
		} else {
			safe = utf8.AppendRune(safe, c)
		}
	}
	return safe, nil
}

// keyJSON and valueJSON are embedded wherever JSON carries a key or a value.
type (
	keyJSON struct {
		Key       *string `json:"key,omitempty"`
		KeyBase64 []byte  `json:"key_base64,omitempty"`
	}
	valueJSON struct {
		Value       *string `json:"value,omitempty"`
		ValueBase64 []byte  `json:"value_base64,omitempty"`
	}
)

func jsonKey(key string) keyJSON {
	if utf8.ValidString(key) {
		return keyJSON{Key: &key}
	}
	return keyJSON{KeyBase64: []byte(key)}
}

func jsonValue(value []byte) valueJSON {
	if utf8.Valid(value) {
		return valueJSON{Value: new(string(value))}
	}
	return valueJSON{ValueBase64: value}
}

// each converts a list. The result is never nil, so JSON shows [] and not null.
func each[From, To any](list []From, convert func(From) To) []To {
	converted := make([]To, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

func listJSON[T any](list []T) []T { return append([]T{}, list...) }
