package script

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime/metrics"
	"unsafe"

	lua "github.com/yuin/gopher-lua"
)

const (
	// A script that holds more than smallBytes needs one of the engine's few large shares.
	smallBytes = 2 << 20
	// stepBytes is about the most that instructions allocate on average, apart from those with a hook.
	stepBytes = 512
	// slotBytes is the size of a value in a table's array.
	slotBytes = 16
	// A library function looks at the time once in ticksPerLook steps.
	ticksPerLook = 1024
)

var errNoLargeShare = errors.New("the script needs much memory, which other scripts have taken")

// meter bounds one run. It adds up what the script may have allocated, and measures what the script
// really holds whenever that could have passed the limit. So garbage does not count.
//
// It is also the run's context, since the interpreter asks that for Done before each instruction.
type meter struct {
	context.Context
	done   <-chan struct{}
	stop   context.CancelCauseFunc
	engine *Engine
	// measure returns what the script holds.
	measure func() int

	// The script is measured once credit has run out, and the process has allocated measureAt bytes in all.
	credit, measureAt int
	// pending is what the library functions under way have asked for, which the script may not hold yet.
	pending int
	large   bool
	// measured is set once the script has been measured, so it was not a small one.
	measured bool
	ticks    int
}

func (m *meter) Done() <-chan struct{} {
	m.spend(stepBytes)
	return m.done
}

func (m *meter) spend(bytes int) {
	if m.credit -= bytes; m.credit >= 0 || m.Err() != nil {
		return
	}
	// Measuring is slow, and the script cannot have taken more than the whole process has.
	if m.credit = m.measureAt - processAllocations() - m.pending; m.credit > 0 {
		return
	}
	held, limit := m.measure()+m.pending, m.engine.memoryBytes
	m.measured, m.credit = true, smallBytes
	switch {
	case held > limit:
		m.stop(fmt.Errorf("the script used more than %d MiB of memory", limit>>20))
	case held > smallBytes && !m.large:
		select {
		case m.engine.largeShares <- struct{}{}:
			m.large = true
		case <-m.done:
			m.stop(errNoLargeShare)
		}
	}
	if m.large {
		m.credit = max(limit-held, limit/4)
	}
	m.measureAt = processAllocations() + m.credit
}

func processAllocations() int {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}

func (m *meter) close() {
	if m.large {
		<-m.engine.largeShares
	}
}

// allocate is called before a library function takes memory. It does not return if there is no room.
func (m *machine) allocate(bytes int) {
	m.meter.pending += bytes
	m.meter.spend(bytes)
	m.checkStopped()
}

// tick is called for each step of a library function that can take long.
func (m *machine) tick(steps int) {
	if m.meter.ticks += steps; m.meter.ticks >= ticksPerLook {
		m.meter.ticks = 0
		m.checkStopped()
	}
}

// checkStopped raises an error that no pcall can outlive, since every later instruction raises another.
func (m *machine) checkStopped() {
	if m.meter.Err() != nil {
		m.RaiseError("the script was stopped")
	}
}

// gopher-lua shows neither its stack nor the size of a table, so both are read by reflection.

var (
	stackField = fieldOf[lua.LState]("reg")
	arrayField = fieldOf[lua.LTable]("array")
	// unmeasured is what all runs share.
	unmeasured = map[reflect.Type]bool{reflect.TypeFor[*lua.LState](): true, reflect.TypeFor[*lua.FunctionProto](): true}
)

func fieldOf[T any](name string) int {
	field, found := reflect.TypeFor[T]().FieldByName(name)
	if !found {
		panic("script: gopher-lua has no field " + name)
	}
	return field.Index[0]
}

func arrayLength(table *lua.LTable) int { return reflect.ValueOf(table).Elem().Field(arrayField).Len() }

// heldBytes returns the size of all that the script can reach.
func (m *machine) heldBytes() int {
	s := sizer{seen: map[unsafe.Pointer]int{unsafe.Pointer(m.Env): math.MaxInt}}
	s.add(reflect.ValueOf(m.LState).Elem().Field(stackField))
	s.add(reflect.ValueOf(m.inputs[:]))
	for len(s.unvisited) > 0 && s.bytes <= m.meter.engine.memoryBytes {
		next := s.unvisited[len(s.unvisited)-1]
		s.unvisited = s.unvisited[:len(s.unvisited)-1]
		s.add(next)
	}
	return s.bytes
}

// sizer adds up a graph of Go values, without recursing through pointers.
type sizer struct {
	bytes int
	// seen has the bytes that have been counted at each address.
	seen      map[unsafe.Pointer]int
	unvisited []reflect.Value
}

func (s *sizer) add(v reflect.Value) {
	const sharedStringBytes, mapEntryBytes, smallestMapEntries = 64, 64, 24
	switch v.Kind() {
	case reflect.String:
		if s.bytes += slotBytes; v.Len() < sharedStringBytes {
			s.bytes += v.Len()
		} else {
			s.once(v.UnsafePointer(), v.Len())
		}
	case reflect.Float64:
		s.bytes += int(v.Type().Size())
	case reflect.Interface:
		s.add(v.Elem())
	case reflect.Pointer:
		if !v.IsNil() && !unmeasured[v.Type()] && s.once(v.UnsafePointer(), int(v.Type().Elem().Size())) {
			s.unvisited = append(s.unvisited, v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() {
			s.add(v.Field(i))
		}
	case reflect.Slice:
		s.bytes += v.Cap() * int(v.Type().Elem().Size())
		for i := range v.Len() {
			s.add(v.Index(i))
		}
	case reflect.Map:
		if !v.IsNil() {
			s.bytes += max(v.Len(), smallestMapEntries) * mapEntryBytes
		}
		for entry := v.MapRange(); entry.Next(); { // a table has its keys in a slice too
			s.add(entry.Value())
		}
	}
}

// once counts the bytes at an address, and reports whether any are new.
func (s *sizer) once(at unsafe.Pointer, bytes int) bool {
	more := bytes - s.seen[at]
	if more > 0 {
		s.seen[at], s.bytes = bytes, s.bytes+more
	}
	return more > 0
}

// text builds a string within the script's memory.
type text struct {
	machine *machine
	bytes   []byte
}

func (t *text) add(s string) {
	if needed := len(t.bytes) + len(s); needed > cap(t.bytes) {
		grown := max(needed, 2*cap(t.bytes), 64)
		t.machine.allocate(grown - cap(t.bytes))
		t.bytes = append(make([]byte, 0, grown), t.bytes...)
	}
	t.bytes = append(t.bytes, s...)
}

func (t *text) value() lua.LValue { return lua.LString(t.bytes) }
