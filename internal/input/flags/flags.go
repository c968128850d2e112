// Package flags has a program's flags read numbers and durations as package input does.
// Left alone, pflag reads them as Go source, in which 010 is eight. It is a package of its
// own so that the Go client does not depend on cobra.
package flags

import (
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/heatsink-kv/heatsink/internal/input"
)

// UseDecimal changes the flags of a command and of all those below it. Call it once they
// have all been declared.
func UseDecimal(command *cobra.Command) {
	command.Flags().VisitAll(useDecimal)
	command.PersistentFlags().VisitAll(useDecimal)
	for _, below := range command.Commands() {
		UseDecimal(below)
	}
}

func useDecimal(flag *pflag.Flag) {
	respell := respellerOf(flag.Value.Type())
	if _, done := flag.Value.(respelled); done || respell == nil {
		return
	}
	flag.Value = respelled{flag.Value, respell}
	if flag.DefValue == "0s" {
		flag.DefValue = "0" // help leaves out a zero default, but knows "0s" for one only in pflag's own type
	}
}

// respeller turns what was typed into the one spelling that pflag cannot misread.
type respeller func(typed string) (string, error)

var (
	signedBits   = map[string]int{"int": strconv.IntSize, "int8": 8, "int16": 16, "int32": 32, "int64": 64}
	unsignedBits = map[string]int{"uint": strconv.IntSize, "uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64}
)

// respellerOf returns nil for a type of flag that is no number.
func respellerOf(flagType string) respeller {
	switch {
	case signedBits[flagType] > 0:
		return func(typed string) (string, error) {
			n, err := input.Int(typed, signedBits[flagType])
			return strconv.FormatInt(n, 10), err
		}
	case unsignedBits[flagType] > 0:
		return func(typed string) (string, error) {
			n, err := input.Uint(typed, unsignedBits[flagType])
			return strconv.FormatUint(n, 10), err
		}
	case flagType == "float32", flagType == "float64":
		return func(typed string) (string, error) {
			n, err := input.Float(typed)
			return strconv.FormatFloat(n, 'g', -1, 64), err
		}
	case flagType == "duration":
		return func(typed string) (string, error) {
			d, err := input.Duration(typed)
			return d.String(), err
		}
	}
	return nil
}

type respelled struct {
	pflag.Value
	respell respeller
}

func (r respelled) Set(typed string) error {
	text, err := r.respell(typed)
	if err != nil {
		return err
	}
	return r.Value.Set(text)
}
