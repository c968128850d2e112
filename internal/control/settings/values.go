package settings

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/hotspot"
	"github.com/heatsink-kv/heatsink/internal/input"
	"github.com/heatsink-kv/heatsink/placement"
)

// value is one field of a Settings. Set changes nothing if it fails, and String
// gives text that Set reads back exactly.
type value interface {
	Set(text string) error
	String() string
}

type mode struct {
	get placement.Mode
	set func(placement.Mode)
}

func (v mode) String() string { return string(cmp.Or(v.get, placement.On)) }

func (v mode) Set(text string) error {
	if !slices.Contains([]placement.Mode{placement.On, placement.Observe, placement.Off}, placement.Mode(text)) {
		return errors.New("it must be on, observe or off")
	}
	v.set(placement.Mode(text))
	return nil
}

type toggle struct{ field *bool }

func (v toggle) String() string {
	if *v.field {
		return "on"
	}
	return "off"
}

func (v toggle) Set(text string) error {
	switch text {
	case "on", "true":
		*v.field = true
	case "off", "false":
		*v.field = false
	default:
		return errors.New("it must be on or off")
	}
	return nil
}

// Choices lists the values of a setting that takes one of a few words.
func (d Definition) Choices() []string {
	s := defaults()
	switch v := d.value(&s).(type) {
	case mode:
		return []string{string(placement.On), string(placement.Observe), string(placement.Off)}
	case toggle:
		return []string{"on", "off"}
	case oneOf:
		return []string{strconv.Itoa(v.low), strconv.Itoa(v.high)}
	}
	return nil
}

type count struct {
	field       *int
	least, most int
}

func (v count) String() string { return strconv.Itoa(*v.field) }

func (v count) Set(text string) error {
	n, err := input.Int(text, strconv.IntSize)
	if err != nil || int(n) < v.least || int(n) > v.most {
		return fmt.Errorf("it must be a whole number from %d to %d, in decimal digits", v.least, v.most)
	}
	*v.field = int(n)
	return nil
}

// oneOf is a number that has only two values.
type oneOf struct {
	field     *int
	low, high int
}

func (v oneOf) String() string { return strconv.Itoa(*v.field) }

func (v oneOf) Set(text string) error {
	n, err := input.Int(text, strconv.IntSize)
	if err != nil || int(n) != v.low && int(n) != v.high {
		return fmt.Errorf("it must be %d or %d", v.low, v.high)
	}
	*v.field = int(n)
	return nil
}

type rate struct{ field *hotspot.Heat }

func (v rate) String() string { return strconv.Itoa(int(*v.field)) }

func (v rate) Set(text string) error {
	n := int(*v.field)
	err := count{&n, 1, 1e9}.Set(text)
	*v.field = hotspot.Heat(n)
	return err
}

type duration struct {
	field       *time.Duration
	least, most time.Duration
}

func (v duration) String() string { return FormatDuration(*v.field) }

func (v duration) Set(text string) error {
	d, err := input.Duration(text)
	if err != nil {
		return err
	}
	if d < v.least || d > v.most {
		return fmt.Errorf("it must be a duration from %s to %s, such as 90s or 5m", FormatDuration(v.least), FormatDuration(v.most))
	}
	*v.field = d
	return nil
}

// FormatDuration formats a duration without trailing zero units, so "5m0s" becomes "5m".
func FormatDuration(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

type size struct {
	field       *int64
	least, most int64
}

func (v size) String() string { return FormatBytes(*v.field) }

func (v size) Set(text string) error {
	bytes, err := input.Size(text)
	if err != nil && !errors.Is(err, input.ErrRange) {
		return err
	}
	if err != nil || bytes < v.least || bytes > v.most {
		return fmt.Errorf("it must be a size from %s to %s", FormatBytes(v.least), FormatBytes(v.most))
	}
	*v.field = bytes
	return nil
}

// FormatBytes writes a size exactly, in the largest unit that divides it.
func FormatBytes(bytes int64) string {
	units := []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for bytes != 0 && bytes%kib == 0 && len(units) > 1 {
		bytes, units = bytes/kib, units[1:]
	}
	return strconv.FormatInt(bytes, 10) + units[0]
}
