package client_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/heatsink-kv/heatsink/client"
)

type postsPage struct {
	Posts []string         `json:"posts"`
	Next  client.PageToken `json:"next,omitempty"`
}

// postsHandler serves a feed, newest first and two posts at a time. It keeps nothing between requests.
func postsHandler(social client.Tenant, prefix string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token := client.PageToken(r.URL.Query().Get("page"))
		page, err := social.ScanPage(r.Context(), token, client.Prefix(prefix), client.Reverse(), client.Limit(2))
		if errors.Is(err, client.ErrInvalid) {
			http.Error(w, "no such page", http.StatusBadRequest)
			return
		} else if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		reply := postsPage{Next: page.Next}
		for _, item := range page.Items {
			reply.Posts = append(reply.Posts, string(item.Value))
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // it fails only if the caller has gone
	}
}

// A web handler hands out a page's token, and takes it back with the next request.
func ExampleTenant_ScanPage() {
	ctx, c := context.Background(), connect()
	defer c.Close()
	social := c.Tenant("social")
	for _, post := range []string{"1", "2", "3", "4", "5"} {
		if _, err := social.Put(ctx, "posts/ann/"+post, []byte("post "+post)); err != nil {
			panic(err)
		}
	}

	for url := "/posts"; ; {
		response := httptest.NewRecorder()
		postsHandler(social, "posts/ann/")(response, httptest.NewRequestWithContext(ctx, http.MethodGet, url, nil))
		var page postsPage
		if err := json.NewDecoder(response.Body).Decode(&page); err != nil {
			panic(err)
		}
		if fmt.Printf("%q\n", page.Posts); page.Next == "" {
			break
		}
		url = "/posts?page=" + string(page.Next)
	}
	// Output:
	// ["post 5" "post 4"]
	// ["post 3" "post 2"]
	// ["post 1"]
}
