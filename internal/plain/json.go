package plain

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// JSON encodes a value. It also escapes what JSON allows but a terminal would obey, such as
// the C1 controls. It ends with a newline.
func JSON(value any, indent string) ([]byte, error) {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return nil, err
	}
	safe := make([]byte, 0, raw.Len())
	for _, c := range raw.String() {
		if c >= 0x7f && c <= 0xffff && !strconv.IsGraphic(c) {
			safe = fmt.Appendf(safe, `\u%04x`, c)
		} else {
			safe = utf8.AppendRune(safe, c)
		}
	}
	return safe, nil
}
