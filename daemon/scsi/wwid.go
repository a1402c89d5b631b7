package scsi

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
)

const identificationPage = 0x83

// parseWWID returns the name that udev's ID_SERIAL and multipathd give the disk with this
// Device Identification page, or "" if it has no usable designator.
func parseWWID(page []byte) string {
	const header = 4
	if len(page) < header || page[1] != identificationPage {
		return ""
	}
	end := header + int(binary.BigEndian.Uint16(page[2:]))
	rest := page[header:min(end, len(page))]
	best, bestRank := "", 0
	for len(rest) >= header && len(rest) >= header+int(rest[3]) {
		association, kind, value := rest[1]>>4&3, rest[1]&0xf, rest[header:header+int(rest[3])]
		rest = rest[header+len(value):]
		if association != 0 { // of a port or the whole target, not of the disk
			continue
		}
		if wwid, rank := designator(kind, value); rank > bestRank && sysfs.PlainWord(wwid) {
			best, bestRank = wwid, rank
		}
	}
	return best
}

// designator spells one designator, and ranks it as multipath-tools 0.9.4 does; 0 is useless.
func designator(kind byte, value []byte) (wwid string, rank int) {
	const t10, eui64, naa, name = 1, 2, 3, 8
	if len(value) < 8 {
		return "", 0
	}
	switch kind {
	case naa:
		ranks := map[[2]int]int{{6, 16}: 8, {5, 8}: 7, {2, 8}: 6, {3, 8}: 1} // by format and length
		return "3" + hex.EncodeToString(value), ranks[[2]int{int(value[0] >> 4), len(value)}]
	case eui64:
		if len(value) <= 16 && len(value)%4 == 0 {
			return "2" + hex.EncodeToString(value), 4
		}
	case name:
		switch prefix, text := string(value[:4]), udevText(value[4:]); prefix {
		case "eui.":
			return "2" + strings.ToLower(text), 3
		case "naa.":
			return "3" + strings.ToLower(text), 3
		case "iqn.":
			return "8" + text, 3
		}
	case t10:
		if text := udevText(value); text != "" {
			return "1" + text, 2
		}
	}
	return "", 0
}

// udevText trims text, and puts "_" for each run of spaces and each unsafe character.
func udevText(value []byte) string {
	value, _, _ = bytes.Cut(value, []byte{0})
	return strings.Map(func(r rune) rune {
		if sysfs.PlainRune(r) {
			return r
		}
		return '_'
	}, strings.Join(strings.Fields(string(value)), "_"))
}
