package storage

import "github.com/heatsink-kv/heatsink/storage/internal/files"

// SideFile is a small file in the data directory, outside the engines. It can be read even if
// those no longer open, and it stays when a store is set aside.
type SideFile string

// The side files. The node decides what they hold.
const (
	// MemberFile says which member of which cluster the directory belongs to.
	MemberFile SideFile = labelFile
	// ClockFile holds the cluster's time as the node last knew it.
	ClockFile SideFile = "CLOCK"
	// PeersFile holds how far the node has seen each peer's disk get.
	PeersFile SideFile = "PEERS"
)

const labelFile = "MEMBER"

// WriteFile replaces a side file, durably and all at once.
func (s *Store) WriteFile(name SideFile, content []byte) error {
	return files.Write(s.space.FailingFS(), s.options.Dir, string(name), content)
}

// ReadFile returns a side file, or nil if there is none.
func (s *Store) ReadFile(name SideFile) ([]byte, error) {
	return files.Read(s.options.FS, s.options.Dir, string(name))
}

// ReadLabel returns the MemberFile of a directory that is not open, or nil.
func ReadLabel(options Options) ([]byte, error) {
	return files.Read(options.withDefaults().FS, options.Dir, labelFile)
}
