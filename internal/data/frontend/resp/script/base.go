package script

import (
	"slices"
	"sort"
	"strconv"
	"strings"

	lua "github.com/yuin/gopher-lua"
)

var baseLibrary = library{
	"assert": assert, "pcall": pcall, "xpcall": xpcall, "rawset": rawSet, "setmetatable": setMetatable, "tonumber": tonumber, "tostring": tostring,
	concatHook: concat, storeHook: store, indexHook: index, valuesHook: values, boundHook: bound,
}

var tableLibrary = library{"concat": joinTable, "insert": insert, "sort": sortTable}

func assert(m *machine) int {
	if lua.LVIsFalse(m.CheckAny(1)) {
		m.Error(lua.LString(m.OptString(2, "assertion failed!")), 0)
	}
	return m.GetTop()
}

func pcall(m *machine) int {
	m.CheckAny(1)
	raised := m.catch(m.GetTop() - 1)
	if raised == nil {
		m.Insert(lua.LTrue, 1)
		return m.GetTop()
	}
	if message, isReply := errorField(raised); isReply {
		raised = lua.LString(message)
	}
	return m.give(lua.LFalse, raised)
}

func xpcall(m *machine) int {
	handler := m.CheckFunction(2)
	m.SetTop(1)
	raised := m.catch(0)
	if raised == nil {
		m.Insert(lua.LTrue, 1)
		return m.GetTop()
	}
	return m.give(lua.LFalse, m.apply(handler, raised))
}

// catch is protect for an error that the script gets to keep. gopher-lua builds its messages without asking the
// meter, and they can hold a copy of any string.
func (m *machine) catch(args int) lua.LValue {
	raised := m.protect(args)
	if message, ok := raised.(lua.LString); ok {
		m.allocate(len(message))
	}
	return raised
}

// apply returns a function's first result.
func (m *machine) apply(f lua.LValue, args ...lua.LValue) lua.LValue {
	m.Push(f)
	m.Call(m.give(args...), 1)
	defer m.Pop(1)
	return m.Get(-1)
}

func rawSet(m *machine) int {
	table := m.writable(1)
	m.makeRoom(table, m.CheckAny(2))
	m.RawSet(table, m.Get(2), m.CheckAny(3))
	return m.give(table)
}

func setMetatable(m *machine) int {
	table := m.writable(1)
	if m.CheckTypes(2, lua.LTNil, lua.LTTable); m.GetMetaField(table, "__metatable") != lua.LNil {
		m.RaiseError("cannot change a protected metatable")
	}
	table.Metatable = m.Get(2)
	return m.give(table)
}

func tonumber(m *machine) int {
	if base := m.integerOr(2, 10); base != 10 {
		digits := strings.ToLower(strings.Trim(m.str(1), spaces))
		if base < 2 || base > 36 {
			m.ArgError(2, "base out of range")
		} else if base == 16 {
			digits = strings.TrimPrefix(digits, "0x")
		}
		if n, err := strconv.ParseUint(digits, base, 64); err == nil {
			return m.give(lua.LNumber(n))
		}
	} else if f, ok := toNumber(m.CheckAny(1)); ok {
		return m.give(lua.LNumber(f))
	}
	return m.give(lua.LNil)
}

func tostring(m *machine) int {
	if s, ok := toString(m.CheckAny(1)); ok {
		return m.give(lua.LString(s))
	}
	return m.give(m.ToStringMeta(m.Get(1)))
}

// concat joins its arguments from the right, as a chain of .. does.
func concat(m *machine) int {
	for top := m.GetTop(); top > 1; top = m.GetTop() {
		var parts []string
		bytes := 0
		for n := top; n > 0; n-- {
			part, ok := toString(m.Get(n))
			if !ok {
				break
			}
			parts, bytes = append(parts, part), bytes+len(part)
		}
		var joined lua.LValue
		if len(parts) > 1 {
			m.allocate(bytes)
			slices.Reverse(parts)
			joined = lua.LString(strings.Join(parts, ""))
		} else {
			joined = m.concatByMetatable(m.Get(top-1), m.Get(top))
		}
		m.Pop(max(len(parts), 2))
		m.Push(joined)
	}
	return 1
}

