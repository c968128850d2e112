package script

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

var stringLibrary = library{
	"byte": byteValues, "char": char, "format": format, "len": length, "rep": repeat, "reverse": reverse, "sub": sub,
	"lower": shiftCase('A', 'a'), "upper": shiftCase('a', 'A'),
	"find": find, "match": match, "gmatch": gmatch, "gsub": gsub,
}

func length(m *machine) int { return m.give(lua.LNumber(len(m.str(1)))) }

// slice returns the bytes from first to last. They count from 1 or, if they are negative, from the end.
func slice(s string, first, last int) string {
	if first < 0 {
		first += len(s) + 1
	}
	if last < 0 {
		last += len(s) + 1
	}
	if first, last = max(first, 1), min(last, len(s)); first > last {
		return ""
	}
	return s[first-1 : last]
}

// part returns a copy, so that it does not keep a larger string alive out of the meter's sight.
func (m *machine) part(s string) lua.LValue {
	m.allocate(len(s))
	return lua.LString(strings.Clone(s))
}

func sub(m *machine) int { return m.give(m.part(slice(m.str(1), m.integer(2), m.integerOr(3, -1)))) }

func byteValues(m *machine) int {
	first := m.integerOr(2, 1)
	s := slice(m.str(1), first, m.integerOr(3, first))
	for i := range len(s) {
		m.Push(lua.LNumber(s[i]))
	}
	return len(s)
}

func char(m *machine) int {
	m.allocate(m.GetTop())
	chars := make([]byte, m.GetTop())
	for i := range chars {
		c := m.integer(i + 1)
		if chars[i] = byte(c); int(chars[i]) != c {
			m.ArgError(i+1, "invalid value")
		}
	}
	return m.give(lua.LString(chars))
}

func repeat(m *machine) int {
	s, count := m.str(1), max(m.integer(2), 0)
	m.allocate(len(s) * count)
	return m.give(lua.LString(strings.Repeat(s, count)))
}

func reverse(m *machine) int {
	m.allocate(len(m.str(1)))
	chars := []byte(m.str(1))
	slices.Reverse(chars)
	return m.give(lua.LString(chars))
}

func shiftCase(from, to byte) function {
	return func(m *machine) int {
		m.allocate(len(m.str(1)))
		chars := []byte(m.str(1))
		for i, c := range chars {
			if c-from < 26 {
				chars[i] = c - from + to
			}
		}
		return m.give(lua.LString(chars))
	}
}

// directive matches the flags, width and precision after a %, and then the verb.
var directive = regexp.MustCompile(`^([-+ #0]{0,5}\d{0,2})(\.\d{0,2})?([cdiouxXeEfgGqs])`)

func format(m *machine) int {
	out, arg := text{machine: m}, 1
	for rest := m.str(1); ; m.tick(1) {
		plain, after, found := strings.Cut(rest, "%")
		if out.add(plain); !found {
			return m.give(out.value())
		}
		if strings.HasPrefix(after, "%") {
			out.add("%")
			rest = after[1:]
			continue
		}
		parts := directive.FindStringSubmatch(after[:min(len(after), 12)])
		if parts == nil {
			m.RaiseError("invalid option '%%%.1s' to 'format'", after)
		}
		arg, rest = arg+1, after[len(parts[0]):]
		m.formatOne(&out, arg, "%"+parts[1], parts[2], parts[3])
	}
}

func (m *machine) formatOne(out *text, arg int, width, precision, verb string) {
	switch verb {
	case "c":
		out.add(fmt.Sprintf(width+"s", []byte{byte(m.integer(arg))}))
	case "d", "i":
		out.add(fmt.Sprintf(width+precision+"d", toInteger(m.number(arg))))
	case "u":
		out.add(fmt.Sprintf(width+precision+"d", uint64(toInteger(m.number(arg)))))
	case "o", "x", "X":
		out.add(fmt.Sprintf(width+precision+verb, uint64(toInteger(m.number(arg)))))
	case "s":
		if s := m.str(arg); precision == "" && len(s) >= 100 { // no width is that large
			out.add(s)
		} else {
			out.add(fmt.Sprintf(width+precision+"s", s))
		}
	case "q":
		out.addQuoted(m.str(arg), func(c byte) string { return luaEscapes[c] })
	default:
		if precision == "" {
			precision = ".6"
		}
		if f := m.number(arg); math.IsInf(f, 0) || math.IsNaN(f) {
			out.add(fmt.Sprintf(width+"s", formatNumber(f)))
		} else {
			out.add(fmt.Sprintf(width+precision+verb, f))
		}
	}
}

var luaEscapes = [256]string{'"': `\"`, '\\': `\\`, '\n': "\\\n", '\r': `\r`, 0: `\000`}

// addQuoted puts a string in double quotes. escape returns nothing for a byte that stands for itself.
func (t *text) addQuoted(s string, escape func(byte) string) {
	t.add(`"`)
	from := 0
	for i := range len(s) {
		if escaped := escape(s[i]); escaped != "" {
			t.add(s[from:i])
			t.add(escaped)
			from = i + 1
		}
	}
	t.add(s[from:])
	t.add(`"`)
}

// toInteger drops the fraction. What does not fit gives the lowest integer, as it does in Redis on x86.
func toInteger(f float64) int64 {
	if math.Abs(f) < 1<<63 {
		return int64(f)
	}
	return math.MinInt64
}
