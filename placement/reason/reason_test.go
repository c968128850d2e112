package reason

import (
	"strings"
	"testing"

	"github.com/heatsink-kv/heatsink/internal/keyspace"
)

func TestKeysInReasonsAreShortAndEscaped(t *testing.T) {
	text := ShowKey(keyspace.Encode("shop", 0, []byte("\x1b[2J\n"+strings.Repeat("k", 4000))))
	if strings.ContainsAny(text, "\x1b\n") || len(text) > 200 {
		t.Errorf("shown as %q", text)
	}
}
