// Package script runs Lua 5.1 against a view, as EVAL does. A script has no files, no network and no
// lasting globals, and is bounded in time and memory. The view bounds its keys.
//
// gopher-lua has no limit on memory, and some of its library can run for ever. So scripts are
// instrumented as they are compiled, and every function that could take much of either is our own.
package script

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

const (
	// MaxSourceBytes also bounds the time that compiling takes, which cannot be interrupted.
	MaxSourceBytes = 128 << 10
	chunkName      = "user_script"
)

// SHA is a script's SHA-1, in lower-case hex.
type SHA string

// Digest returns the SHA of a source.
func Digest(source []byte) SHA {
	sum := sha1.Sum(source)
	return SHA(hex.EncodeToString(sum[:]))
}

// Script is compiled, and may run on many goroutines at once.
type Script struct {
	SHA    SHA
	Source []byte
	// NoWrites is set by the flag of that name on the script's first line.
	NoWrites bool
	proto    *lua.FunctionProto
}

// Compile takes over a source. Its errors are worded as Redis's.
func Compile(source []byte) (*Script, error) {
	if len(source) > MaxSourceBytes {
		return nil, fmt.Errorf("the script is %d bytes; the limit is %d", len(source), MaxSourceBytes)
	}
	s := &Script{SHA: Digest(source), Source: source}
	body, err := s.readShebang()
	if err != nil {
		return nil, err
	}
	if s.proto, err = compile(body); err != nil {
		return nil, fmt.Errorf("%s: %s", "Error compiling script (new function)", strings.Join(strings.Fields(err.Error()), " "))
	}
	return s, nil
}

func compile(body []byte) (proto *lua.FunctionProto, err error) {
	defer func() { // a fault in the compiler must not let a client stop the node
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%s: %v", chunkName, fault)
		}
	}()
	chunk, err := parse.Parse(bytes.NewReader(body), chunkName)
	if err != nil {
		return nil, err
	}
	var r rewriter
	if r.block(chunk); r.tooDeep {
		return nil, errors.New(chunkName + ": chunk has too many syntax levels")
	}
	return lua.Compile(chunk, chunkName)
}

// readShebang reads a first line such as "#!lua flags=no-writes", and returns the source without it.
func (s *Script) readShebang() (body []byte, err error) {
	if !bytes.HasPrefix(s.Source, []byte("#!")) {
		return s.Source, nil
	}
	line, _, _ := bytes.Cut(s.Source, []byte("\n"))
	words := strings.Fields(string(line))
	if words[0] != "#!lua" {
		return nil, fmt.Errorf("%s: %.64s", "Unexpected engine in script shebang", words[0])
	}
	for _, option := range words[1:] {
		flags, ok := strings.CutPrefix(option, "flags=")
		if !ok {
			return nil, fmt.Errorf("%s: %.64s", "Unknown lua shebang option", option)
		}
		for flag := range strings.SplitSeq(flags, ",") {
			switch flag {
			case "no-writes":
				s.NoWrites = true
			case "", "allow-oom", "allow-stale", "no-cluster", "allow-cross-slot-keys":
			default:
				return nil, fmt.Errorf("%s: %.64s", "Unexpected flag in script shebang", flag)
			}
		}
	}
	return s.Source[len(line):], nil
}
