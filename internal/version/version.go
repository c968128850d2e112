// Package version says which Heatsink a program is, and which others it can work with.
//
// Each build speaks a range of protocols, and nodes work together if their ranges have one
// in common. A cluster uses one protocol at a time, its active version.
package version

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// These are strings so that the linker can set them. Without that, the version is
// the one that the go command recorded.
var (
	release   = ""
	protocols = "1-2"
)

// Build is one program's version, and the range of protocols that it speaks.
type Build struct {
	Version        string
	Oldest, Newest Protocol
}

// This is the running program.
var This = func() Build {
	version := release
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		version = info.Main.Version
	}
	return Parse(protocols + " " + version)
}()

// Header is the form in which a build travels with each call. It never changes.
func (b Build) Header() string { return fmt.Sprintf("%d-%d %s", b.Oldest, b.Newest, b.Version) }

// Parse reads a Header. Anything else gives a build that speaks no protocol.
func Parse(header string) Build {
	var b Build
	spoken, version, _ := strings.Cut(header, " ")
	if _, err := fmt.Sscanf(spoken, "%d-%d", &b.Oldest, &b.Newest); err != nil {
		return Build{}
	}
	b.Version = version
	return b
}

// Proto returns the build as a message.
func (b Build) Proto() *peerpb.Build {
	return &peerpb.Build{Version: b.Version, OldestProtocol: uint32(b.Oldest), NewestProtocol: uint32(b.Newest)}
}

// From is the reverse of Proto.
func From(b *peerpb.Build) Build {
	return Build{b.GetVersion(), Protocol(b.GetOldestProtocol()), Protocol(b.GetNewestProtocol())}
}

// Since returns the build without the protocols before one.
func (b Build) Since(p Protocol) Build {
	b.Oldest = max(b.Oldest, p)
	return b
}

// String is for people.
func (b Build) String() string {
	switch {
	case b.Newest == 0:
		return "an unknown version"
	case b.Oldest == b.Newest:
		return fmt.Sprintf("%.64s (protocol %d)", b.Version, b.Newest)
	}
	return fmt.Sprintf("%.64s (protocols %d to %d)", b.Version, b.Oldest, b.Newest)
}

// worksWith reports whether two builds have a protocol in common. Ranges that do so
// pair by pair all have one in common, so no check of a whole cluster is needed.
func (b Build) worksWith(other Build) bool {
	common := min(b.Newest, other.Newest)
	return common > 0 && common >= max(b.Oldest, other.Oldest)
}

const mismatchReason = "INCOMPATIBLE_VERSION"

// Check returns a gRPC error unless two named nodes can work together.
func Check(name string, build Build, otherName string, other Build) error {
	if build.worksWith(other) {
		return nil
	}
	return mismatch("%s runs kvd %s and %s runs %s, which have no protocol in common; run a version that has one in common with every node",
		name, build, otherName, other)
}

// CheckActive returns a gRPC error unless a named node speaks the cluster's active version.
func CheckActive(name string, build Build, active Protocol) error {
	if build.Oldest <= active && active <= build.Newest {
		return nil
	}
	return mismatch("%s runs kvd %s, but the cluster's active version is %d; run a kvd that speaks protocol %[3]d", name, build, active)
}

func mismatch(format string, args ...any) error {
	info := &errdetails.ErrorInfo{Reason: mismatchReason, Domain: "heatsink"}
	refusal, _ := status.Newf(codes.FailedPrecondition, format, args...).WithDetails(info) // it fails only for the code OK
	return refusal.Err()
}

// IsMismatch reports whether an error came from Check or CheckActive, on this node or another.
func IsMismatch(err error) bool {
	return slices.ContainsFunc(status.Convert(err).Details(), func(detail any) bool {
		info, ok := detail.(*errdetails.ErrorInfo)
		return ok && info.GetReason() == mismatchReason
	})
}
