package certs

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Order says which certificates Create is to make.
type Order struct {
	// Each of Hosts gets a node's certificate, which replaces any that it has.
	Hosts []string
	// Aliases are further names to put into all those certificates. If there are none, each host keeps its old aliases.
	Aliases []string
	Life    time.Duration
}

// Made describes a certificate in a folder, and says whether Create made it.
type Made struct {
	Files Files
	// Kind is "ca", or the holder's role.
	Kind   string
	Names  []string
	Expiry time.Time
	Action Action
}

// Action says whether Create created, renewed or kept a certificate. kvctl prints it.
type Action string

const (
	created Action = "created"
	renewed Action = "renewed"
	kept    Action = "kept"
)

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*$`)

// maxHostBytes leaves room for the rest of a file's name.
const maxHostBytes = 240

// Tidy validates an order, and returns it with each name listed once and in its canonical form.
func (o Order) Tidy() (tidy Order, err error) {
	switch {
	case len(o.Hosts) == 0:
		return tidy, errors.New("name at least one host")
	case o.Life <= 0:
		return tidy, fmt.Errorf("certificates cannot be valid for %s; it must be above zero", o.Life)
	}
	tidy.Life = o.Life
	if tidy.Hosts, err = tidyHosts(o.Hosts); err == nil {
		tidy.Aliases, err = tidyHosts(o.Aliases)
	}
	return tidy, err
}

func tidyHosts(given []string) ([]string, error) {
	var hosts []string
	for _, host := range given {
		host = strings.ToLower(strings.TrimSpace(host))
		switch ip := net.ParseIP(host); {
		case ip.IsUnspecified():
			return nil, fmt.Errorf("%s is an address to listen on; give one at which the node is reached", host)
		case ip != nil:
			host = ip.String()
		case len(host) > maxHostBytes || !hostName.MatchString(host):
			return nil, fmt.Errorf("%.80q is not a host's name or IP address, without a port", host)
		}
		hosts = append(hosts, host)
	}
	return unique(hosts), nil
}

// unique removes repeated names, and keeps the order of the rest.
func unique(names []string) (kept []string) {
	for _, name := range names {
		if !slices.Contains(kept, name) {
			kept = append(kept, name)
		}
	}
	return kept
}

// Create makes the nodes' certificates. It also makes a CA unless the folder has one, and an admin's
// certificate unless the folder has one with half of the order's life left. It never replaces a CA.
func (f Folder) Create(order Order, now time.Time) ([]Made, error) {
	order, err := order.Tidy()
	if err != nil {
		return nil, err
	}
	ca, action, err := f.authority(now)
	if err != nil {
		return nil, err
	}
	admin, err := f.renewAdmin(ca, now, order.Life)
	if err != nil {
		return nil, err
	}
	made := []Made{f.made(authorityStem, "ca", ca, action), admin}
	for _, host := range order.Hosts {
		node, err := f.issue(ca, nodeStem(host), Node, f.namesFor(host, order.Aliases), now, order.Life)
		if err != nil {
			return nil, err
		}
		made = append(made, node)
	}
	return made, nil
}

func (f Folder) authority(now time.Time) (pair, Action, error) {
	if f.lacks(authorityStem) {
		if err := os.MkdirAll(string(f), 0o700); err != nil {
			return pair{}, "", err
		}
		ca, err := newAuthority(now)
		if err == nil {
			err = f.save(authorityStem, ca)
		}
		return ca, created, err
	}
	ca, err := f.load(authorityStem)
	switch {
	case err != nil:
	case !ca.certificate.IsCA:
		err = errors.New("ca.crt is not a CA's certificate")
	case now.After(ca.certificate.NotAfter):
		err = fmt.Errorf("it expired on %s", ca.certificate.NotAfter.Format(time.DateOnly))
	}
	if err != nil {
		return pair{}, "", fmt.Errorf("the CA in %s cannot sign: %w; put its ca.crt and ca.key back, or name an empty directory for a new CA", f, err)
	}
	return ca, kept, nil
}

func (f Folder) renewAdmin(ca pair, now time.Time, life time.Duration) (Made, error) {
	admin, err := f.load(adminStem)
	if err == nil && admin.certificate.CheckSignatureFrom(ca.certificate) == nil && admin.certificate.NotAfter.Sub(now) > life/2 {
		return f.made(adminStem, string(Admin), admin, kept), nil
	}
	return f.issue(ca, adminStem, Admin, []string{"admin"}, now, life)
}

func (f Folder) namesFor(host string, aliases []string) []string {
	if old, err := readBundle(f.Node(host).Cert); err == nil && len(aliases) == 0 {
		aliases = namesOf(old[0])
	}
	return unique(append([]string{host}, aliases...))
}

func (f Folder) issue(ca pair, stem string, role Role, names []string, now time.Time, life time.Duration) (Made, error) {
	action := renewed
	if f.lacks(stem) {
		action = created
	}
	issued, err := ca.issue(role, names, now, life)
	if err != nil {
		return Made{}, err
	}
	return f.made(stem, string(role), issued, action), f.save(stem, issued)
}

func (f Folder) made(stem, kind string, p pair, action Action) Made {
	return Made{Files: f.files(stem), Kind: kind, Names: namesOf(p.certificate), Expiry: p.certificate.NotAfter, Action: action}
}
