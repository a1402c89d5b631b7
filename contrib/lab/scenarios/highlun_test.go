//go:build lab

package scenarios

import (
	"testing"

	"github.com/lund-storage/lund/contrib/lab"
)

// tgt answers with LUN 44 at the peripheral addresses 300 and 556.
func TestHighLUNIsNeverAnotherLUNsDisk(t *testing.T) {
	s, u := begin(t)
	tgt := s.NewTgtTarget()
	low, high := tgt.AddLUN(44), tgt.AddLUN(300)
	untouched := low.Checksum()
	at := func(name string, lun int) volume { return volume{name, tgt.IQN, tgt.Portals[:2], lun} }

	u.CheckIO(u.attachWhole(at("high", 300)), high)

	equal(t, "the WWID", u.status("high").WWID, high.WWID)
	equal(t, "the checksum of LUN 44", low.Checksum(), untouched)

	u.attachWhole(at("low", 44))
	refused(t, u.tryAttach(at("unmapped", 556)), "NoSuchLun", "556")
	equal(t, "paths of LUN 44", len(u.Maps()[low.WWID].Disks), 2)
	u.detach("low")
	u.detach("high")
	equal(t, "maps", len(u.Maps()), 0)
	u.CheckClean(tgt)

	// LIO lists the peripheral address.
	lio := s.NewTarget(lab.TargetSpec{Portals: []string{lab.Portal1}, LUNs: []int{44, 300}})
	db := volumeOf("db", lio, 300)
	u.attachWhole(db)
	u.proveAndDetach(db, lio)
}
