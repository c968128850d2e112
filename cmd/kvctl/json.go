package main

import (
	"unicode/utf8"

	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// These types are embedded wherever JSON carries bytes. Bytes that are not UTF-8 go into the base64
// field.
type (
	keyJSON struct {
		Key       *string `json:"key,omitempty"`
		KeyBase64 []byte  `json:"key_base64,omitempty"`
	}
	valueJSON struct {
		Value       *string `json:"value,omitempty"`
		ValueBase64 []byte  `json:"value_base64,omitempty"`
	}
	prefixJSON struct {
		Prefix       *string `json:"prefix,omitempty"`
		PrefixBase64 []byte  `json:"prefix_base64,omitempty"`
	}
	shardByJSON struct {
		ShardBy       string `json:"shard_by,omitempty"`
		ShardByBase64 []byte `json:"shard_by_base64,omitempty"`
	}
)

func jsonKey(key string) (j keyJSON) {
	j.Key, j.KeyBase64 = bulk.TextOrBytes([]byte(key))
	return j
}

func jsonValue(value []byte) (j valueJSON) {
	j.Value, j.ValueBase64 = bulk.TextOrBytes(value)
	return j
}

func jsonPrefix(prefix []byte) (j prefixJSON) {
	j.Prefix, j.PrefixBase64 = bulk.TextOrBytes(prefix)
	return j
}

func jsonShardBy(separator []byte) shardByJSON {
	if utf8.Valid(separator) {
		return shardByJSON{ShardBy: string(separator)}
	}
	return shardByJSON{ShardByBase64: separator}
}

// each converts a list. The result is never nil, so JSON shows [] and not null.
func each[From, To any](list []From, convert func(From) To) []To {
	return listJSON(slicex.Map(list, convert))
}

func listJSON[T any](list []T) []T { return append([]T{}, list...) }
