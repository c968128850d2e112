package auth

import "errors"

// Mode says how far a node that has certificates insists on them. Nodes in neighbouring modes work
// together, as do Allow and a node without certificates. So three rolling restarts lock an open cluster.
type Mode uint8

const (
	// Require takes only TLS, and only callers with a token or a certificate.
	Require Mode = iota
	// Prefer takes any caller, with TLS or without, and uses TLS to call other nodes.
	Prefer
	// Allow takes any caller, with TLS or without, and calls other nodes without TLS.
	Allow
)

// ModeOff stands in for the name of the mode on a node without certificates.
const ModeOff = "off"

// ModesByStrictness returns the names that a node may report, from the most open to the locked one.
func ModesByStrictness() []string {
	return []string{ModeOff, Allow.String(), Prefer.String(), Require.String()}
}

var modeNames = [...]string{Require: "require", Prefer: "prefer", Allow: "allow"}

func (m Mode) String() string { return modeNames[m] }

// Set implements pflag.Value.
func (m *Mode) Set(text string) error {
	for mode, name := range modeNames {
		if text == name {
			*m = Mode(mode)
			return nil
		}
	}
	return errors.New("it must be allow, prefer or require")
}

// Type implements pflag.Value.
func (*Mode) Type() string { return "mode" }

// Locked reports whether the node refuses callers that have no credentials.
func (g *Guard) Locked() bool { return g != nil && g.config.Mode == Require }

// PartWay reports whether the node has certificates, and still takes callers that have no credentials.
func (g *Guard) PartWay() bool { return g != nil && g.config.Mode != Require }
