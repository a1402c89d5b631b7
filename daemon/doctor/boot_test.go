package doctor

import (
	"errors"
	"slices"
	"testing"

	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// lsblk has the patient's volume with three partitions, and a local disk.
const lsblk = `{"blockdevices": [{"name": "vda", "kname": "vda", "type": "disk"}, {"name": "sda", "kname": "sda", "type": "disk", "children": [
	{"name": "mpatha", "kname": "dm-0", "type": "mpath", "children": [
		{"name": "data-db", "kname": "dm-1", "type": "lvm"},
		{"name": "opened", "kname": "dm-2", "type": "crypt"},
		{"name": "md0", "kname": "md0", "type": "raid1"}]}]}]}`

// withSpec changes the patient's volume.
func withSpec(change func(*volume.Spec)) func(*patient) {
	return func(p *patient) {
		stored, _, _ := records.Peek(p.Path(records.Dir), p.Path(records.PendingDir))
		change(&stored[0].Spec)
		store, err := records.Open(p.Path(records.Dir), p.Path(records.PendingDir))
		if err == nil {
			err = errors.Join(store.Save(stored[0]), store.Close())
		}
		if err != nil {
			p.t.Fatal(err)
		}
	}
}

func tables(fstab, crypttab string, change func(*volume.Spec)) func(*patient) {
	return both(withSpec(change), func(p *patient) {
		p.Put("dev", files{
			"vda": "", "dm-0": "", "dm-1": "", "dm-2": "", "md0": "",
			"lund/db": "-> ../dm-0", "data/db": "-> ../dm-1", "mapper/opened": "-> ../dm-2", `disk/by-label/my\x20db`: "-> ../../dm-0",
		})
		p.Put("etc", files{"fstab": fstab, "crypttab": crypttab})
	})
}

func persistent(s *volume.Spec) { s.Persistent = true }

const patientOptions = " /srv/db ext4 _netdev,x-systemd.device-timeout=0 0 0\r\n"

// bootIlls has a host for each problem of the check "boot", by its code.
var bootIlls = map[string]func(*patient){
	"boot-no-netdev":        tables("", "opened /dev/lund/db-part2 none\n", persistent),
	"boot-time-limit":       tables(`LABEL=my\040db /srv/db ext4 _netdev 0 0`, "", persistent),
	"boot-swap":             tables("/dev/lund/db none swap _netdev\n"+`LABEL=my\040db none swap _netdev`, "", persistent),
	"boot-kernel-name":      tables("/dev/dm-0"+patientOptions, "", persistent),
	"boot-not-persistent":   tables("/dev/lund/db"+patientOptions, "", func(*volume.Spec) {}),
	"boot-no-volume":        tables("/dev/lund/typo"+patientOptions, "", persistent),
	"boot-no-device":        tables("/dev/data/inactive"+patientOptions, "", persistent),
	"boot-no-lvm":           tables("/dev/data/db"+patientOptions, "", persistent),
	"boot-not-assembled":    tables("/dev/md0"+patientOptions, "", persistent),
	"layer-program-missing": both(without("vgchange"), withSpec(func(s *volume.Spec) { s.Layers.ActivateLVM = true })),
}

func TestLinesThatWorkAtBootAreNoProblem(t *testing.T) {
	p := newPatient(t)
	tables("# /dev/lund/old /old ext4 defaults\n/dev/vda / ext4 defaults 0 1\nserver:/x /x nfs _netdev\n/dev/lund/gone /gone ext4 noauto\n"+
		"/dev/lund/db /a ext4 _netdev\n/dev/mapper/opened /b ext4 _netdev\n/dev/data/db"+patientOptions,
		"opened /dev/lund/db-part1 /key luks,_netdev\n",
		func(s *volume.Spec) { s.Persistent, s.Layers.ActivateLVM = true, true })(p)
	codes, text := p.examine()
	if len(codes) > 0 {
		t.Error(text)
	}
}

func TestEachLineThatWouldFailAtBootIsFound(t *testing.T) {
	for code, ill := range bootIlls {
		p := newPatient(t)
		ill(p)
		codes, text := p.examine()
		if !slices.Equal(codes, []string{code}) {
			t.Errorf("want %s, got %v:\n%s", code, codes, text)
		}
	}
}
