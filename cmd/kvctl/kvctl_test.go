package main

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"pgregory.net/rapid"

	"github.com/heatsink-kv/heatsink/internal/plain"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

// shell runs kvctl in this process, as a script would.
type shell struct {
	t         *testing.T
	endpoints []string
	stdin     string
	terminal  bool
}

type outcome struct {
	code           exitCode
	stdout, stderr string
}

func (s shell) app() *app {
	env := map[string]string{"HEATSINK_ENDPOINTS": strings.Join(s.endpoints, ",")}
	return &app{getenv: func(name string) string { return env[name] }, stdin: strings.NewReader(s.stdin), conn: new(connector), out: &output{stdoutIsTerminal: s.terminal}}
}

// run splits the line at spaces.
func (s shell) run(line string) outcome {
	var stdout, stderr strings.Builder
	a := s.app()
	a.out.stdout, a.out.stderr = &stdout, &stderr
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	code := a.run(ctx, append([]string{}, strings.Fields(line)...))
	return outcome{code, stdout.String(), stderr.String()}
}

// interrupter presses Ctrl-C as soon as it is written to.
type interrupter struct {
	strings.Builder
	interrupt func()
}

func (i *interrupter) Write(data []byte) (int, error) {
	i.interrupt()
	return i.Builder.Write(data)
}

// runUntilOutput is run for a command that goes on until it is interrupted.
func (s shell) runUntilOutput(line string) outcome {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	a, stdout, stderr := s.app(), &interrupter{interrupt: cancel}, new(strings.Builder)
	a.out.stdout, a.out.stderr = stdout, stderr
	code := a.run(ctx, strings.Fields(line))
	return outcome{code, stdout.String(), stderr.String()}
}

func (s shell) ok(line string) string {
	s.t.Helper()
	o := s.run(line)
	if o.code != exitDone {
		s.t.Fatalf("kvctl %.80s: exit code %d: %s%s", line, o.code, o.stdout, o.stderr)
	}
	return o.stdout
}

func (s shell) prints(line, want string) {
	s.t.Helper()
	if got := s.ok(line); got != want {
		s.t.Errorf("kvctl %s printed %q, want %q", line, got, want)
	}
}

func (s shell) mentions(line string, wants ...string) {
	s.t.Helper()
	got := s.ok(line)
	for _, want := range wants {
		if !strings.Contains(got, want) {
			s.t.Errorf("kvctl %s does not mention %q:\n%s", line, want, got)
		}
	}
}

// fails expects one line on stderr, and nothing on stdout.
func (s shell) fails(line string, code exitCode, mention string) {
	s.t.Helper()
	o := s.run(line)
	if o.code != code || !strings.Contains(o.stderr, mention) || strings.Count(o.stderr, "\n") != 1 || o.stdout != "" {
		s.t.Errorf("kvctl %.80s gave %+v, want exit code %d and one line with %q", line, o, code, mention)
	}
}

// object is JSON as a script sees it, free of kvctl's own types.
type object = map[string]any

func decode[T any](s shell, line string) (value T) {
	s.t.Helper()
	if out := s.ok(line + " -o json"); json.Unmarshal([]byte(out), &value) != nil {
		s.t.Fatalf("kvctl %s did not print one %T:\n%s", line, value, out)
	}
	return value
}

