package volume

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const (
	maxName      = 253 // Kubernetes' limit for an object's name
	maxISCSIName = 223 // RFC 7143, section 4.2.7.1
)

// CheckName refuses a volume name that is empty, too long or unprintable.
func CheckName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return Errorf(InvalidArgs, "the volume name is empty")
	case len(name) > maxName:
		return Errorf(InvalidArgs, "the volume name is %d bytes long; the limit is %d", len(name), maxName)
	case !printable(name):
		return Errorf(InvalidArgs, "volume name %s holds a character that cannot be printed", Quote(name))
	}
	return nil
}

// CheckISCSIName checks a target or initiator name. Real arrays use names that break the
// standard, so it refuses only what is unsafe: open-iscsi makes a directory of the name.
func CheckISCSIName(what, name string) error {
	switch {
	case name == "":
		return Errorf(InvalidArgs, "the %s is empty", what)
	case len(name) > maxISCSIName:
		return Errorf(InvalidArgs, "the %s is %d bytes long; the limit is %d", what, len(name), maxISCSIName)
	case !printable(name) || strings.ContainsAny(name, " /"):
		return Errorf(InvalidArgs, "%s %s holds a space, a slash or a control character", what, Quote(name))
	case !unicode.IsLetter(rune(name[0])) && !unicode.IsDigit(rune(name[0])):
		return Errorf(InvalidArgs, "%s %s must begin with a letter or a digit", what, Quote(name))
	}
	return nil
}

var (
	interfaceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:@-]{0,63}$`)
	hexWWID       = regexp.MustCompile(`^[23][0-9a-f]{16,32}$`)
	otherWWID     = regexp.MustCompile(`^[A-Za-z0-9#+.:=@_-]{1,120}$`)
)

// ParseWWID accepts a WWID as multipath spells it (36001405...), or as the kernel and
// /dev/disk/by-id do (naa.6001405..., eui..., 0x6001405...), and returns multipath's spelling.
func ParseWWID(text string) (string, error) {
	text = strings.TrimSpace(text)
	lower := strings.ToLower(text)
	for prefix, digit := range map[string]string{"": "", "naa.": "3", "0x": "3", "eui.": "2"} {
		if rest, ok := strings.CutPrefix(lower, prefix); ok && hexWWID.MatchString(digit+rest) {
			return digit + rest, nil
		}
	}
	if !otherWWID.MatchString(text) {
		return "", Errorf(InvalidArgs, "wwid %s is not a WWID such as multipath -ll shows", Quote(text))
	}
	return text, nil
}

// FileName turns a volume name into one harmless path element. Plain names stay as they
// are, and no two names share a result.
func FileName(name string) string {
	var b strings.Builder
	for i := range len(name) {
		c := name[i]
		plain := c == '_' || ('0' <= c && c <= '9') || ('a' <= c|0x20 && c|0x20 <= 'z')
		if plain || (i > 0 && (c == '.' || c == '-')) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	// Leave room for a suffix within the 255 bytes of a file name.
	const most = 200
	if b.Len() <= most {
		return b.String()
	}
	sum := sha256.Sum256([]byte(name))
	return b.String()[:most-33] + "+" + hex.EncodeToString(sum[:16])
}
