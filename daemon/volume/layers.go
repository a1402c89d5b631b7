package volume

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Layers are the optional layers between a volume's LUN and its users. The JSON names are part of the record format.
type Layers struct {
	Encryption  Encryption `json:"encryption,omitzero"`
	ActivateLVM bool       `json:"activate_lvm,omitempty"`
	AutoRecover bool       `json:"auto_recover,omitempty"` // a filesystem that has died is mounted again unasked
}

// Encryption says whether the volume's device is the decrypted side of a LUKS disk.
type Encryption struct {
	On         bool       `json:"on"`
	Format     bool       `json:"format,omitempty"` // write a header if the disk is blank
	Passphrase Passphrase `json:"passphrase,omitzero"`
}

// Passphrase is a passphrase, and the file that it came from if it came from one. Only the file's path is ever stored.
type Passphrase struct {
	Text Secret `json:"-"`
	File string `json:"file,omitempty"`
}

// ParsePassphrase drops the byte order mark and the final line breaks that editors and shells add, so that a passphrase is the same however it is given.
func ParsePassphrase(text string) (Secret, error) {
	text = strings.TrimRight(strings.TrimPrefix(text, "\ufeff"), "\r\n")
	switch {
	case text == "":
		return "", errors.New("it is empty")
	case !utf8.ValidString(text) || strings.Contains(text, "\x00"):
		return "", errors.New("it is not text; to use a disk that has a binary key, add a passphrase with cryptsetup luksAddKey")
	case strings.ContainsAny(text, "\r\n"):
		return "", errors.New("it has more than one line")
	case len(text) > maxCredential:
		return "", fmt.Errorf("it is longer than %d bytes", maxCredential)
	}
	return Secret(text), nil
}