func (m *machine) concatByMetatable(left, right lua.LValue) lua.LValue {
	for _, operand := range []lua.LValue{left, right} {
		if method := m.GetMetaField(operand, "__concat"); method != lua.LNil {
			return m.apply(method, left, right)
		}
	}
	if lua.LVCanConvToString(left) {
		left = right
	}
	m.RaiseError("attempt to concatenate a %s value", left.Type())
	return lua.LNil
}

// makeRoom is called before a key is set in a table, which is nil if it is not known.
func (m *machine) makeRoom(table *lua.LTable, key lua.LValue) {
	const freeSlots = stepBytes / slotBytes
	n, _ := key.(lua.LNumber)
	if n <= freeSlots || n > maxSequence+1 || n != lua.LNumber(int(n)) {
		return
	}
	slots := int(n)
	if table != nil {
		slots -= arrayLength(table)
	}
	switch {
	case n > maxSequence && slots <= 1:
		m.RaiseError("table overflow")
	case n <= maxSequence && slots > freeSlots:
		m.allocate(slots * slotBytes)
	}
}

func store(m *machine) int {
	table, _ := m.Get(1).(*lua.LTable)
	if table != nil && m.GetMetaField(table, "__newindex") != lua.LNil {
		table = nil // the key may end up in another
	}
	m.makeRoom(table, m.Get(2))
	m.SetTable(m.Get(1), m.Get(2), m.Get(3))
	return 0
}

func index(m *machine) int {
	m.makeRoom(nil, m.Get(1))
	return 1
}

func values(m *machine) int {
	m.allocate(m.GetTop() * slotBytes)
	return m.GetTop()
}

func bound(m *machine) int {
	if f, ok := toNumber(m.Get(1)); ok {
		m.Push(lua.LNumber(f))
	}
	return 1
}

func insert(m *machine) int {
	table := m.writable(1)
	end := table.Len() + 1
	place := end
	if m.GetTop() == 3 {
		place = m.integer(2)
	} else if m.GetTop() != 2 {
		m.RaiseError("wrong number of arguments to 'insert'")
	}
	if m.makeRoom(table, lua.LNumber(max(place, end))); place >= end {
		table.RawSet(lua.LNumber(place), m.Get(-1))
	} else {
		table.Insert(place, m.Get(-1))
	}
	return 0
}

func joinTable(m *machine) int {
	table, separator, joined := m.CheckTable(1), "", text{machine: m}
	if m.Get(2) != lua.LNil {
		separator = m.str(2)
	}
	for i, last := m.integerOr(3, 1), m.integerOr(4, table.Len()); i <= last; i++ {
		part, ok := toString(table.RawGet(lua.LNumber(i)))
		if !ok {
			m.RaiseError("invalid value (at index %d) in table for 'concat'", i)
		}
		if joined.add(part); i < last {
			joined.add(separator)
		}
	}
	return m.give(joined.value())
}

func sortTable(m *machine) int {
	table, less := m.writable(1), m.OptFunction(2, nil)
	m.allocate(table.Len() * slotBytes)
	items := make([]lua.LValue, table.Len())
	for i := range items {
		items[i] = table.RawGetInt(i + 1)
	}
	m.Push(m.keepInSight(items))
	sort.Slice(items, func(i, j int) bool {
		if m.checkStopped(); less == nil {
			return m.LessThan(items[i], items[j])
		}
		return lua.LVAsBool(m.apply(less, items[i], items[j]))
	})
	for i, item := range items {
		table.RawSetInt(i+1, item)
	}
	return 0
}

// keepInSight returns a value through which the meter finds others, even if the script lets go of them.
func (m *machine) keepInSight(items []lua.LValue) lua.LValue {
	holder := m.NewUserData()
	holder.Value = items
	return holder
}
