package command

import (
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink-kv/heatsink/internal/data/frontend/resp/wire"
	"github.com/heatsink-kv/heatsink/internal/peerpb"
	pb "github.com/heatsink-kv/heatsink/proto/heatsink/v1"
)

var (
	errOverflow = wire.Error("ERR increment or decrement would overflow")
	errNotFloat = wire.Error("ERR value is not a valid float")
)

// counter is INCR and INCRBY if it is 1, and DECR and DECRBY if it is -1.
type counter int64

func (sign counter) delta(args Args) (delta int64, refusal wire.Reply) {
	if len(args) == 2 {
		return int64(sign), wire.OK
	}
	amount, ok := wire.ParseInteger(args[2])
	switch {
	case !ok:
		return 0, ErrNotInteger
	case sign < 0 && amount == math.MinInt64:
		return 0, wire.Error("ERR decrement would overflow")
	}
	return int64(sign) * amount, wire.OK
}

func (sign counter) run(env Env, args Args) wire.Reply {
	delta, refusal := sign.delta(args)
	if refusal.Failed() {
		return refusal
	}
	record := env.Get(args[1])
	current, ok := wire.ParseInteger(record.Value)
	if record.Found && !ok {
		return ErrNotInteger
	}
	next := current + delta
	if (next > current) != (delta > 0) {
		return errOverflow
	}
	env.Set(args[1], strconv.AppendInt(nil, next, 10), record.ExpireTime)
	return wire.Integer(next)
}

func (sign counter) plan(args Args, _ time.Time) (Plan, bool) {
	delta, refusal := sign.delta(args)
	if refusal.Failed() {
		return Answer(refusal), true
	}
	return Plan{[]*peerpb.Op{{Kind: pb.Kind_KIND_INCREMENT, Key: args[1], Delta: delta, Canonical: true}}, func(results []*pb.Result) wire.Reply {
		switch results[0].Code {
		case pb.Code_CODE_NOT_A_NUMBER:
			return ErrNotInteger
		case pb.Code_CODE_OUT_OF_RANGE:
			return errOverflow
		}
		return wire.Integer(results[0].Number)
	}}, true
}

// Redis adds floats as x86's long doubles, and prints 17 decimals. With a float64, 0.1 + 0.2 would not give 0.3.
const (
	floatBits        = 64
	floatMaxExponent = 16384
	floatMinExponent = -16444
	floatDecimals    = 17
	maxFloatBytes    = 5 << 10
)

var floatSyntax = regexp.MustCompile(`(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d{1,5})?|0x([\da-f]+\.?[\da-f]*|\.[\da-f]+)(p[+-]?\d{1,5})?|inf|infinity)$`)

func parseFloat(text []byte) (*big.Float, bool) {
	if len(text) >= maxFloatBytes || !floatSyntax.Match(text) {
		return nil, false
	}
	f, _, err := big.ParseFloat(strings.TrimSuffix(strings.ToLower(string(text)), "inity"), 0, floatBits, big.ToNearestEven)
	return f, err == nil && f.MantExp(nil) <= floatMaxExponent && f.MantExp(nil) >= floatMinExponent
}

func incrByFloat(env Env, args Args) wire.Reply {
	record := env.Get(args[1])
	if !record.Found {
		record.Value = []byte("0")
	}
	sum, sumOK := parseFloat(record.Value)
	delta, deltaOK := parseFloat(args[2])
	if !sumOK || !deltaOK {
		return errNotFloat
	}
	if sum.IsInf() || delta.IsInf() || sum.Add(sum, delta).MantExp(nil) > floatMaxExponent {
		return wire.Error("ERR increment would produce NaN or Infinity")
	}
	text := strings.TrimSuffix(strings.TrimRight(sum.Text('f', floatDecimals), "0"), ".")
	if text == "-0" {
		text = "0"
	}
	env.Set(args[1], []byte(text), record.ExpireTime)
	return wire.Bulk(text)
}
