package view

import (
	"bytes"
	"slices"
)

// List returns one page of the keys in [start, end), as the view's writes leave them, and the start of the
// next page or nil. The commit does not check it: like any scan, it is not a snapshot.
func (v *View) List(start, end []byte, limit int) (keys [][]byte, next []byte) {
	if v.err == nil {
		keys, v.err = v.source.List(start, end, limit+1)
	}
	if len(keys) > limit {
		keys, next = keys[:limit], separator(keys[limit-1], keys[limit])
		end = next
	}
	keys = slices.DeleteFunc(keys, v.Written)
	for _, e := range v.order {
		if e.current.Found && bytes.Compare(e.key, start) >= 0 && (len(end) == 0 || bytes.Compare(e.key, end) < 0) {
			keys = append(keys, e.key)
		}
	}
	slices.SortFunc(keys, bytes.Compare)
	return keys, next
}

// separator returns the shortest key that is above one key and not above a later one.
func separator(below, above []byte) []byte {
	shared := 0
	for shared < len(below) && below[shared] == above[shared] {
		shared++
	}
	return above[:shared+1]
}
