package history

import "strings"

// The reads of a backup have one of these as their Via, followed by a number.
const (
	// ViaBackup is for what a chain of backup files holds.
	ViaBackup = "backup"
	// ViaRestore is for what a cluster returned after it had restored such a chain.
	ViaRestore = "restored backup"
)

// Restored reports whether the call read a tenant that was restored from a backup.
func (c Call) Restored() bool { return strings.HasPrefix(c.Via, ViaRestore) }
