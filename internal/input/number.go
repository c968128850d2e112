// Package input reads what people type and save: numbers, sizes, durations, times, text
// files and the rows of tables. Every flag, setting and file goes through it, so that one
// spelling means the same everywhere. It refuses what could be read in two ways.
//
// An error says what is wrong without repeating the text, since the caller knows how to
// name the flag or the line that it came from.
package input

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

var (
	errComma = errors.New("a comma could mark decimals or thousands; write decimals with a point, and thousands with no mark")
	// ErrRange is the error of a number or size that is well written, but too large for its type.
	ErrRange = errors.New("it is out of range")
)

// Int reads a whole number that fits in a number of bits. It is always decimal, so 010 is ten.
func Int(text string, bits int) (int64, error) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, bits)
	return n, explainWhole(err, "it must be a whole number in decimal digits, such as 1500")
}

// Uint is Int for a number that cannot be negative.
func Uint(text string, bits int) (uint64, error) {
	n, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "+"), 10, bits)
	return n, explainWhole(err, "it must be a whole number from 0 up, in decimal digits, such as 1500")
}

func explainWhole(err error, form string) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, strconv.ErrRange):
		return ErrRange
	}
	return errors.New(form)
}

// digits matches a number without a sign, such as 15, 1.5 or .5.
const digits = `(?:\d+\.?\d*|\.\d+)`

var (
	floatForm = regexp.MustCompile(`^[+-]?` + digits + `(?:[eE][+-]?\d+)?$`)
	sizeForm  = regexp.MustCompile(`^(` + digits + `)[\s\p{Zs}]*([A-Za-z]*)$`)
)

// Float reads a finite decimal number, such as 0.5 or 1e6.
func Float(text string) (float64, error) {
	text = strings.TrimSpace(text)
	if !floatForm.MatchString(text) {
		return 0, explain(text, "it must be a decimal number, such as 1500 or 0.5")
	}
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		return 0, ErrRange
	}
	return n, nil
}

// Size reads a number of bytes, such as 4096, 768MiB or 1.5 GB. It drops a fraction of a
// byte, unless nothing else is left.
func Size(text string) (int64, error) {
	const form = "it must be a size such as 768MiB or 4GiB"
	parts := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return 0, explain(text, form)
	}
	unit, err := humanize.ParseBytes("1" + parts[2])
	number, isNumber := new(big.Rat).SetString(parts[1]) // a float64 would make 1.001kB 1,000 bytes
	if err != nil || !isNumber {
		return 0, errors.New(form)
	}
	number.Mul(number, new(big.Rat).SetUint64(unit))
	switch bytes := new(big.Int).Quo(number.Num(), number.Denom()); {
	case unit == 1 && strings.Contains(parts[1], "."):
		return 0, errors.New("a number of bytes has no point; add a unit, as in 1.5GiB, or write thousands with no mark")
	case bytes.Sign() == 0 && number.Sign() > 0:
		return 0, errors.New("it is less than one byte")
	case !bytes.IsInt64():
		return 0, ErrRange
	default:
		return bytes.Int64(), nil
	}
}

// Duration reads a duration such as 90s or 1h30m.
func Duration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return 0, explain(text, "it must be a duration in ms, s, m or h, such as 90s, 1h30m or 48h, of at most 292 years")
	}
	return d, nil
}

// explain blames a comma if there is one, and otherwise gives the form that was expected.
func explain(text, form string) error {
	if strings.Contains(text, ",") {
		return errComma
	}
	return errors.New(form)
}
