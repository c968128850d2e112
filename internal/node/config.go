package node

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/dustin/go-humanize"
	"google.golang.org/grpc"

	"slices"

	"github.com/heatsink-kv/heatsink/internal/control/metastore"
	"github.com/heatsink-kv/heatsink/internal/data/admission"
	"github.com/heatsink-kv/heatsink/internal/data/salt"
	"github.com/heatsink-kv/heatsink/internal/data/txn"
	"github.com/heatsink-kv/heatsink/internal/security/auth"
	"github.com/heatsink-kv/heatsink/internal/security/certs"
	"github.com/heatsink-kv/heatsink/internal/version"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/placement/executor"

	"github.com/heatsink-kv/heatsink/internal/slicex"
)

// MinMemoryBytes is the least that a node can work in.
const MinMemoryBytes = 128 << 20

// Config holds kvd's flags.
type Config struct {
	DataDir string
	Listen  string
	// HTTP is empty for no HTTP server.
	HTTP string
	// HTTPHosts are further names under which the HTTP server answers when there is no TLS.
	HTTPHosts []string
	// RESP is empty for no Redis protocol.
	RESP string
	// Pprof adds Go's profiles to the HTTP server.
	Pprof bool
	// Advertise is how others reach the node. It defaults to Listen.
	Advertise string
	// Join is empty for a new node that is to found a cluster of its own.
	Join        []string
	Zone        string
	MemoryBytes int64
	// MaxDiskBytes, if set, is all that DataDir may take of its disk.
	MaxDiskBytes int64
	// Restart, if set, restarts the program when its store turns out to be damaged.
	Restart func() error
	// TLS, if set, also makes the node check who every caller is.
	TLS certs.Files
	// TLSMode may hold that check back, while a running cluster is being locked.
	TLSMode auth.Mode
	// Insecure allows listening beyond loopback without requiring TLS.
	Insecure bool
	Logger   *slog.Logger
	Seams    Seams
}

// Seams are the hooks through which tests inject faults. A normally started node has none.
type Seams struct {
	FS   vfs.FS
	Wall func() time.Time
	// CPUWait stands in for the measure of how long the process's work waits for a CPU.
	CPUWait func() time.Duration
	// Build, if it speaks any protocol, stands in for the program's own.
	Build version.Build
	// DialOptions apply to every connection to another node.
	DialOptions []grpc.DialOption
	// Listener stands in for Config.Listen.
	Listener net.Listener
	// Fatal is told that the disk has failed, and must not return.
	Fatal func(error)
	// Reached is called at each of CrashPoints.
	Reached func(point string)
}

func (c Config) wall() time.Time {
	if c.Seams.Wall != nil {
		return c.Seams.Wall()
	}
	return time.Now()
}

func (c Config) cpuWait() func() time.Duration {
	if c.Seams.CPUWait != nil {
		return c.Seams.CPUWait
	}
	return admission.SchedulerWait()
}

func (c Config) build() version.Build { return cmp.Or(c.Seams.Build, version.This) }

// CrashPoints lists the moments at which Seams.Reached is called.
func CrashPoints() []string {
	return slices.Concat(slicex.Texts[string](partition.CrashPoints()), executor.CrashPoints(), salt.CrashPoints(), txn.CrashPoints())
}

// Check returns an error that names the flag at fault, unless a node can start with c.
func (c Config) Check() error {
	if c.DataDir == "" {
		return errors.New("--data-dir is empty; name a directory")
	}
	if c.MemoryBytes < MinMemoryBytes {
		return fmt.Errorf("--memory is %s; it must be at least %s", humanize.IBytes(uint64(max(c.MemoryBytes, 0))), humanize.IBytes(MinMemoryBytes))
	}
	if c.MaxDiskBytes != 0 && c.MaxDiskBytes < c.MemoryBytes {
		return errors.New("--max-disk is less than --memory, which leaves no room beside the logs and the reserve")
	}
	if err := metastore.CheckZone(c.Zone); err != nil {
		return fmt.Errorf("--zone: %w", err)
	}
	if c.Seams.Listener == nil {
		if err := checkListen(c.Listen); err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
	}
	if err := checkListen(c.HTTP); c.HTTP != "" && err != nil {
		return fmt.Errorf("--http: %w", err)
	}
	if err := checkListen(c.RESP); c.RESP != "" && err != nil {
		return fmt.Errorf("--resp: %w", err)
	}
	for _, host := range c.HTTPHosts {
		if err := checkHTTPHost(host); err != nil {
			return fmt.Errorf("--http-hosts: %w", err)
		}
	}
	if err := metastore.CheckAddress(c.Advertise); c.Advertise != "" && err != nil {
		return fmt.Errorf("--advertise: %w", err)
	}
	for _, address := range c.Join {
		if err := metastore.CheckAddress(address); err != nil {
			return fmt.Errorf("--join: %w", err)
		}
	}
	return c.checkSecurity()
}

func checkListen(address string) error {
	_, port, err := net.SplitHostPort(address)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil {
		return fmt.Errorf("%q is not HOST:PORT", address)
	}
	return nil
}

// Listen opens a port. Its error says in one line how to choose another with the given flag.
func Listen(flag, address string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another port with %s", address, flag)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another address with %s", err, flag)
	}
	return listener, nil
}

// advertised returns the address that the node gives out. One that listens on all
// interfaces goes by its host's name.
func (c Config) advertised(bound net.Addr) (string, error) {
	if c.Advertise != "" {
		return c.Advertise, nil
	}
	if c.Seams.Listener != nil {
		return bound.String(), nil
	}
	host, _, _ := net.SplitHostPort(c.Listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		var err error
		if host, err = os.Hostname(); err != nil {
			return "", fmt.Errorf("%w; say how others reach this node with --advertise", err)
		}
	}
	_, port, _ := net.SplitHostPort(bound.String())
	return net.JoinHostPort(host, port), nil
}
