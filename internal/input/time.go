package input

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

const exampleTime = "2031-05-17T09:30:00Z"

// timeForm separates the date and the time of day from the zone. The zone is an offset,
// a name, or both in either order: +02:00, UTC, GMT+0200, +0200 CEST.
var timeForm = regexp.MustCompile(`^(.*?\d(?:T|\s+)\d\d?(?::\d\d|\d\d)[\d:.,]*(?:\s*[AP]M\b)?)\s*([A-Z][A-Z_/]*)?\s*([+-][\d:]+)?(?:\s+([A-Z]+))?$`)

// Dates that begin with a day or a month in digits are left out, since 01/02/2031 is two dates.
var (
	dateLayouts  = []string{"2006-01-02T", "2006-01-02 ", "2006/01/02 ", "20060102T", "Mon, 2 Jan 2006 ", "2 Jan 2006 "}
	clockLayouts = []string{"15:04:05", "15:04", "150405", "3:04:05 PM", "3:04 PM"}
)

// Time reads a date, a time of day and a zone, as RFC 3339 has them or as databases and
// programs commonly print them.
func Time(text string) (time.Time, error) {
	errForm := errors.New("it needs a date, a time and a zone, with the year first, as in " + exampleTime)
	parts := timeForm.FindStringSubmatch(strings.ToUpper(strings.Join(strings.Fields(text), " ")))
	if parts == nil {
		return time.Time{}, errForm
	}
	for _, date := range dateLayouts {
		for _, clock := range clockLayouts {
			wall, err := time.Parse(date+clock, parts[1])
			if err == nil {
				offset, err := zoneOffset(parts[2], parts[3], parts[4])
				return wall.Add(-offset), err
			}
			// The library finds an impossible day only once all the rest has fitted.
			if bad := (*time.ParseError)(nil); errors.As(err, &bad) && bad.Message == ": day out of range" {
				return time.Time{}, errors.New("that month has no such day")
			}
		}
	}
	return time.Time{}, errForm
}

// zoneOffset takes no name but those of UTC for an offset. time.Parse would take any
// name that it does not know for UTC, and a name such as CST stands for several zones.
func zoneOffset(name, offset, nameAfter string) (time.Duration, error) {
	isUTC := func(name string) bool { return name == "Z" || name == "UTC" || name == "GMT" }
	switch {
	case name == "" && offset == "":
		return 0, errors.New("it has no zone; it needs a date, a time and a zone, as in " + exampleTime)
	case name != "" && !isUTC(name):
		return 0, fmt.Errorf("the name %.40s does not say how far the zone is from UTC; give an offset such as +02:00, or UTC", name)
	case offset == "" && nameAfter == "":
		return 0, nil
	}
	for _, layout := range []string{"-07:00", "-0700", "-07"} {
		if t, err := time.Parse(layout, offset); err == nil && name != "Z" {
			_, seconds := t.Zone()
			if seconds == 0 || !isUTC(nameAfter) {
				return time.Duration(seconds) * time.Second, nil
			}
		}
	}
	return 0, errors.New("its zone must be Z, UTC or one offset such as +02:00")
}
