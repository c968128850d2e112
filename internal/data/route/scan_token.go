package route

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/heatsink-kv/heatsink/internal/operation"
)

// A page token is a checksum and the key at which to go on. The checksum covers the scan's bounds too, so
// that a token of another scan is refused. Anyone can make a token, but none leads outside the bounds.

// Token returns the page token that stands for the rest of a scan.
func (s Scan) Token(rest Scan) string {
	key := rest.Start
	if s.Reverse {
		key = rest.End
	}
	return base64.RawURLEncoding.EncodeToString(append(s.tokenChecksum(key), key...))
}

func (s Scan) tokenChecksum(key []byte) []byte {
	covered := fmt.Appendf(nil, "%s %x %x %t %x", s.Tenant, s.Start, s.End, s.Reverse, key)
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(covered))
}

// AtToken returns the rest of a scan that a page token stands for. An empty token stands for all of it.
func (s Scan) AtToken(token string) (Scan, error) {
	if token == "" {
		return s, nil
	}
	decoded, err := base64.RawURLEncoding.DecodeString(token)
	if err == nil && len(decoded) > crc32.Size && len(decoded) <= crc32.Size+operation.MaxKeyBytes+1 {
		key := decoded[crc32.Size:]
		inside := bytes.Compare(key, s.Start) >= 0 && (len(s.End) == 0 || bytes.Compare(key, s.End) <= 0)
		if inside && bytes.Equal(decoded[:crc32.Size], s.tokenChecksum(key)) {
			return s.Resume(key), nil
		}
	}
	return s, errors.New("page_token is damaged, or is not from a scan with this tenant, range and direction")
}

// After returns the scan that goes on just past a key.
func (s Scan) After(key []byte) Scan {
	if s.Reverse {
		return s.Resume(key)
	}
	return s.Resume(append(bytes.Clone(key), 0))
}
