// Package redissource reads the strings of a live Redis or Valkey server, for "kvctl import". It changes nothing
// there, holds a bounded amount at a time, and puts no password into any error.
package redissource

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// Server is one database of a server, and how to log in to it.
type Server struct {
	Address  string
	Database int
	TLS      bool

	user, password string
}

var urlBeginning = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+.-]*://|^\s*(?i:redis|valkey)s?:.*@`)

// IsURL reports whether an argument is meant as a URL. It holds for a misspelt one too, which must not be
// shown as the name of a missing file.
func IsURL(argument string) bool { return urlBeginning.MatchString(argument) }

// errBadURL quotes nothing, since any part of a faulty URL may be part of a password.
var errBadURL = errors.New("the URL is not redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], or rediss:// for TLS; " +
	"in a password, write % / ? # as %25 %2F %3F %23")

// Parse reads a URL. It uses otherPassword, if there is one, where the URL has none. Failing that, a user
// without a password is taken for a password, as redis-cli does.
func Parse(text, otherPassword string) (Server, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	if err != nil || u.Hostname() == "" || strings.ContainsAny(text, "?#") {
		return Server{}, errBadURL
	}
	s := Server{Address: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "6379")), TLS: u.Scheme == "rediss" || u.Scheme == "valkeys"}
	database, err := strconv.ParseUint(cmp.Or(strings.TrimPrefix(u.Path, "/"), "0"), 10, 31)
	if err != nil || !s.TLS && u.Scheme != "redis" && u.Scheme != "valkey" {
		return Server{}, errBadURL
	}
	password, hasPassword := u.User.Password()
	s.Database, s.user, s.password = int(database), u.User.Username(), cmp.Or(password, otherPassword)
	if !hasPassword && otherPassword == "" {
		s.user, s.password = "", s.user
	}
	return s, nil
}

// String returns the URL without the user and the password.
func (s Server) String() string {
	u := url.URL{Scheme: "redis", Host: s.Address, Path: strconv.Itoa(s.Database)}
	if s.TLS {
		u.Scheme = "rediss"
	}
	return u.String()
}
