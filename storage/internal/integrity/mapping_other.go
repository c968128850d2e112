//go:build !linux

package integrity

import "github.com/cockroachdb/pebble/v2/vfs"

// mapping is not used on other systems, where a sync of a file need not include stores to its mapping.
type mapping struct{}

func mapFile(vfs.File, int) mapping      { return mapping{} }
func (mapping) store([]byte, int64) bool { return false }
func (mapping) close() error             { return nil }
