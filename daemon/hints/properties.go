package hints

import (
	"fmt"
	"strings"

	"github.com/lund-storage/lund/daemon/sysfs"
)

// kernelWWID is what sysfs calls the disk that multipathd knows by wwid, or "" if that cannot be told.
func kernelWWID(wwid string) string {
	for digit, prefix := range map[string]string{"3": "naa.", "2": "eui."} {
		if rest, ok := strings.CutPrefix(wwid, digit); ok {
			return prefix + rest
		}
	}
	return ""
}

// pathProperties are what sg3-utils' rules would make of the SCSI device in dir. Where its texts
// would need escaping, or its WWID is not of the common kind, that is left to them.
func pathProperties(dir, wwid string) string {
	const wwnDigits, inquirySize, header = 16, 36, 4
	naa, ok := strings.CutPrefix(wwid, "3")
	if !ok || len(naa) < wwnDigits {
		return ""
	}
	var b strings.Builder
	set := func(value string, keys ...string) {
		for _, key := range keys {
			fmt.Fprintf(&b, "%s=%s\n", key, value)
		}
	}
	set("0x"+naa[:wwnDigits], "ID_WWN")

	inquiry, _ := sysfs.Bytes(dir, "inquiry")
	page, _ := sysfs.Bytes(dir, "vpd_pg80")
	kind := map[byte]string{'6': "REGEXT", '5': "REG"}[naa[0]]
	if kind == "" || len(inquiry) < inquirySize || len(page) < header {
		return b.String()
	}
	vendor, model, revision := string(inquiry[8:16]), string(inquiry[16:32]), string(inquiry[32:36])
	serial := strings.TrimRight(string(page[header:]), "\x00")
	for _, text := range []string{vendor, model, revision, serial} {
		if !sysfs.PlainWord(joined(text)) {
			return b.String()
		}
	}
	set("1", ".LUND_IDENTITY")
	set(fmt.Sprint(inquiry[5]>>4&3), "SCSI_TPGS")
	set("disk", "SCSI_TYPE", "ID_TYPE")
	set(joined(vendor), "SCSI_VENDOR", "ID_VENDOR")
	set(encoded(vendor), "SCSI_VENDOR_ENC", "ID_VENDOR_ENC")
	set(joined(model), "SCSI_MODEL", "ID_MODEL")
	set(encoded(model), "SCSI_MODEL_ENC", "ID_MODEL_ENC")
	set(joined(revision), "SCSI_REVISION", "ID_REVISION")
	set(joined(serial), "SCSI_IDENT_SERIAL", "ID_SCSI_SERIAL")
	set(naa, "SCSI_IDENT_LUN_NAA_"+kind, "ID_SERIAL_SHORT")
	set("0x"+naa, "ID_WWN_WITH_EXTENSION")
	set(wwid, "ID_SERIAL")
	set("scsi", "ID_BUS")
	return b.String()
}

func joined(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return r == ' ' }), "_")
}

func encoded(text string) string { return strings.ReplaceAll(text, " ", `\x20`) }

// mapProperties are what kpartx_id would print.
func mapProperties(wwid string) string {
	return "DM_TYPE=scsi\nDM_SERIAL=" + wwid + "\nDM_WWN=0x" + wwid[1:] + "\n"
}
