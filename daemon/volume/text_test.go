package volume

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestASecretIsTheSameHoweverItsFileWasSaved(t *testing.T) {
	secret := strings.Repeat("s", maxCredential)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(secret + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{secret, "\ufeff" + secret + "\r\n", utf16} {
		got, err := ReadSecret(strings.NewReader(saved))
		if err != nil || string(got) != secret {
			t.Errorf("%q gives %q, %v", saved, string(got), err)
		}
	}
}
