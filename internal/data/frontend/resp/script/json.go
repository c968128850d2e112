package script

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	lua "github.com/yuin/gopher-lua"
)

// This is cjson, with the settings that Redis gives it. Strings are any bytes, so encoding/json will not do.

const (
	maxJSONDepth = 1000
	// An array may have holes if it is no longer than safeSparse, or at least half full.
	safeSparse = 10
	// decodedBytes is about what one decoded value takes, and decodedObjectBytes one object.
	decodedBytes, decodedObjectBytes = 64, 1024
)

var jsonLibrary = library{"encode": encodeJSON, "decode": decodeJSON}

func encodeJSON(m *machine) int {
	out := text{machine: m}
	m.encode(&out, m.CheckAny(1), 1)
	return m.give(out.value())
}

func (m *machine) encode(out *text, value lua.LValue, depth int) {
	switch v := value.(type) {
	case lua.LString:
		out.addQuoted(string(v), escapeJSON)
	case lua.LNumber:
		if math.IsInf(float64(v), 0) || math.IsNaN(float64(v)) {
			m.RaiseError("Cannot serialise number: must not be NaN or Inf")
		}
		out.add(describe(v))
	case lua.LBool:
		out.add(v.String())
	case *lua.LNilType, *lua.LUserData:
		out.add("null")
	case *lua.LTable:
		if depth > maxJSONDepth {
			m.RaiseError("Cannot serialise, excessive nesting (%d)", depth)
		}
		if length := m.jsonLength(v); length > 0 {
			m.encodeArray(out, v, length, depth)
		} else {
			m.encodeObject(out, v, depth)
		}
	default:
		m.RaiseError("Cannot serialise %s: type not supported", value.Type())
	}
}

// jsonLength returns 0 for a table that is not an array.
func (m *machine) jsonLength(table *lua.LTable) int {
	highest, count := lua.LNumber(0), lua.LNumber(0)
	for key := range m.entries(table) {
		n, _ := key.(lua.LNumber)
		if n < 1 || float64(n) != math.Floor(float64(n)) {
			return 0
		}
		highest, count = max(highest, n), count+1
	}
	if highest > safeSparse && highest > 2*count {
		m.RaiseError("Cannot serialise table: excessively sparse array")
	}
	return int(highest)
}

func (m *machine) encodeArray(out *text, table *lua.LTable, length, depth int) {
	separator := "["
	for i := range length {
		out.add(separator)
		m.encode(out, table.RawGetInt(i+1), depth+1)
		separator = ","
	}
	out.add("]")
}

func (m *machine) encodeObject(out *text, table *lua.LTable, depth int) {
	out.add("{")
	separator := ""
	for key, value := range m.entries(table) {
		name, ok := toString(key)
		if !ok {
			m.RaiseError("Cannot serialise %s: table key must be a number or string", key.Type())
		}
		out.add(separator)
		out.addQuoted(name, escapeJSON)
		out.add(":")
		m.encode(out, value, depth+1)
		separator = ","
	}
	out.add("}")
}

// jsonEscaped has the bytes that a backslash and one of jsonEscapes stand for.
const jsonEscaped, jsonEscapes = "\"\\/\b\f\n\r\t", `"\/bfnrt`

func escapeJSON(c byte) string {
	if i := strings.IndexByte(jsonEscaped, c); i >= 0 {
		return `\` + jsonEscapes[i:i+1]
	}
	if c < ' ' || c == 0x7f {
		return fmt.Sprintf(`\u%04x`, c)
	}
	return ""
}

type decoder struct {
	*machine
	whole, rest string
}

func decodeJSON(m *machine) int {
	d := decoder{m, m.str(1), m.str(1)}
	value := d.value(1)
	if d.take(""); d.rest != "" {
		d.expected("the end")
	}
	return m.give(value)
}

func (d *decoder) expected(what string) {
	d.RaiseError("Expected %s but found invalid token at character %d", what, len(d.whole)-len(d.rest)+1)
}

// take skips spaces and then a token, and reports whether that was there.
func (d *decoder) take(token string) (found bool) {
	d.rest, found = strings.CutPrefix(strings.TrimLeft(d.rest, " \t\r\n"), token)
	return found
}

func (d *decoder) value(depth int) lua.LValue {
	d.allocate(decodedBytes)
	switch {
	case depth > maxJSONDepth+1:
		d.RaiseError("Found too many nested data structures (%d)", depth-1)
	case d.take("{"):
		return d.object(depth)
	case d.take("["):
		return d.array(depth)
	case d.take(`"`):
		return d.quoted()
	case d.take("true"):
		return lua.LTrue
	case d.take("false"):
		return lua.LFalse
	case d.take("null"):
		return d.null
	}
	rest := strings.TrimLeft(d.rest, "+-.0123456789eE")
	f, ok := toNumber(lua.LString(d.rest[:len(d.rest)-len(rest)]))
	if !ok {
		d.expected("value")
	}
	d.rest = rest
	return lua.LNumber(f)
}

func (d *decoder) array(depth int) lua.LValue {
	table := d.CreateTable(1, 0)
	for first := true; !d.take("]"); first = false {
		if !first && !d.take(",") {
			d.expected("comma or array end")
		}
		table.Append(d.value(depth + 1))
	}
	return table
}

func (d *decoder) object(depth int) lua.LValue {
	d.allocate(decodedObjectBytes)
	table := d.CreateTable(0, 1)
	for first := true; !d.take("}"); first = false {
		if !first && !d.take(",") {
			d.expected("comma or object end")
		}
		if !d.take(`"`) {
			d.expected("object key string")
		}
		key := d.quoted()
		if !d.take(":") {
			d.expected("colon")
		}
		table.RawSet(key, d.value(depth+1))
	}
	return table
}

// quoted reads a string whose opening quote has been taken.
func (d *decoder) quoted() lua.LValue {
	out := text{machine: d.machine}
	for {
		end := strings.IndexAny(d.rest, `"\`)
		if end < 0 || d.rest[end:] == `\` {
			d.expected("the end of a string")
		}
		out.add(d.rest[:end])
		if d.rest = d.rest[end:]; d.take(`"`) {
			return out.value()
		}
		if i := strings.IndexByte(jsonEscapes, d.rest[1]); i >= 0 {
			out.add(jsonEscaped[i : i+1])
			d.rest = d.rest[2:]
			continue
		}
		r := d.codeUnit()
		if utf16.IsSurrogate(r) {
			if r = utf16.DecodeRune(r, d.codeUnit()); r == utf8.RuneError {
				d.expected("a surrogate pair")
			}
		}
		out.add(string(r))
	}
}

func (d *decoder) codeUnit() rune {
	const escapeBytes = len(`\u0000`)
	digits, found := strings.CutPrefix(d.rest[:min(len(d.rest), escapeBytes)], `\u`)
	unit, err := strconv.ParseUint(digits, 16, 16)
	if !found || err != nil || len(d.rest) < escapeBytes {
		d.expected("an escape code")
	}
	d.rest = d.rest[escapeBytes:]
	return rune(unit)
}
