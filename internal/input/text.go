package input

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrDamagedUTF16 is what reading from [Text] fails with where a character is not whole.
var ErrDamagedUTF16 = errors.New("the UTF-16 text is damaged or cut off: it holds half a character")

// Text drops a file's byte-order mark and, if that says UTF-16, turns the text into UTF-8.
// Any other bytes pass unchanged.
func Text(file io.Reader) io.Reader {
	return transform.NewReader(transform.NewReader(file, new(wholeCharacters)), unicode.BOMOverride(transform.Nop))
}

// maxFileBytes is far above any bundle of certificates.
const maxFileBytes = 16 << 20

// ReadFile returns the [Text] of a small file, such as a certificate or a token.
func ReadFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(Text(file), maxFileBytes+1))
	switch {
	case errors.Is(err, ErrDamagedUTF16):
		return "", fmt.Errorf("%s: %w", path, err)
	case len(text) > maxFileBytes:
		return "", fmt.Errorf("%s is over 16 MiB, so it is not the file that is meant", path)
	}
	return string(text), err
}

// wholeCharacters copies its input, and stops at what the library's UTF-16 decoder would
// silently replace with U+FFFD. That decoder has no strict mode.
type wholeCharacters struct {
	begun bool
	order binary.ByteOrder // nil unless the text is UTF-16
}

func (w *wholeCharacters) Reset() { *w = wholeCharacters{} }

func (w *wholeCharacters) Transform(dst, src []byte, atEOF bool) (written, read int, err error) {
	switch {
	case w.begun:
	case len(src) < 2 && !atEOF:
		return 0, 0, transform.ErrShortSrc
	case bytes.HasPrefix(src, []byte{0xff, 0xfe}):
		w.order = binary.LittleEndian
	case bytes.HasPrefix(src, []byte{0xfe, 0xff}):
		w.order = binary.BigEndian
	}
	if w.begun = true; w.order == nil {
		return transform.Nop.Transform(dst, src, atEOF)
	}
	for read < len(src) {
		rest, size := src[read:], 2
		if len(rest) >= 2 && utf16.IsSurrogate(rune(w.order.Uint16(rest))) {
			size = 4
		}
		switch {
		case len(rest) < size && !atEOF:
			return read, read, transform.ErrShortSrc
		case len(rest) < size, size == 4 && utf16.DecodeRune(rune(w.order.Uint16(rest)), rune(w.order.Uint16(rest[2:]))) == '\ufffd':
			return read, read, ErrDamagedUTF16
		case len(dst) < read+size:
			return read, read, transform.ErrShortDst
		}
		read += copy(dst[read:], rest[:size])
	}
	return read, read, nil
}
