// Command goredis uses a Redis server as Go programs do, and fails if a result is not what Redis would give.
//
//	goredis client URL        go-redis itself, on an empty database
//	goredis lock URL...       redsync, with callers on each server
//	goredis limit KEY URL...  redis_rate, with callers on each server
package main

import (
	"context"
	"log"
	"os"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
)

// patience replaces the libraries' timeouts of a few seconds, which a busy machine could pass.
const patience = 2 * time.Minute

func main() {
	log.SetFlags(log.Lshortfile)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	switch args := os.Args[2:]; os.Args[1] {
	case "client":
		useClient(ctx, connect(args[0]))
	case "lock":
		countUnderLock(ctx, args)
	case "limit":
		useUpLimit(ctx, args[0], args[1:])
	default:
		log.Fatalf("there is no command %q", os.Args[1])
	}
}

func connect(url string) *redis.Client {
	options, err := redis.ParseURL(url)
	check(err)
	options.ReadTimeout = patience
	return redis.NewClient(options)
}

func check(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

// gives checks the result of a command.
func gives[T any](cmd interface{ Result() (T, error) }, want T) {
	if got, err := cmd.Result(); err != nil || !reflect.DeepEqual(got, want) {
		log.Fatalf("%v gave %#v, %v; want %#v", cmd, got, err, want)
	}
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		log.Fatalf(format, args...)
	}
}
