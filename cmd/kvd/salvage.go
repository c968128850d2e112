package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/heatsink-kv/heatsink/cmd/internal/bulk"
	"github.com/heatsink-kv/heatsink/internal/keyspace"
	"github.com/heatsink-kv/heatsink/partition"
	"github.com/heatsink-kv/heatsink/storage"
)

func salvageCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "salvage DIR", Short: "Print the keys in a data directory that no node is using", Args: cobra.ExactArgs(1),
		Long: `Print one tenant's keys from a data directory, as JSON Lines for "kvctl import".

DIR is the directory of a node that is stopped, or one that a node has set aside, such as
heatsink-data/damaged-1. It holds only the partitions of which that node had a replica.
The last writes in its logs are included, whether or not they were committed. A salted
counter shows only the part of its value that its own record holds.`,
		Example: "  kvd salvage heatsink-data/damaged-1 --tenant shop > shop.jsonl",
	}
	tenant := command.Flags().String("tenant", string(keyspace.DefaultTenant), "`name` of the tenant whose keys are printed")
	command.RunE = func(command *cobra.Command, args []string) error {
		keys, err := salvage(args[0], keyspace.Tenant(*tenant), command.OutOrStdout())
		if err != nil {
			return failure{err}
		}
		for _, name := range slices.Sorted(maps.Keys(keys)) {
			command.PrintErrf("keys of tenant %s: %d\n", name, keys[name])
		}
		return nil
	}
	return command
}

// salvage prints one tenant's keys, and returns how many each tenant has.
func salvage(dir string, wanted keyspace.Tenant, to io.Writer) (keys map[keyspace.Tenant]int, err error) {
	if _, err := os.Stat(filepath.Join(dir, storage.MemberFile)); err != nil { // Open would make a new one
		return nil, fmt.Errorf("%s is not the data directory of a node: %w", dir, err)
	}
	store, err := storage.Open(storage.Options{Dir: dir, Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))})
	if err != nil {
		return nil, err
	}
	keys = map[keyspace.Tenant]int{wanted: 0}
	out := bufio.NewWriter(to)
	err = partition.Salvage(store, func(address keyspace.Address, stored storage.Record) error {
		tenant, lane, key := address.Decode()
		if !keyspace.UserRange.Contains(address) || lane.IsStripe() {
			return nil
		}
		if keys[tenant]++; tenant != wanted {
			return nil
		}
		record := bulk.Record{Key: string(key), Value: stored.Value}
		if stored.ExpireTime != 0 {
			record.ExpireTime = time.Unix(0, int64(stored.ExpireTime))
		}
		return bulk.Write(out, record)
	})
	return keys, errors.Join(err, out.Flush(), store.Close())
}
