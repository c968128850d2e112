package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/internal/input/flags"
	"github.com/heatsink-kv/heatsink/internal/operation"
)

// scriptCall is one line of what `kvctl txn` reads.
type scriptCall struct {
	line      int
	name, key string
	txnCall
}

type txnCall struct {
	add func(*client.Txn)
	// show returns a result as the command of the same name prints it, for JSON and as text.
	show func(client.Result) (any, string)
}

// callForm is how one kind of call is spelt.
type callForm struct {
	usage       string
	least, most int
	// declare adds the call's flags, and returns what makes the call once they have been parsed.
	declare func(*cobra.Command) callMaker
}

type callMaker func(key string, rest []string) (txnCall, error)

var callForms = map[string]callForm{
	"get":    {"get KEY", 1, 1, getCall},
	"put":    {"put KEY VALUE", 2, 2, putCall},
	"del":    {"del KEY", 1, 1, delCall},
	"delete": {"delete KEY", 1, 1, delCall},
	"expire": {"expire KEY [DURATION]", 1, 2, expireCall},
	"incr":   {"incr KEY [--by N]", 1, 1, incrCall},
	"add":    {"add KEY [--by N]", 1, 1, addCall},
	"check":  {"check KEY --if-version V", 1, 1, checkCall},
}

func parseScript(text string) (calls []scriptCall, err error) {
	number := 0
	for line := range strings.Lines(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)) {
		number++
		words, err := input.Words(strings.TrimSuffix(line, "\n"))
		if len(words) > 1 && words[0] == "kvctl" {
			words = words[1:]
		}
		if len(words) > 0 {
			var call scriptCall
			call, err = parseCall(number, words[0], words[1:])
			calls = append(calls, call)
		}
		if len(calls) > operation.MaxBatchCalls {
			err = fmt.Errorf("a transaction has at most %s calls", count(operation.MaxBatchCalls))
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if len(calls) == 0 {
		return nil, errors.New("there are no calls; see `kvctl txn --help`")
	}
	return calls, nil
}

func parseCall(line int, name string, args []string) (scriptCall, error) {
	form, known := callForms[name]
	if !known {
		return scriptCall{}, fmt.Errorf("%.40q is not get, put, del, expire, incr, add or check", name)
	}
	cmd := &cobra.Command{Use: name}
	makeCall := form.declare(cmd)
	flags.UseDecimal(cmd)
	cmd.Flags().Usage = func() {}
	if err := cmd.Flags().Parse(args); err != nil {
		return scriptCall{}, explainFlag(err)
	}
	if args = cmd.Flags().Args(); len(args) < form.least || len(args) > form.most {
		return scriptCall{}, fmt.Errorf("wrong number of arguments: the form is `%s`, with quotes around any that has a space or begins with #", form.usage)
	}
	call, err := makeCall(args[0], args[1:])
	return scriptCall{line, name, args[0], call}, err
}

// explainFlag adds advice to the error about a flag that no call has.
func explainFlag(err error) error {
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	switch name := unknown.GetSpecifiedName(); {
	case name == "request-id", name == "tenant", name == "timeout", name == "endpoints", name == "output":
		return fmt.Errorf("--%s is for the whole transaction; give it to `kvctl txn`", name)
	case name == "max-staleness", name == "prefix":
		return fmt.Errorf("--%s is not allowed in a transaction", name)
	case unknown.GetSpecifiedShortnames() != "":
		return fmt.Errorf("%w; put -- before an argument that begins with a dash", err)
	}
	return err
}

func unlessAbsent(found bool, text string) string {
	if !found {
		return "(not found)"
	}
	return text
}

func getCall(*cobra.Command) callMaker {
	return func(key string, _ []string) (txnCall, error) {
		return txnCall{func(x *client.Txn) { x.Get(key) }, func(r client.Result) (any, string) {
			if !r.Found {
				return foundJSON{keyJSON: jsonKey(key)}, unlessAbsent(false, "")
			}
			return foundItemJSON{jsonItem(r.Item), true}, string(r.Value)
		}}, nil
	}
}

func putCall(cmd *cobra.Command) callMaker {
	readFlags := putFlags(cmd)
	return func(key string, rest []string) (txnCall, error) {
		options, err := readFlags()
		if err != nil {
			return txnCall{}, err
		}
		return txnCall{func(x *client.Txn) { x.Put(key, []byte(rest[0]), options...) }, func(r client.Result) (any, string) {
			return versionJSON{jsonKey(key), r.Version}, fmt.Sprint("written at version ", r.Version)
		}}, nil
	}
}

func delCall(cmd *cobra.Command) callMaker {
	options := delFlags(cmd)
	return func(key string, _ []string) (txnCall, error) {
		return txnCall{func(x *client.Txn) { x.Delete(key, options()...) }, func(r client.Result) (any, string) {
			return deletedJSON{jsonKey(key), r.Found}, unlessAbsent(r.Found, "deleted")
		}}, nil
	}
}

func expireCall(*cobra.Command) callMaker {
	return func(key string, rest []string) (txnCall, error) {
		outcome, add := "never expires", func(x *client.Txn) { x.Persist(key) }
		if len(rest) == 1 {
			ttl, err := parseTTL(rest[0])
			if err != nil {
				return txnCall{}, err
			}
			outcome, add = "expires in "+ttl.String(), func(x *client.Txn) { x.Expire(key, ttl) }
		}
		return txnCall{add, func(r client.Result) (any, string) {
			return foundJSON{jsonKey(key), r.Found}, unlessAbsent(r.Found, outcome)
		}}, nil
	}
}

func incrCall(cmd *cobra.Command) callMaker {
	by, options := incrFlags(cmd)
	return func(key string, _ []string) (txnCall, error) {
		return txnCall{func(x *client.Txn) { x.Increment(key, *by, options()...) }, func(r client.Result) (any, string) {
			return counterJSON{jsonKey(key), r.Number}, fmt.Sprint(r.Number)
		}}, nil
	}
}

func addCall(cmd *cobra.Command) callMaker {
	by, options := addFlags(cmd)
	return func(key string, _ []string) (txnCall, error) {
		return txnCall{func(x *client.Txn) { x.Add(key, *by, options()...) }, func(client.Result) (any, string) {
			return addedJSON{jsonKey(key), *by}, fmt.Sprint("added ", *by)
		}}, nil
	}
}

func checkCall(cmd *cobra.Command) callMaker {
	given := cmd.Flags().Uint64("if-version", 0, "")
	return func(key string, _ []string) (txnCall, error) {
		if !cmd.Flags().Changed("if-version") {
			return txnCall{}, errors.New("check needs --if-version; 0 means that the key must be absent")
		}
		version := client.Version(*given)
		return txnCall{func(x *client.Txn) { x.Check(key, version) }, func(client.Result) (any, string) {
			return versionJSON{jsonKey(key), version}, "ok"
		}}, nil
	}
}