// hasShape checks fields, given as "name:type name:type".
func hasShape(t *testing.T, value any, fields string) {
	t.Helper()
	o, _ := value.(object)
	for field := range strings.FieldsSeq(fields) {
		name, want, _ := strings.Cut(field, ":")
		got := "missing"
		switch o[name].(type) {
		case string:
			got = "string"
		case float64:
			got = "number"
		case bool:
			got = "bool"
		case []any:
			got = "list"
		case object:
			got = "object"
		}
		if got != want {
			t.Errorf("%s is %s, want %s, in %v", name, got, want, value)
		}
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

// noCluster points kvctl at a port of the test's own that hangs up on everyone.
func noCluster(t *testing.T) shell {
	listener := listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.Close()
		}
	}()
	return shell{t: t, endpoints: []string{listener.Addr().String()}}
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	var check func(*cobra.Command)
	check = func(cmd *cobra.Command) {
		if !strings.Contains(cmd.Example, "kvctl ") {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for example := range strings.Lines(cmd.Example) {
			line, isCommand := strings.CutPrefix(strings.TrimSpace(example), "kvctl ")
			if !isCommand {
				continue
			}
			line = line[:strings.IndexAny(line+"#", "<>|#")]
			found, args, err := shell{}.app().rootCommand().Find(strings.Fields(line))
			if err == nil {
				err = found.ParseFlags(args)
			}
			if err == nil {
				err = found.ValidateArgs(found.Flags().Args())
			}
			if err != nil {
				t.Errorf("kvctl %s: %v", line, err)
			}
		}
		for _, sub := range cmd.Commands() {
			check(sub)
		}
	}
	check(shell{}.app().rootCommand())
}

func TestMistakesAreCaughtBeforeAnyCall(t *testing.T) {
	s := noCluster(t)
	for line, mention := range map[string]string{
		"gte k":                         "did you mean get",
		"node lst":                      "did you mean list",
		"get":                           "kvctl get KEY",
		"get k --nonsense":              "--nonsense",
		"get k -o yaml":                 "table or json",
		"get k --timeout 0s":            "above zero",
		"get k --endpoints nowhere":     "HOST:PORT",
		"get k --tenant _system":        "reserved",
		"expire k soon":                 "not a duration",
		"del":                           "KEY or --prefix",
		"del k --prefix p":              "KEY or --prefix",
		"del --prefix=":                 "every key",
		"scan --prefix p --start a":     "prefix",
		"scan --start b --end a":        "--reverse",
		"node drain first":              "kvctl node list",
		"partition move 2 --from 1":     "--to",
		"key cache k --staleness 1s":    "--for",
		"key salt k --stripes 1":        "2 to 128",
		"tenant create _x":              "reserved",
		"tenant create x --layout tree": "range or hash",
		"tenant create x --shard-by /":  "--layout hash",
		"tenant create x --layout hash --lanes 128": "2 to 127",
		"partition split k --lane 256":              "--lane",
		"bench viral":                               "viral-item",
		"bench replay":                              "replay FILE",
		"bench replay no-such-file":                 "no-such-file",
		"bench get --clients 8 --callers 4":         "--callers",
		"bench get --rate NaN":                      "--rate",
	} {
		s.fails(line, exitUsage, mention)
	}
	s.stdin = strings.Repeat("v", 1<<20+1)
	s.fails("put k", exitUsage, "1 MiB")
}

func TestAnUnreachableClusterGetsOneLineThatSaysWhatToDo(t *testing.T) {
	s := noCluster(t)
	for _, line := range []string{"get k", "put k v", "status", "init", "node drain 1", "events --follow", "bench get --keys 100"} {
		s.fails(line, exitRefused, "kvd dev")
	}
	var failure object
	if o := s.run("status -o json"); json.Unmarshal([]byte(o.stdout), &failure) != nil {
		t.Errorf("no JSON in %+v", o)
	}
	hasShape(t, failure, "error:string exit_code:number")

	silent := shell{t: t, endpoints: []string{listen(t).Addr().String()}}
	silent.fails("put k v --timeout 100ms", exitRefused, "no node answers")
}

// muteNode takes calls and answers none of them.
type muteNode struct {
	pb.UnimplementedRoutingServer
	pb.UnimplementedAdminServer
	address string
}

func (m muteNode) Map(context.Context, *pb.MapRequest) (*pb.MapResponse, error) {
	return &pb.MapResponse{ClusterId: "mute", Node: 1, Time: time.Now().UnixNano(), Nodes: []*pb.NodeAddress{{Id: 1, Address: m.address}}}, nil
}

func (muteNode) Stream(stream pb.Routing_StreamServer) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return err
		}
	}
}

func (muteNode) DrainNode(_ *pb.DrainNodeRequest, stream pb.Admin_DrainNodeServer) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}

func (muteNode) Verify(_ *pb.VerifyRequest, stream pb.Admin_VerifyServer) error {
	<-stream.Context().Done()
	return stream.Context().Err()
}

func TestSilenceLeavesOnlyAChangeUnknown(t *testing.T) {
	listener, server := listen(t), grpc.NewServer()
	node := muteNode{address: listener.Addr().String()}
	pb.RegisterRoutingServer(server, node)
	pb.RegisterAdminServer(server, node)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	s := shell{t: t, endpoints: []string{node.address}}
	s.fails("put k v --timeout 500ms", exitUnknown, "unknown")
	s.fails("node drain 1 --timeout 500ms", exitUnknown, "kvctl events")
	s.fails("verify --repair --timeout 500ms", exitUnknown, "kvctl events")
	s.fails("get k --timeout 200ms", exitRefused, "")
	s.fails("verify --timeout 200ms", exitRefused, "")
}

func TestVerifyExitsWithItsWorstVerdict(t *testing.T) {
	const ok, failed, incomplete = pb.VerifyResponse_VERDICT_OK, pb.VerifyResponse_VERDICT_FAILED, pb.VerifyResponse_VERDICT_INCOMPLETE
	for want, verdicts := range map[exitCode][]pb.VerifyResponse_Verdict{
		exitDone: {ok, ok}, exitRefused: {incomplete, ok}, exitNo: {incomplete, failed, incomplete, ok},
	} {
		out := &output{stdout: io.Discard, stderr: io.Discard}
		checks := each(verdicts, func(v pb.VerifyResponse_Verdict) *pb.VerifyResponse { return &pb.VerifyResponse{Verdict: v} })
		if got := out.finish(printChecks(out, checks)); got != want {
			t.Errorf("%v gives exit code %d, want %d", verdicts, got, want)
		}
	}
}

func TestOutputHoldsNoControlCharacters(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.String().Draw(t, "text") + "\u009b\x7f\u202e"
		raw := string(rapid.SliceOf(rapid.Byte()).Draw(t, "raw"))
		encoded, err := plain.JSON(text, "")
		var decoded string
		if err != nil || json.Unmarshal(encoded, &decoded) != nil || decoded != text {
			t.Fatalf("JSON %q does not give back %q: %v", encoded, text, err)
		}
		shown := plain.Text(text+raw) + strings.TrimSuffix(string(encoded), "\n")
		if strings.ContainsFunc(shown, unicode.IsControl) || strings.ContainsRune(shown, '\u202e') || strings.ToValidUTF8(shown, "") != shown {
			t.Fatalf("shown as %q", shown)
		}
	})
}
