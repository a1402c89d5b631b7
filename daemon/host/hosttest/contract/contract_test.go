package contract_test

import (
	"testing"
	"testing/synctest"

	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/host/hosttest/contract"
	"github.com/lund-storage/lund/daemon/volume"
)

// The lab runs the same contract on the real stack.
func TestFakeKeepsTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := hosttest.New()
		lun := hosttest.LUN{WWID: "36001405000000001", Size: 1 << 20}
		stage := contract.Stage{
			Target:  "iqn.2026-01.org.example:contract",
			Portals: [2]volume.Portal{{Host: "192.0.2.1", Port: 3260}, {Host: "192.0.2.2", Port: 3260}},
			Closed:  volume.Portal{Host: "192.0.2.1", Port: 1},
			CHAP:    volume.CHAP{User: "host", Secret: "twelve chars"},
			LUN:     lun,
		}
		f.AddTarget(stage.Target, stage.Portals[:]...)
		f.SetCHAP(stage.Target, stage.CHAP)
		f.SetLUN(stage.Target, 0, lun)
		stage.Open = func(device string) func() {
			f.Use(device, "a process")
			return func() { f.Use(device, "") }
		}
		stage.Do = func(act contract.Act) {
			switch act {
			case contract.Cut, contract.Heal:
				for _, portal := range stage.Portals {
					f.SetPortal(portal, map[contract.Act]hosttest.PortalState{contract.Cut: array.Silent, contract.Heal: array.Serving}[act])
				}
			case contract.Grow:
				lun.Size *= 2
				f.SetLUN(stage.Target, 0, lun)
			case contract.Restore:
				f.SetLUN(stage.Target, 0, lun)
			case contract.Unmap:
				f.SetLUN(stage.Target, 0, hosttest.LUN{})
			case contract.Replace:
				f.SetLUN(stage.Target, 0, hosttest.LUN{WWID: "36001405000000002", Size: lun.Size})
			}
		}
		contract.Run(f.Process().Drivers(), stage, func(err error) { t.Fatal(err) })
		if left := f.Contents(); len(left) > 0 {
			t.Errorf("left: %v", left)
		}
	})
}
