package lab

import (
	"fmt"
	"strings"
)

// AddLUN serves a new disk at another LUN of a tgt target.
func (t *TgtTarget) AddLUN(lun int) *Disk {
	s := t.scene
	s.t.Helper()
	disk := s.newBackingFile(0)
	// tgt ends a WWID with the LUN, in four digits.
	disk.WWID = strings.TrimSuffix(t.Disk.WWID, fmt.Sprintf("%04x", t.LUN)) + fmt.Sprintf("%04x", lun)
	s.Host.Must("tgtadm", "--mode=logicalunit", "--op=new", t.id, fmt.Sprint("--lun=", lun), "--backing-store="+disk.File)
	return disk
}
