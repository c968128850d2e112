package command

// Matches reports whether a text matches one of Redis's patterns, which have *, ?, [sets] and \ to
// escape. Only the latest * is ever tried again, so the time is at most the product of the two lengths.
func Matches(pattern, text []byte) bool {
	var afterStar, starredFrom []byte
	starred := false
	for len(text) > 0 {
		if len(pattern) > 0 && pattern[0] == '*' {
			pattern = pattern[1:]
			starred, afterStar, starredFrom = true, pattern, text
		} else if rest, ok := matchByte(pattern, text[0]); ok {
			pattern, text = rest, text[1:]
		} else if starred {
			starredFrom = starredFrom[1:]
			pattern, text = afterStar, starredFrom
		} else {
			return false
		}
	}
	for len(pattern) > 0 && pattern[0] == '*' {
		pattern = pattern[1:]
	}
	return len(pattern) == 0
}

// matchByte matches the first element of a pattern, and returns the other elements.
func matchByte(pattern []byte, c byte) (rest []byte, ok bool) {
	switch {
	case len(pattern) == 0:
		return nil, false
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '[':
		return matchSet(pattern[1:], c)
	case pattern[0] == '\\' && len(pattern) > 1:
		return pattern[2:], pattern[1] == c
	}
	return pattern[1:], pattern[0] == c
}

func matchSet(set []byte, c byte) (rest []byte, ok bool) {
	negated := len(set) > 0 && set[0] == '^'
	if negated {
		set = set[1:]
	}
	for len(set) > 0 && set[0] != ']' {
		switch {
		case set[0] == '\\' && len(set) > 1:
			ok, set = ok || set[1] == c, set[2:]
		case len(set) > 2 && set[1] == '-':
			ok, set = ok || min(set[0], set[2]) <= c && c <= max(set[0], set[2]), set[3:]
		default:
			ok, set = ok || set[0] == c, set[1:]
		}
	}
	return set[min(len(set), 1):], ok != negated
}

// literalPrefix returns what every key that matches a pattern begins with.
func literalPrefix(pattern []byte) (prefix []byte) {
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '*' || c == '?' || c == '[':
			return prefix
		case c == '\\' && i+1 < len(pattern):
			i++
		}
		prefix = append(prefix, pattern[i])
	}
	return prefix
}
