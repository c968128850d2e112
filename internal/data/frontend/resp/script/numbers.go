package script

import (
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

// formatNumber is C's %.14g, which is how Lua 5.1 shows a number.
func formatNumber(f float64) string {
	switch {
	case math.IsNaN(f):
		return "nan"
	case math.IsInf(f, 1):
		return "inf"
	case math.IsInf(f, -1):
		return "-inf"
	}
	return strconv.FormatFloat(f, 'g', 14, 64)
}

func toString(value lua.LValue) (string, bool) {
	switch v := value.(type) {
	case lua.LString:
		return string(v), true
	case lua.LNumber:
		return formatNumber(float64(v)), true
	}
	return "", false
}

// describe shows any value, without asking its metatable.
func describe(value lua.LValue) string {
	if s, ok := toString(value); ok {
		return s
	}
	return value.String()
}

const spaces = " \t\n\v\f\r"

func toNumber(value lua.LValue) (float64, bool) {
	switch v := value.(type) {
	case lua.LNumber:
		return float64(v), true
	case lua.LString:
		text := strings.Trim(string(v), spaces)
		if strings.ContainsAny(text, "xX") && !strings.ContainsAny(text, "pP") {
			text += "p0" // Go requires an exponent of a hexadecimal float
		}
		f, err := strconv.ParseFloat(text, 64)
		return f, (err == nil || errors.Is(err, strconv.ErrRange)) && !strings.Contains(text, "_")
	}
	return 0, false
}

var mathLibrary = library{
	"random": random,
	// Every run draws its own numbers, so a seed has no effect.
	"randomseed": func(*machine) int { return 0 },
}

func random(m *machine) int {
	if m.GetTop() == 0 {
		return m.give(lua.LNumber(rand.Float64()))
	}
	low, high := 1, m.integer(1)
	if m.GetTop() > 1 {
		low, high = high, m.integer(2)
	}
	if low > high {
		m.ArgError(m.GetTop(), "interval is empty")
	}
	return m.give(lua.LNumber(low + rand.IntN(high-low+1)))
}

var bitLibrary = library{
	"tobit":   func(m *machine) int { return m.giveBits(m.bits(1)) },
	"bnot":    func(m *machine) int { return m.giveBits(^m.bits(1)) },
	"bswap":   func(m *machine) int { return m.giveBits(bits.ReverseBytes32(m.bits(1))) },
	"band":    foldBits(func(a, b uint32) uint32 { return a & b }),
	"bor":     foldBits(func(a, b uint32) uint32 { return a | b }),
	"bxor":    foldBits(func(a, b uint32) uint32 { return a ^ b }),
	"lshift":  foldBits(func(a, n uint32) uint32 { return a << (n % 32) }),
	"rshift":  foldBits(func(a, n uint32) uint32 { return a >> (n % 32) }),
	"arshift": foldBits(func(a, n uint32) uint32 { return uint32(int32(a) >> (n % 32)) }),
	"rol":     foldBits(func(a, n uint32) uint32 { return bits.RotateLeft32(a, int(n%32)) }),
	"ror":     foldBits(func(a, n uint32) uint32 { return bits.RotateLeft32(a, -int(n%32)) }),
	"tohex":   toHex,
}

func (m *machine) bits(n int) uint32 { return uint32(int64(math.RoundToEven(m.number(n)))) }

func (m *machine) giveBits(b uint32) int { return m.give(lua.LNumber(int32(b))) }

func foldBits(combine func(a, b uint32) uint32) function {
	return func(m *machine) int {
		result := m.bits(1)
		for n := 2; n <= m.GetTop(); n++ {
			result = combine(result, m.bits(n))
		}
		return m.giveBits(result)
	}
}

func toHex(m *machine) int {
	digits, count := strconv.FormatUint(1<<32|uint64(m.bits(1)), 16)[1:], m.integerOr(2, 8)
	if count < 0 {
		digits, count = strings.ToUpper(digits), -count
	}
	return m.give(lua.LString(digits[8-min(count, 8):]))
}
