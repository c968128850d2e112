package controller

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

func storedToken(name, hash string, read ...string) *peerpb.StoredToken {
	return &peerpb.StoredToken{Token: &pb.Token{Name: name, Read: read}, SecretSha256: []byte(hash)}
}

func TestCreatingATokenIsSafeToRepeatAndReplacesNone(t *testing.T) {
	access, _ := withToken(nil, storedToken("ops", "first"))
	access, _ = withToken(access, storedToken("backup", "second"))
	if _, err := withToken(access, storedToken("ops", "first")); !errors.Is(err, errUnchanged) {
		t.Errorf("a repeat gives %v", err)
	}
	if _, err := withToken(access, storedToken("ops", "third")); status.Code(err) != codes.AlreadyExists {
		t.Errorf("a namesake gives %v", err)
	}
}

func TestTokensAreBoundedInNumberAndSize(t *testing.T) {
	for want, tenants := range map[string][]string{"1000 tokens": nil, "256 KiB": slices.Repeat([]string{strings.Repeat("t", 63)}, 256)} {
		var access *peerpb.Access
		var err error
		for i := 0; i <= maxTokens && err == nil; i++ {
			access, err = withToken(access, storedToken(fmt.Sprint(i), "hash", tenants...))
		}
		if status.Code(err) != codes.FailedPrecondition || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want the limit of %s", err, want)
		}
	}
}
