package work

import (
	"context"
	"errors"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/command"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/script"
	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
)

// maxReplyBytes keeps a job's outcome within one frame between nodes.
const maxReplyBytes = 4 << 20

var errReplyTooLarge = errors.New("the reply of a transaction or script may be at most 4 MiB")

// Step is one command of a job: a command on keys, or a script.
type Step struct {
	// Args of a script are those of its EVALSHA or EVALSHA_RO, which have been checked.
	Args    command.Args
	Command *command.Command
	Script  *script.Script
}

// ScriptStep returns the step of a script. The arguments begin with the number of its keys.
func ScriptStep(s *script.Script, readOnly bool, args command.Args) Step {
	name := evalSHA
	if readOnly {
		name = evalSHAReadOnly
	}
	return Step{Script: s, Args: append(command.Args{name, []byte(s.SHA)}, args...)}
}

var evalSHA, evalSHAReadOnly = []byte("evalsha"), []byte("evalsha_ro")

// Keys returns the keys that the step names.
func (s Step) Keys() [][]byte {
	if s.Script == nil {
		return s.Command.KeysOf(s.Args)
	}
	count, _ := wire.ParseInteger(s.Args[2])
	return s.Args[3 : 3+count]
}

// MayWrite is false for a step that is sure to change nothing.
func (s Step) MayWrite() bool {
	if s.Script == nil {
		return s.Command.Is(command.Writes)
	}
	return len(s.Args[0]) == len(evalSHA) && !s.Script.NoWrites
}

// job is a job on the node that runs it.
type job struct {
	*peerpb.Job
	// steps is nil until a job from another node has been prepared.
	steps []Step
	done  func(*peerpb.JobOutcome)
	bytes int
	// once means that it is refused if it loses. asides counts the times that it has left its line to wait for a read.
	once   bool
	asides int
}

// prepare looks up the commands and scripts of a job from another node. It reports false if one is missing.
func (r *Runner) prepare(j *job) bool {
	tenant, sent := keyspace.Tenant(j.Tenant), map[script.SHA]*script.Script{}
	for _, source := range j.Sources {
		if compiled, _, err := r.Scripts.Compile(tenant, source); err == nil {
			sent[compiled.SHA] = compiled
		}
	}
	j.steps = make([]Step, len(j.Commands))
	for i, c := range j.Commands {
		step := Step{Args: c.Args, Command: command.Find(command.Table, c.Args[0])}
		if step.Command == nil {
			if step.Script = sent[script.SHA(c.Args[1])]; step.Script == nil {
				step.Script = r.Scripts.Cached(tenant, script.SHA(c.Args[1]))
			}
		}
		if j.steps[i] = step; step.Command == nil && step.Script == nil {
			return false
		}
	}
	return true
}

// appendReads adds the keys that the job is likely to read.
func (j *job) appendReads(keys [][]byte) [][]byte {
	for _, watched := range j.Watched {
		keys = append(keys, watched.Key)
	}
	for _, step := range j.steps {
		if step.Command != nil && step.Command.Is(command.Blind) {
			continue
		}
		for _, key := range step.Keys() {
			if command.ValidKey(key) {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// run returns the job's outcome and the size of its replies. They mean nothing if the view has failed.
func (j *job) run(ctx context.Context, engine *script.Engine, env command.Env) (outcome *peerpb.JobOutcome, bytes int) {
	for _, watched := range j.Watched {
		if record := env.Get(watched.Key); env.Written(watched.Key) || record.Version != watched.Version || record.ExpireTime != watched.ExpireTime {
			return &peerpb.JobOutcome{WatchedKeyChanged: true}, 0
		}
	}
	outcome = &peerpb.JobOutcome{Replies: make([][]byte, 0, len(j.steps))}
	for _, step := range j.steps {
		var reply wire.Reply
		if step.Script == nil {
			reply = step.Command.Run(env, step.Args)
		} else {
			keys := step.Keys()
			reply = engine.Run(ctx, env, script.Call{Script: step.Script, Keys: keys, Args: step.Args[3+len(keys):], ReadOnly: !step.MayWrite(), Denied: !j.MayWrite})
		}
		if bytes += reply.Bytes(); bytes > maxReplyBytes {
			env.Fail(errReplyTooLarge)
		}
		if env.Err() != nil {
			break
		}
		outcome.Replies = append(outcome.Replies, reply.Append(nil, wire.Protocol(j.Protocol)))
	}
	return outcome, bytes
}
