package script

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	lua "github.com/yuin/gopher-lua"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
)

const (
	// timeLimit is when Redis begins to call a script busy.
	timeLimit = 5 * time.Second
	// A script may hold one part in memoryShare of the node's memory, up to maxMemoryBytes.
	memoryShare    = 16
	maxMemoryBytes = 64 << 20
	largeScripts   = 2
	// One script may run for each memoryPerScript of the node's memory.
	memoryPerScript = 8 << 20
	maxScripts      = 256
)

var errTooSlow = errors.New("the script ran for too long")

// Engine runs a node's scripts. It is safe for concurrent use.
type Engine struct {
	memoryBytes int
	timeLimit   time.Duration
	// running and largeShares have an element for each script that has taken one.
	running, largeShares chan struct{}
	idle                 chan *machine
}

// NewEngine returns an engine whose bounds are shares of a node's memory.
func NewEngine(nodeMemoryBytes int64) *Engine {
	scripts := min(nodeMemoryBytes/memoryPerScript, maxScripts)
	return &Engine{
		memoryBytes: int(min(nodeMemoryBytes/memoryShare, maxMemoryBytes)), timeLimit: timeLimit,
		running: make(chan struct{}, scripts), largeShares: make(chan struct{}, largeScripts), idle: make(chan *machine, scripts/4),
	}
}

// Call is one run of a script.
type Call struct {
	Script     *Script
	Keys, Args [][]byte
	// ReadOnly is set for EVAL_RO, and Denied for a caller who may not write.
	ReadOnly, Denied bool
}

// Run returns a script's reply. As in Redis, a script that ends in an error keeps the writes that it has
// made. One that passes a bound makes the view fail instead.
func (e *Engine) Run(ctx context.Context, env command.Env, call Call) wire.Reply {
	select {
	case e.running <- struct{}{}:
		defer func() { <-e.running }()
	case <-ctx.Done():
		env.Fail(errors.New("too many scripts are running"))
		return wire.Null
	}
	ctx, cancel := context.WithTimeoutCause(ctx, e.timeLimit, errTooSlow)
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var m *machine
	select {
	case m = <-e.idle:
	default:
		m = newMachine()
	}
	meter := &meter{Context: ctx, done: ctx.Done(), stop: stop, engine: e, measure: m.heldBytes, credit: smallBytes}
	defer meter.close()
	reply := m.run(session{meter: meter, env: env, call: call, protocol: wire.RESP2})
	if ctx.Err() != nil {
		env.Fail(fmt.Errorf("%w, and was not applied", context.Cause(ctx)))
	}
	// An error can leave a machine's stack in disorder, and a large script leaves garbage on it.
	if reusable := !m.erred && !meter.measured && ctx.Err() == nil; reusable {
		m.session = session{}
		select {
		case e.idle <- m:
		default:
		}
	}
	return reply
}

// session is the part of a machine that lasts for one run.
type session struct {
	meter *meter
	env   command.Env
	call  Call
	// inputs are KEYS and ARGV.
	inputs [2]lua.LValue
	// protocol is how redis.call gives its replies.
	protocol wire.Protocol
	// erred is set by any error, and where is the place of the last.
	erred bool
	where string
}

func (m *machine) run(s session) (reply wire.Reply) {
	m.session = s
	m.SetContext(s.meter)
	defer m.RemoveContext()
	m.inputs = [2]lua.LValue{m.list(s.call.Keys), m.list(s.call.Args)}
	m.setInputs(m.inputs[0], m.inputs[1])
	defer m.setInputs(lua.LNil, lua.LNil)
	m.Push(m.native(func(m *machine) int {
		m.Push(m.NewFunctionFromProto(s.call.Script.proto))
		m.Call(0, 1)
		reply = m.toReply(m.Get(-1), 0)
		return 0
	}))
	if raised := m.protect(0); raised != nil {
		return m.failure(raised)
	}
	return reply
}

func (m *machine) setInputs(keys, args lua.LValue) {
	m.globals.RawSetString("KEYS", keys)
	m.globals.RawSetString("ARGV", args)
}

func (m *machine) list(items [][]byte) *lua.LTable {
	table := m.CreateTable(len(items), 0)
	for _, item := range items {
		table.Append(lua.LString(item))
	}
	return table
}

// protect calls the function that lies beneath its arguments on the stack, and returns what it raises, or nil.
func (m *machine) protect(args int) lua.LValue {
	if raised, ok := errors.AsType[*lua.ApiError](m.PCall(args, lua.MultRet, m.onError)); ok {
		m.erred = true
		return raised.Object
	}
	return nil
}

// noteError runs where an error is raised.
func noteError(m *machine) int {
	for level := 1; ; level++ {
		if m.where = m.Where(level); !strings.HasPrefix(m.where, "[G]") {
			return 1
		}
	}
}

func (m *machine) failure(raised lua.LValue) wire.Reply {
	message, isReply := errorField(raised)
	if !isReply {
		message = "ERR " + describe(raised)
	}
	where := cmp.Or(strings.TrimSuffix(m.where, ":"), chunkName)
	return wire.Errorf("%.4096s script: %s, on @%s.", message, m.call.Script.SHA, where)
}

// errorField returns the text of a table that stands for an error.
func errorField(value lua.LValue) (string, bool) {
	if table, ok := value.(*lua.LTable); ok {
		text, ok := table.RawGetString("err").(lua.LString)
		return string(text), ok
	}
	return "", false
}
