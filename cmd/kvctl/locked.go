package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/heatsink-kv/heatsink/internal/security/auth"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// maxShownCallers bounds the lines that name open callers. JSON has them all.
const maxShownCallers = 20

type openCallerJSON struct {
	Host     string `json:"host"`
	Protocol string `json:"protocol"`
	Lacks    string `json:"lacks"`
}

func jsonOpenCaller(c *pb.OpenCaller) openCallerJSON {
	return openCallerJSON{c.GetHost(), c.GetProtocol(), c.GetLacks()}
}

// nodesByMode returns the ids of the nodes in each TLS mode. It leaves out the nodes that have not said.
func nodesByMode(s *pb.StatusResponse) map[string][]string {
	nodes := map[string][]string{}
	for _, node := range s.GetNodes() {
		if mode := node.GetSecurity().GetTlsMode(); mode != "" {
			nodes[mode] = append(nodes[mode], id(node.GetId()))
		}
	}
	return nodes
}

// isLocked reports whether every node is known to refuse callers that have no credentials.
func isLocked(s *pb.StatusResponse) bool {
	return len(s.GetNodes()) > 0 && len(nodesByMode(s)[auth.Require.String()]) == len(s.GetNodes())
}

// openLines warns of a cluster that has certificates and is not locked yet, and names those who rely on that.
func openLines(w io.Writer, s *pb.StatusResponse) {
	nodes := nodesByMode(s)
	if len(nodes) == 0 || len(nodes) == 1 && (nodes[auth.ModeOff] != nil || nodes[auth.Require.String()] != nil) {
		return
	}
	var modes, callers []string
	for _, mode := range auth.ModesByStrictness() {
		if ids := nodes[mode]; len(ids) == 1 {
			modes = append(modes, mode+" on node "+ids[0])
		} else if len(ids) > 1 {
			modes = append(modes, mode+" on nodes "+strings.Join(ids, ", "))
		}
	}
	linef(w, "  STILL OPEN to callers without TLS or a token: --tls-mode is %s", strings.Join(modes, "; "))
	for _, node := range s.GetNodes() {
		for _, caller := range node.GetSecurity().GetOpenCallers() {
			lacks := "TLS"
			if caller.GetLacks() != "tls" {
				lacks = "a token"
			}
			callers = append(callers, fmt.Sprintf("%s (%s) without %s", caller.GetHost(), caller.GetProtocol(), lacks))
		}
	}
	slices.Sort(callers)
	callers = slices.Compact(callers)
	for _, caller := range callers[:min(len(callers), maxShownCallers)] {
		linef(w, "  called in the last minute: %s", caller)
	}
	if more := len(callers) - maxShownCallers; more > 0 {
		linef(w, "  and %d more, which -o json lists", more)
	}
}
