package archive

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// ErrBadName matches the error of a selection that would give some tenant a name which it cannot have.
var ErrBadName = errors.New("no tenant's name")

// Selection says which tenants of a backup are wanted. The zero value is all of them.
type Selection struct {
	// Only is one tenant, with its numbered tenants.
	Only string
	// As is the name that it gets instead, and its numbered tenants with it.
	As string
	// None is for a restore of just the settings and tokens.
	None bool
}

// nameOf returns the name under which a tenant is restored, if it is.
func (s Selection) nameOf(tenant string) (name string, wanted bool) {
	if owner, _ := keyspace.Tenant(tenant).Owner(); s.None || s.Only != "" && tenant != s.Only && string(owner) != s.Only {
		return "", false
	}
	if s.As == "" {
		return tenant, true
	}
	return s.As + strings.TrimPrefix(tenant, s.Only), true
}

// Checked is the selected tenants of a chain of files, which is known to be restorable.
type Checked struct {
	// The header is the last file's.
	Summary
	// Sizes has the tenants in order, by the names under which they are restored.
	Sizes     []TenantSize
	chain     []*File
	selection Selection
}

// Check verifies a chain: a full backup, and any incremental ones that each build on the file before.
// The chain stands for the moment of its last file. Check calls progress while it reads the files together.
func Check(chain []*File, selection Selection, progress func(Totals)) (*Checked, error) {
	if err := checkLinks(chain); err != nil {
		return nil, err
	}
	c := &Checked{Summary: Summary{Header: chain[len(chain)-1].Header}, chain: chain, selection: selection}
	all, err := c.allSizes(progress)
	if err != nil {
		return nil, err
	}
	for _, size := range all {
		name, wanted := selection.nameOf(size.Name)
		if !wanted {
			continue
		}
		if err := operation.CheckTenant(name); err != nil {
			return nil, fmt.Errorf("tenant %s would be %s, which is %w: %w", size.Name, name, ErrBadName, err)
		}
		c.Sizes = append(c.Sizes, TenantSize{name, size.Keys, size.Bytes})
		c.Totals = Totals{c.Tenants + 1, c.Keys + size.Keys, c.Bytes + size.Bytes}
	}
	if selection.Only != "" && len(c.Sizes) == 0 {
		return nil, unusable("it has no tenant %s", selection.Only)
	}
	return c, nil
}

func checkLinks(chain []*File) error {
	for i, f := range chain {
		base := f.Header.GetBase()
		at := slices.IndexFunc(chain, func(other *File) bool { return bytes.Equal(other.checksum, base.GetChecksum()) })
		switch first := chain[0]; {
		case f.Header.GetClusterId() != first.Header.GetClusterId():
			return unusable("%s is of cluster %s, and %s of cluster %s", first.Name, first.Header.GetClusterId(), f.Name, f.Header.GetClusterId())
		case base == nil && i > 0:
			return unusable("%s is a full backup, so it can only come first", f.Name)
		case base != nil && at < 0:
			return unusable("%s is whole, but builds on a backup as of %s, which is not among the files; name the full backup, and then each later file in order",
				f.Name, base.GetTime().AsTime().Local().Format(time.DateTime))
		case base != nil && at != i-1:
			return unusable("the files are out of order: %s must come right after %s, which it builds on", f.Name, chain[at].Name)
		}
	}
	return nil
}

func (c *Checked) allSizes(progress func(Totals)) (all sizes, err error) {
	if len(c.chain) == 1 {
		return c.chain[0].sizes, nil
	}
	var read Totals
	for part, err := range c.allParts() {
		if err != nil {
			return nil, err
		}
		all.count(part)
		read.count(part)
		progress(read)
	}
	return all, nil
}

func (c *Checked) allParts() partSeq {
	parts := partSeq(c.chain[0].parts)
	if len(c.chain) == 1 {
		return parts
	}
	for _, later := range c.chain[1:] {
		parts = applied(parts, later.parts)
	}
	return verified(parts)
}

// Parts reads the files from their start, and yields the selected tenants as a node would send them.
func (c *Checked) Parts() partSeq {
	return func(yield func(*pb.BackupResponse, error) bool) {
		wanted := true
		for part, err := range c.allParts() {
			if tenant := part.GetTenant(); tenant != nil {
				part, wanted = c.selected(tenant)
			} else if part.GetRecords() == nil {
				wanted = true
			}
			if wanted && !yield(part, err) {
				return
			}
		}
	}
}

// selected gives a copy under another name the layout and the limits of its original. An operator's pin
// and protection were meant for the original alone.
func (c *Checked) selected(tenant *pb.BackupTenant) (part *pb.BackupResponse, wanted bool) {
	name, wanted := c.selection.nameOf(tenant.GetName())
	if name != tenant.GetName() {
		tenant = &pb.BackupTenant{Name: name, Spans: tenant.GetSpans(), Limits: tenant.GetLimits()}
	}
	return &pb.BackupResponse{Part: &pb.BackupResponse_Tenant{Tenant: tenant}}, wanted
}

// OfEverything reports whether the selection is known to be all tenants of a cluster. A file of the
// plain format does not say whether it was taken of one tenant.
func (c *Checked) OfEverything() bool {
	return c.selection == Selection{} && c.Header.GetOnly() == "" && c.chain[len(c.chain)-1].format != plainFormat
}

// absent returns the numbered tenants of the chosen tenant that had no keys at the backup point. A file
// that lacks the tenant itself may be a backup of one numbered tenant, and so says nothing of the others.
func (c *Checked) absent() (names []string) {
	lacks := func(tenant keyspace.Tenant) (string, bool) {
		name, _ := c.selection.nameOf(string(tenant))
		return name, !slices.ContainsFunc(c.Sizes, func(size TenantSize) bool { return size.Name == name })
	}
	only := keyspace.Tenant(c.selection.Only)
	if _, lacking := lacks(only); lacking {
		return nil
	}
	for _, tenant := range only.Numbered() {
		// A tenant that is restored as a numbered one has no names for its own.
		if name, lacking := lacks(tenant); lacking && operation.CheckTenant(name) == nil {
			names = append(names, name)
		}
	}
	return names
}
