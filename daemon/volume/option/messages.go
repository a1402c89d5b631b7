package option

import (
	"regexp"
	"slices"
	"strings"
)

// Some options are named by an ordinary word, such as force and format. In a message such a word
// means the option only after or before one of these.
var (
	wordsBefore = []string{"option ", "with ", "without ", "give ", "needs "}
	wordsAfter  = []string{"=", " needs ", " must ", " gives "}
)

// WithFlags returns one of lund's messages with each option's name replaced by its flag. It alters
// no quoted text and no path. The caller's arguments let it recognize a path that has spaces in it.
func WithFlags(message string, arguments []string) string {
	patterns := []string{`"(?:[^"\\]|\\.)*"`}
	for _, argument := range arguments {
		if strings.Contains(argument, " ") && strings.Contains(message, argument) {
			patterns = append(patterns, `[^\s"]*`+regexp.QuoteMeta(strings.ToValidUTF8(argument, "\uFFFD")))
		}
	}
	// The last pattern takes a path, a host name or an iSCSI name as one word, which is then no option.
	patterns = append(patterns, `[^\s"(][^\s"]*/[^\s"]*`, `[\w/.-]+(?:[.:@+][\w/.-]+)*`)

	var b strings.Builder
	done := 0
	for _, span := range regexp.MustCompile(strings.Join(patterns, "|")).FindAllStringIndex(message, -1) {
		flag := flagFor(message[:span[0]], message[span[0]:span[1]], message[span[1]:])
		if flag != "" {
			b.WriteString(message[done:span[0]] + "--" + flag)
			done = span[1]
		}
	}
	return b.String() + message[done:]
}

// flagFor returns the flag that a word of a message stands for, or "".
func flagFor(before, word, after string) string {
	o := find(word + "_file") // lunctl takes a secret only as a file
	if o == nil {
		o = find(word)
	}
	if o == nil {
		return ""
	}
	if strings.Contains(word, "_") {
		return o.FlagName()
	}
	if o.Calls&Address != 0 { // these are the words for the things themselves
		return ""
	}
	follows := slices.ContainsFunc(wordsBefore, func(w string) bool { return strings.HasSuffix(" "+before, " "+w) })
	precedes := slices.ContainsFunc(wordsAfter, func(w string) bool { return strings.HasPrefix(after, w) })
	beginsClause := before == "" || strings.HasSuffix(before, ": ")
	isHeading := beginsClause && strings.HasPrefix(after, ": ") && (o.Form == List || o.Form == Labels)
	if follows || precedes || isHeading {
		return o.FlagName()
	}
	return ""
}
