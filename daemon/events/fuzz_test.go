package events

import (
	"testing"

	"github.com/lund-storage/lund/daemon/host"
)

func FuzzAUeventOnlyWakes(f *testing.F) {
	f.Add([]byte("add@/x\x00SUBSYSTEM=scsi\x00DEVPATH=/devices/platform/host3/session12/target3:0:0/3:0:0:16640\x00"))
	f.Add([]byte("libudev\x00\xfe\xed\xca\xfe\x28\x00\x00\x00\xff\xff\xff\xffSUBSYSTEM=block"))
	f.Add([]byte("SUBSYSTEM=block\x00DEVPATH=/devices/virtual/block/dm-1\x00DM_UUID=mpath-36\x00"))
	sys := f.TempDir()
	f.Fuzz(func(t *testing.T, message []byte) {
		events := 0
		u := &uevents{sys: sys, relist: func(int) {}, notify: func(event host.Event) {
			events++
			if events > 2 || event.Kind == host.Lost || event.Session < 0 {
				t.Errorf("event %d is %+v", events, event)
			}
		}}
		u.handle(message)
	})
}
