package multipath

import (
	"strings"
	"testing"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestARefusalNamesTheSettingAndItsCure(t *testing.T) {
	const listPaths = `show paths raw format "%d %w"`
	blacklisting := func(entry string) map[string]string {
		return map[string]string{"add path sdb": "blacklisted", "show config": "blacklist {\n" + entry + "\n}\nblacklist_exceptions {\nwwid \"^35\"\n}"}
	}
	for want, replies := range map[string]map[string]string{
		`add devnode "^sd[a-z]+" to`:   blacklisting(`devnode "^sd[a-z0-9]+"`),
		`add protocol "scsi:iscsi" to`: blacklisting(`protocol "scsi:iscsi"`),
		`add wwid "36" to`:             blacklisting(`wwid ".*"`),
		"a device or property entry":   blacklisting("device {\nvendor \".*\"\n}"),
		"uid_attribute":                {"add path sdb": "ok", "add map 36": "fail", listPaths: "sda 35\nsdb 0x6"},
	} {
		t.Run(want, func(t *testing.T) {
			m := newMachine(t)
			m.serve(func(command string) string { return replies[command] })
			err := m.AddPaths(t.Context(), "36", []host.Disk{m.addDisk("sdb")})
			if volume.KindOf(err) != volume.Unsupported || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// Up to 0.9.9, multipathd makes a map with a friendly name, and then fails to find it under its WWID.
func TestAMapThatWasMadeCountsWhateverMultipathdAnswers(t *testing.T) {
	m := newMachine(t)
	m.serve(func(command string) string {
		if command == "add map 36" {
			m.addMap(0)
			return "fail"
		}
		return "ok"
	})
	m.check(m.AddPaths(t.Context(), "36", []host.Disk{m.addDisk("sdb")}), "", "add path sdb", "add map 36")
}
