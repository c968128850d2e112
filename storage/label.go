package storage

const labelFile = "MEMBER"

// SetLabel durably keeps a few bytes outside the engines, to be read even if those
// no longer open.
func (s *Store) SetLabel(label []byte) error {
	return writeFile(s.space.impatient(), s.options.Dir, labelFile, label)
}

// ReadLabel returns what SetLabel was last given, or nil.
func ReadLabel(options Options) ([]byte, error) {
	return readFile(options.withDefaults().FS, options.Dir, labelFile)
}
