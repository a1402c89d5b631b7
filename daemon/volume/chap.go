package volume

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxCredential is the size of open-iscsi's buffers; a longer value overruns one in 2.1.8.
const maxCredential = 255

// Secret is text that formatting never reveals. Convert it to a string to use it.
type Secret string

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(secret)") }

// CHAP holds credentials. The In pair is what the target must prove, for mutual CHAP.
type CHAP struct {
	User     string `json:"user"`
	Secret   Secret `json:"secret"`
	UserIn   string `json:"user_in,omitempty"`
	SecretIn Secret `json:"secret_in,omitempty"`
}

// Check refuses what open-iscsi cannot carry. prefix goes before the option names in errors.
func (c CHAP) Check(prefix string) error {
	for _, field := range []struct{ option, value string }{
		{"chap_user", c.User}, {"chap_secret", string(c.Secret)},
		{"chap_user_in", c.UserIn}, {"chap_secret_in", string(c.SecretIn)},
	} {
		option := prefix + field.option
		switch {
		case len(field.value) > maxCredential:
			return Errorf(InvalidArgs, "%s is longer than %d bytes", option, maxCredential)
		case strings.ContainsAny(field.value, "\x00\n\r"):
			return Errorf(InvalidArgs, "%s holds a line break or a NUL", option)
		case !utf8.ValidString(field.value):
			return Errorf(InvalidArgs, "%s is not valid UTF-8", option)
		case strings.Trim(field.value, " \t\v\f") != field.value:
			return Errorf(InvalidArgs, "%s begins or ends with white space, which open-iscsi would drop", option)
		case slices.Contains([]string{"<empty>", "<NULL>", "(null)"}, field.value):
			return Errorf(InvalidArgs, "%s is a word that open-iscsi reads as no value", option)
		}
	}
	switch {
	case (c.User == "") != (c.Secret == ""):
		return Errorf(InvalidArgs, "%[1]schap_user and %[1]schap_secret must be given together", prefix)
	case (c.UserIn == "") != (c.SecretIn == ""):
		return Errorf(InvalidArgs, "%[1]schap_user_in and %[1]schap_secret_in must be given together", prefix)
	case c.UserIn != "" && c.User == "":
		return Errorf(InvalidArgs, "%[1]schap_user_in needs %[1]schap_user: mutual CHAP goes both ways", prefix)
	}
	return nil
}

// ReadSecret reads a secret, without the byte order mark and final line breaks that editors add.
func ReadSecret(r io.Reader) (Secret, error) {
	const most = 4 * maxCredential // room for UTF-16
	limited := &io.LimitedReader{R: r, N: most}
	data, err := ReadText(limited, most)
	if err != nil {
		return "", err
	}
	text := strings.TrimRight(string(data), "\r\n")
	switch {
	case text == "":
		return "", errors.New("it is empty")
	case len(text) > maxCredential || limited.N == 0:
		return "", fmt.Errorf("it is longer than %d bytes", maxCredential)
	}
	return Secret(text), nil
}
