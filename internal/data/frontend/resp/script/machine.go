package script

import (
	"math"

	lua "github.com/yuin/gopher-lua"
)

// maxSequence is the longest sequence that a table can hold. Higher keys are hashed, so that an id as a
// key does not fill an array up to it.
const maxSequence = 1<<20 - 1

func init() {
	lua.MaxArrayIndex = maxSequence + 1
	lua.CompatVarArg = false // a call would fill Lua 5.0's table arg without asking the meter
}

// machine is an interpreter with its library. Scripts can change none of that, so it is used again.
type machine struct {
	*lua.LState
	session
	// globals is what scripts see through their read-only environment.
	globals *lua.LTable
	// frozen has the read-only tables. Each is empty, and shows another through its metatable.
	frozen  map[*lua.LTable]bool
	onError *lua.LFunction
	// null is cjson.null.
	null *lua.LUserData
}

// function is a library function. It returns the number of results that it has left on the stack.
type function func(*machine) int

type library map[string]function

func newMachine() *machine {
	m := &machine{frozen: map[*lua.LTable]bool{}, LState: lua.NewState(lua.Options{
		SkipOpenLibs: true, CallStackSize: 1024, RegistrySize: 256, RegistryGrowStep: 2048, RegistryMaxSize: 1 << 15,
	})}
	stock := m.G.Global
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenTable, lua.OpenMath} {
		m.Push(m.NewFunction(open))
		m.Call(0, 0)
	}
	m.onError, m.null = m.native(noteError), m.NewUserData()
	m.globals = m.table(baseLibrary, stock, "_VERSION", "error", "getmetatable", "ipairs", "next", "pairs", "rawequal", "rawget", "select", "type", "unpack")

	numbers := m.table(mathLibrary, stock.RawGetString("math"), "abs", "acos", "asin", "atan", "atan2", "ceil", "cos", "cosh", "deg", "exp", "floor",
		"fmod", "frexp", "ldexp", "log", "log10", "max", "min", "modf", "pi", "pow", "rad", "sin", "sinh", "sqrt", "tan", "tanh")
	numbers.RawSetString("huge", lua.LNumber(math.Inf(1)))
	cjson := m.table(jsonLibrary, nil)
	cjson.RawSetString("null", m.null)
	texts, redis := m.table(stringLibrary, nil), m.table(redisLibrary, nil)
	for name, value := range redisConstants {
		redis.RawSetString(name, value)
	}
	for name, table := range map[string]*lua.LTable{
		"math": numbers, "cjson": cjson, "string": texts, "redis": redis, "server": redis, "bit": m.table(bitLibrary, nil),
		"table": m.table(tableLibrary, stock.RawGetString("table"), "getn", "maxn", "remove"),
	} {
		m.globals.RawSetString(name, m.freeze(table))
	}
	m.SetMetatable(lua.LString(""), m.freeze(texts).Metatable)
	m.globals.Metatable = m.table(library{"__index": missingGlobal}, nil)
	m.Env = m.freeze(m.globals)
	m.globals.RawSetString("_G", m.Env)
	return m
}

// table returns some functions, and the named ones of gopher-lua's that are safe as they are.
func (m *machine) table(own library, stock lua.LValue, names ...string) *lua.LTable {
	table := m.CreateTable(0, len(own)+len(names))
	for name, f := range own {
		table.RawSetString(name, m.native(f))
	}
	for _, name := range names {
		table.RawSetString(name, m.GetField(stock, name))
	}
	return table
}

func (m *machine) native(f function, upvalues ...lua.LValue) *lua.LFunction {
	return m.NewClosure(func(*lua.LState) int {
		defer func(before int) { m.meter.pending = before }(m.meter.pending)
		return f(m)
	}, upvalues...)
}

func (m *machine) freeze(table *lua.LTable) *lua.LTable {
	meta := m.table(library{"__newindex": readOnly}, nil)
	meta.RawSetString("__index", table)
	meta.RawSetString("__metatable", lua.LFalse)
	front := m.CreateTable(0, 0)
	front.Metatable, m.frozen[front] = meta, true
	return front
}

func readOnly(m *machine) int {
	m.RaiseError("Attempt to modify a readonly table")
	return 0
}

func missingGlobal(m *machine) int {
	m.RaiseError("Script attempted to access nonexistent global variable '%.128s'", describe(m.Get(2)))
	return 0
}

// writable returns an argument that must be a table which may be changed.
func (m *machine) writable(n int) *lua.LTable {
	table := m.CheckTable(n)
	if m.frozen[table] {
		readOnly(m)
	}
	return table
}

// give returns a library function's results.
func (m *machine) give(results ...lua.LValue) int {
	for _, result := range results {
		m.Push(result)
	}
	return len(results)
}

// str, number and integer return an argument, converting between strings and numbers as Lua does.

func (m *machine) str(n int) string {
	s, ok := toString(m.Get(n))
	if !ok {
		m.TypeError(n, lua.LTString)
	}
	return s
}

func (m *machine) number(n int) float64 {
	f, ok := toNumber(m.Get(n))
	if !ok {
		m.TypeError(n, lua.LTNumber)
	}
	return f
}

func (m *machine) integer(n int) int {
	f := m.number(n)
	if math.IsNaN(f) {
		return 0
	}
	return int(min(max(f, math.MinInt32), math.MaxInt32))
}

func (m *machine) integerOr(n, fallback int) int {
	if m.Get(n) == lua.LNil {
		return fallback
	}
	return m.integer(n)
}
