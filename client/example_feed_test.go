package client_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink-kv/heatsink/client"
)

// followFeed calls handle at least once for each entry of a feed, until that fails or the context ends. It
// keeps the cursor up to date, and a later call goes on from there. An entry can come again, and a reset sends
// all of them again, so handle must be safe to repeat for a key.
func followFeed(ctx context.Context, tenant client.Tenant, prefix string, cursor *client.Cursor, handle func(client.Item) error) error {
	for changes, err := range tenant.Watch(ctx, client.Prefix(prefix), client.ResumeFrom(*cursor)) {
		if err != nil {
			return err
		}
		for _, event := range changes.Events {
			if event.Deleted {
				continue
			}
			if err := handle(event.Item); err != nil {
				return err
			}
		}
		*cursor = changes.Cursor // only once all its entries have been handled
	}
	return nil
}

// A feed is followed with a watch, which also shows an entry that is committed behind the newest key.
func ExampleTenant_Append() {
	ctx := context.Background()
	c, stop := dialExampleNode(ctx)
	defer stop()
	chat := c.Tenant("chat")
	if _, err := chat.Append(ctx, "room/7/", []byte("hello")); err != nil {
		panic(err)
	}

	var cursor client.Cursor
	seen, errLeft := map[string]bool{}, errors.New("left the room")
	err := followFeed(ctx, chat, "room/7/", &cursor, func(entry client.Item) error {
		if seen[entry.Key] {
			return nil
		}
		seen[entry.Key] = true
		if fmt.Println(string(entry.Value)); string(entry.Value) == "goodbye" {
			return errLeft
		}
		_, err := chat.Append(ctx, "room/7/", []byte("goodbye"))
		return err
	})
	fmt.Println(err)
	// Output:
	// hello
	// goodbye
	// left the room
}
