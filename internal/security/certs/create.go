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

// Order is what Create is asked for.
type Order struct {
	// Hosts each get a node's certificate, in place of any that they have.
	Hosts []string
	// Aliases are further names for all of those. Without any, each keeps the ones that it had.
	Aliases []string
	Life    time.Duration
}

// Made is a certificate in a folder, and what Create did about it.
type Made struct {
	Files Files
	// Kind is "ca", or the holder's role.
	Kind   string
	Names  []string
	Expiry time.Time
	Action Action
}

// Action is what Create did about a certificate, as kvctl prints it.
type Action string

const (
	created Action = "created"
	renewed Action = "renewed"
	kept    Action = "kept"
)

var hostName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}(\.[a-z0-9_][a-z0-9_-]{0,62})*$`)

// maxHostBytes leaves room for the rest of a file's name.
const maxHostBytes = 240

// Tidy returns the order with each name once and in its usual form, or an error that
// says what is wrong with it.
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
		hosts = withName(hosts, host)
	}
	return hosts, nil
}

func withName(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

// Create makes a CA unless the folder has one, an admin's certificate unless it has one
// with half of the order's life left, and the nodes'. It never replaces a CA.
func (f Folder) Create(order Order, now time.Time) ([]Made, error) {
	order, err := order.Tidy()
	if err != nil {
		return nil, err
	}
	ca, action, err := f.authority(now)
	if err != nil {
		return nil, err
	}
	admin, err := f.tendAdmin(ca, now, order.Life)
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

func (f Folder) tendAdmin(ca pair, now time.Time, life time.Duration) (Made, error) {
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
	names := []string{host}
	for _, alias := range aliases {
		names = withName(names, alias)
	}
	return names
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
