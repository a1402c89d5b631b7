package volume

import (
	"io"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads up to limit bytes of a file that a person has saved, and returns them as UTF-8,
// whatever its byte order mark says.
func ReadText(r io.Reader, limit int64) ([]byte, error) {
	return io.ReadAll(transform.NewReader(io.LimitReader(r, limit), textunicode.BOMOverride(transform.Nop)))
}

// Escape spells the characters that cannot be printed as Quote does, so that text from a target or
// a caller cannot forge a line or drive a terminal.
func Escape(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// Quote makes a caller's text safe and short enough for an error message.
func Quote(text string) string {
	const most = 300
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}
