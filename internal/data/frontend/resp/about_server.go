package resp

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/operation"
	"github.com/heatsink-kv/heatsink/internal/version"
)

var configCommands = subcommands{"get": {-3, on(aboutServerOf, aboutServer.config)}, "help": {2, help("GET <pattern> [<pattern> ...]")}}

// aboutServer answers CONFIG GET and INFO.
type aboutServer struct {
	server *Server
	// address is the one that the client has connected to.
	address net.Addr
}

func aboutServerOf(c *conn) aboutServer { return aboutServer{c.server, c.socket.LocalAddr()} }

func (a aboutServer) config(args command.Args) wire.Reply {
	var pairs []wire.Reply
	for _, setting := range [][2]string{
		{"appendfsync", "always"}, {"appendonly", "yes"}, {"cluster-enabled", "no"}, {"databases", strconv.Itoa(keyspace.Databases)},
		{"maxclients", fmt.Sprint(a.server.maxConnections())}, {"maxmemory", "0"}, {"maxmemory-policy", "noeviction"}, {"notify-keyspace-events", ""},
		{"proto-max-bulk-len", strconv.Itoa(operation.MaxValueBytes)}, {"save", ""}, {"timeout", "0"},
	} {
		if slices.ContainsFunc(args[2:], func(pattern []byte) bool { return command.Matches([]byte(lower(pattern)), []byte(setting[0])) }) {
			pairs = append(pairs, wire.Bulk(setting[0]), wire.Bulk(setting[1]))
		}
	}
	return wire.Map(pairs...)
}

func (a aboutServer) info(args command.Args) wire.Reply {
	s := a.server
	_, port, _ := net.SplitHostPort(a.address.String())
	uptime, loading := time.Since(s.started), wire.Flag(s.backend.Load() == nil).Number
	wants := func(names ...string) bool {
		return slices.ContainsFunc(args[1:], func(arg []byte) bool { return slices.Contains(names, lower(arg)) })
	}
	var sections []string
	for _, section := range [][2]string{
		{"Server", fmt.Sprintf("redis_version:%s server_name:heatsink heatsink_version:%s redis_mode:standalone arch_bits:%d process_id:%d tcp_port:%s "+
			"uptime_in_seconds:%d uptime_in_days:%d", command.RedisVersion, version.This.Version, strconv.IntSize, os.Getpid(), port, uptime/time.Second, uptime/(24*time.Hour))},
		{"Clients", fmt.Sprintf("connected_clients:%d maxclients:%d blocked_clients:0", s.config.Counts.Connections.Load(), s.maxConnections())},
		{"Memory", "maxmemory:0 maxmemory_policy:noeviction"},
		{"Persistence", fmt.Sprintf("loading:%d aof_enabled:1", loading)},
		{"Stats", fmt.Sprintf("total_connections_received:%d total_commands_processed:%d evicted_keys:0", s.lastID.Load(), s.config.Counts.Commands.Load())},
		{"Replication", "role:master connected_slaves:0"},
		{"Cluster", "cluster_enabled:0"},
		{"Keyspace", ""},
	} {
		if len(args) == 1 || wants("all", "default", "everything", strings.ToLower(section[0])) {
			sections = append(sections, strings.Join(append([]string{"# " + section[0]}, strings.Fields(section[1])...), "\r\n")+"\r\n")
		}
	}
	return wire.Verbatim(strings.Join(sections, "\r\n"))
}
