package flexvolume

import (
	"testing"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/client"
)

// movedVolume was attached through 192.0.2.33, and has been updated to 192.0.2.49.
func movedVolume() volume.Status {
	return volume.Status{
		State: volume.Attached, Portals: []volume.Portal{{Host: "192.0.2.49", Port: 3260}},
		Labels: opts{portalsLabel: "192.0.2.33:3260"},
	}
}

func TestAPodThatSharesNoPortalDoesNotGetAnotherPodsDisk(t *testing.T) {
	f := start(t)
	f.has(movedVolume())

	f.expect("Failure", "may mean another array", "mount", f.dir, kubelet(nil))

	if asked := f.take(); len(asked) != 0 {
		t.Errorf("lund was asked %+v", asked)
	}
	f.mount(opts{"portals": "192.0.2.33"})
	f.mount(opts{"targetPortal": "192.0.2.49:3260,1"})
	f.mount(opts{"wwid": "36001405abcdef0123"})
}

func TestAVolumeWithoutTheLabelIsKnownByItsPortalsAndMounts(t *testing.T) {
	f := start(t)
	status := movedVolume()
	status.Labels = nil
	f.has(status)
	f.expect("Failure", "may mean another array", "mount", f.dir, kubelet(nil))

	status.Mounts = []volume.MountStatus{{Directory: f.dir}}
	f.has(status)

	f.mount(nil)
}

func TestMountsOfOneLUNTakeTurns(t *testing.T) {
	f := start(t)
	first, err := parseMount(kubelet(nil))
	if err != nil {
		t.Fatal(err)
	}
	lock, err := f.driver.lockVolume(t.Context(), first)
	if err != nil {
		t.Fatal(err)
	}
	f.mount(opts{"lun": "4"})
	impatient := *f.driver
	impatient.margin = 0

	err = impatient.mount(t.Context(), []string{f.dir, kubelet(opts{"timeout": "1s"})})

	if client.KindOf(err) != client.Timeout || len(f.take()) != 0 {
		t.Errorf("the second mount gave %v", err)
	}
	lock.Close()
	f.mount(nil)
}
