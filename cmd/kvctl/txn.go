package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/client"
	"github.com/heatsink-kv/heatsink/internal/input"
)

// maxScriptBytes leaves room for a transaction of 3 MiB in which every byte is escaped.
const maxScriptBytes = 16 << 20

func txnCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "txn [FILE]", Short: "Run several calls as one transaction", Args: arguments(0, 1),
		Long: `Run the calls in FILE, or on standard input, as one transaction: all of them take
effect at one moment, or none does. Each line is one call:

  get KEY
  put KEY VALUE [--ttl D | --expire-at TIME | --keep-ttl] [--if-version V]
  del KEY [--if-version V]
  expire KEY [DURATION]
  incr KEY [--by N] [--min N] [--max N] [--ttl D]
  add KEY [--by N] [--ttl D]
  check KEY --if-version V

Quotes and # work as in a shell, and nothing is expanded. If a condition is not
met, the message names its line and the exit code is 1. A key that get, del or
expire does not find is no failure; check makes it one.`,
		Example: "  kvctl txn --tenant shop --request-id order-1001 checkout.txt\n  printf 'get stock/lamp\\nget order/1001\\n' | kvctl txn -o json",
	}
	requestID := requestIDFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, text, err := a.readScript(cmd.Context(), args)
		if err != nil {
			return err
		}
		calls, err := parseScript(text)
		if err != nil {
			return usagef("%s: %w", name, err)
		}
		return a.conn.withTenant(cmd, changes, func(ctx context.Context, t client.Tenant) error {
			txn := t.Txn()
			for _, call := range calls {
				call.add(txn)
			}
			results, err := txn.Commit(ctx, client.RequestID(*requestID))
			if refusal, ok := errors.AsType[*client.Error](err); ok && refusal.Index >= 0 {
				return failedCall(a.out, name, calls[refusal.Index], refusal)
			} else if err != nil {
				return err
			}
			return printResults(a.out, calls, results)
		})
	}
	return cmd
}

// readScript returns the text of the one file in args or, if there is none, of standard input.
func (a *app) readScript(ctx context.Context, args []string) (name, text string, err error) {
	name, source := "standard input", a.stdin
	if len(args) == 1 && args[0] != "-" {
		file, err := os.Open(args[0])
		if err != nil {
			return "", "", asUsage(err)
		}
		defer func() { _ = file.Close() }()
		name, source = args[0], file
	} else if a.stdinIsTerminal {
		a.out.notef("Type the calls, one a line, then Ctrl-D.")
	}
	reader := interruptible(ctx, io.LimitReader(input.Text(source), maxScriptBytes+1))
	defer func() { _ = reader.Close() }()
	read, err := io.ReadAll(reader)
	switch {
	case ctx.Err() != nil:
		return "", "", errors.New("interrupted; nothing was applied")
	case err != nil:
		return "", "", usagef("%s: %w", name, err)
	case len(read) > maxScriptBytes:
		return "", "", usagef("%s is over 16 MiB, and a transaction holds at most 3 MiB", name)
	}
	return name, string(read), nil
}

// failedCall reports the call that made a transaction fail by its line, in place of its index.
func failedCall(out *output, name string, call scriptCall, refusal *client.Error) error {
	why := strings.Replace(refusal.Error(), fmt.Sprintf("call %d: ", refusal.Index), "", 1)
	code, err := exitCodeOf(refusal), fmt.Errorf("%s: line %d (%s %.60q): %s; nothing was applied", name, call.line, call.name, call.key, why)
	if !out.json() {
		return exit(code, err)
	}
	return cmp.Or(out.print(struct {
		Error    string   `json:"error"`
		ExitCode exitCode `json:"exit_code"`
		Line     int      `json:"line"`
		Index    int      `json:"index"`
	}{err.Error(), code, call.line, refusal.Index}, nil), exit(code, err))
}

func printResults(out *output, calls []scriptCall, results []client.Result) error {
	texts, shown := make([]string, len(calls)), make([]any, len(calls))
	for i, call := range calls {
		shown[i], texts[i] = call.show(results[i])
	}
	return out.print(struct {
		Results []any `json:"results"`
	}{shown}, func(w io.Writer) {
		for i, call := range calls {
			row(w, call.name, call.key, texts[i])
		}
	})
}
