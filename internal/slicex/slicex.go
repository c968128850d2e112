// Package slicex has the few functions on slices that the standard library lacks.
package slicex

import "slices"

// Map converts each element of a list. The result is nil if the list is empty.
func Map[From, To any](list []From, convert func(From) To) []To {
	converted := slices.Grow([]To(nil), len(list))
	for _, element := range list {
		converted = append(converted, convert(element))
	}
	return converted
}

// Numbers converts between typed ids and the plain numbers of a message.
func Numbers[To, From ~uint64](list []From) []To {
	return Map(list, func(n From) To { return To(n) })
}

// Texts converts between typed names or addresses and the strings or bytes of a message.
func Texts[To, From ~string | ~[]byte](list []From) []To {
	return Map(list, func(text From) To { return To(text) })
}

// Find returns the first element that matches.
func Find[E any](list []E, matches func(E) bool) (element E, found bool) {
	if at := slices.IndexFunc(list, matches); at >= 0 {
		return list[at], true
	}
	return element, false
}

// Filter returns the elements that match, in a new slice.
func Filter[E any](list []E, matches func(E) bool) (matching []E) {
	for _, element := range list {
		if matches(element) {
			matching = append(matching, element)
		}
	}
	return matching
}

// Count returns how many elements match.
func Count[E any](list []E, matches func(E) bool) (count int) {
	for _, element := range list {
		if matches(element) {
			count++
		}
	}
	return count
}

// Sum adds up an amount for each element, in order.
func Sum[E any, N ~int | ~int64 | ~float32 | ~float64](list []E, amount func(E) N) (sum N) {
	for _, element := range list {
		sum += amount(element)
	}
	return sum
}
