package redissource

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Source is a connection to a server, for one goroutine.
type Source struct {
	// Sharded means that the server is a node of a Redis Cluster, and so has only some of its keys.
	Sharded bool
	// OtherDatabases lists the server's other databases that have keys.
	OtherDatabases []int

	conn    redis.Conn
	unwatch func() bool
	left    map[Reason]*Left
}

// Open connects and logs in. The timeout bounds each wait for the server, and the end of ctx closes the connection.
func Open(ctx context.Context, server Server, config *tls.Config, timeout time.Duration) (*Source, error) {
	conn, err := redis.DialContext(ctx, "tcp", server.Address, redis.DialUseTLS(server.TLS), redis.DialTLSConfig(config),
		redis.DialConnectTimeout(timeout), redis.DialTLSHandshakeTimeout(timeout), redis.DialReadTimeout(timeout), redis.DialWriteTimeout(timeout))
	if err != nil {
		return nil, err
	}
	s := &Source{conn: conn, left: map[Reason]*Left{}}
	s.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err = s.logIn(server); err == nil {
		err = s.survey(server.Database)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the connection.
func (s *Source) Close() {
	s.unwatch()
	_ = s.conn.Close() // nothing was changed through it
}

func (s *Source) logIn(server Server) (err error) {
	if server.user != "" {
		_, err = s.conn.Do("AUTH", server.user, server.password)
	} else if server.password != "" {
		_, err = s.conn.Do("AUTH", server.password)
	}
	if refusal, refused := errors.AsType[redis.Error](err); refused {
		// Only the code is shown, since a server that lacks AUTH quotes its arguments.
		code, _, _ := strings.Cut(string(refusal), " ")
		return fmt.Errorf("the server refused the user or the password, with %s", code)
	}
	if err == nil && server.Database != 0 {
		_, err = s.conn.Do("SELECT", server.Database)
	}
	return err
}

var databaseWithKeys = regexp.MustCompile(`(?m)^db(\d+):keys=[1-9]`)

// survey looks for keys that a scan will not find. It finds none if the user may not run INFO.
func (s *Source) survey(database int) error {
	info, err := redis.String(s.conn.Do("INFO"))
	if err != nil && !errors.As(err, new(redis.Error)) {
		return err
	}
	s.Sharded = strings.Contains(info, "\ncluster_enabled:1")
	for _, match := range databaseWithKeys.FindAllStringSubmatch(info, -1) {
		if other, err := strconv.Atoi(match[1]); err == nil && other != database {
			s.OtherDatabases = append(s.OtherDatabases, other)
		}
	}
	return nil
}

// send queues a command. A failure breaks the connection, and so is reported by the next Flush.
func (s *Source) send(command string, args ...any) { _ = s.conn.Send(command, args...) }

func isWrongType(err error) bool {
	refusal, refused := errors.AsType[redis.Error](err)
	return refused && strings.HasPrefix(string(refusal), "WRONGTYPE ")
}
