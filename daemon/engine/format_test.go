package engine_test

import (
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/volume"
)

func TestOnlyABlankDiskIsFormatted(t *testing.T) {
	for name, content := range map[string]host.Content{
		"unknown data":              {Other: "data"},
		"a wiped superblock":        {Other: "data", Unfinished: true},
		"another's unfinished mkfs": {FS: volume.XFS, UUID: "theirs", Unfinished: true},
		"another filesystem":        {FS: volume.XFS, Size: gib},
		"a shrunken LUN":            {FS: volume.Ext4, Size: 2 * gib},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.SetContent(disk(0).WWID, content)
				s := pod(0, "/a")
				s.Mount.FS = volume.Ext4
				w.fails(w.try(s, atLeast(1)), volume.NotBlank)
				w.check(w.Count("Format")+w.Count("Fsck")+w.Count("Mount") == 0, "the disk was touched")
				w.clean()
			})
		})
	}
}

func TestDiskThatOnceHadAFilesystemIsNeverFormatted(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetContent(disk(0).WWID, ext4)
		w.attach(pod(0, "/a"))
		w.powerCut()
		w.SetContent(disk(0).WWID, host.Content{Blank: true})
		for range 2 {
			w.fails(w.try(pod(0, "/a"), atLeast(1)), volume.NotBlank, "held ext4")
			w.check(w.status("v0").State == volume.Dormant, "got %+v", w.status("v0"))
		}
	})
}

func TestUnfinishedFormatIsResumedOnlyOverItsOwnWork(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile *host.Content
		want      volume.Kind
		formats   int
	}{
		"as it was left":       {nil, "", 2},
		"finished elsewhere":   {&ext4, "", 1},
		"now something else":   {&host.Content{Other: "crypto_LUKS"}, volume.NotBlank, 1},
		"another's unfinished": {&host.Content{FS: volume.XFS, UUID: "theirs", Unfinished: true}, volume.NotBlank, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.meanwhile(func() error { return w.try(pod(0, "/a"), atLeast(1)) })
				time.Sleep(hosttest.FormatTime)
				w.powerCut()
				if c.meanwhile != nil {
					w.SetContent(disk(0).WWID, *c.meanwhile)
				}
				err := w.try(pod(0, "/a"), atLeast(1))
				w.check(volume.KindOf(err) == c.want && w.Count("Format") == c.formats, "%d formats, and %v", w.Count("Format"), err)
			})
		})
	}
}

func TestNothingIsWrittenToADiskThatWasJustSwapped(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.settle()
		w.SetLUN(iqn, 0, disk(7))
		w.fails(w.mount("v0", on("/a")), volume.WrongDisk)
		w.check(w.Content(disk(7).WWID).Blank, "the other disk was formatted")
	})
}

func TestSlowFormatOutlastsItsCallerAndIsJoined(t *testing.T) {
	inWorld(t, func(w *world) {
		hasty := atLeast(1)
		hasty.Timeout = 2 * time.Second
		w.fails(w.try(pod(0, "/a"), hasty), volume.Timeout, "goes on")
		w.attach(pod(0, "/a"))
		w.check(w.Count("Format") == 1 && w.mounted("/a"), "%d formats", w.Count("Format"))
	})
}

func TestReadOnlyMountsKeepTheDeviceReadOnly(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		reader := volume.Mount{Directory: "/ro", Format: true, Options: []string{"ro"}}
		w.fails(w.mount("v0", reader), volume.Failed, "read-only")
		w.SetContent(disk(0).WWID, ext4)
		w.ok(w.mount("v0", reader))
		w.check(w.mapOf(0).ReadOnly && w.Count("Fsck") == 0, "the device is writable, or was checked")
		w.fails(w.mount("v0", on("/ro")), volume.Conflict)

		w.ok(w.mount("v0", on("/rw")))
		w.ok(w.unmount("/rw"))
		w.settle()
		w.check(!w.mapOf(0).ReadOnly, "the device went read-only under a writable filesystem")
		w.ok(w.unmount("/ro"))
		w.ok(w.mount("v0", reader))
		w.restart()
		w.ok(w.unmount("/ro"))
		w.settle()
		w.check(!w.mapOf(0).ReadOnly, "the device stayed read-only")
	})
}

func TestFailedFormatIsNoLeaveToFormatLaterData(t *testing.T) {
	data := host.Content{Unfinished: true, Other: "a raw database"}
	for name, between := range map[string]func(*world){
		"it wrote nothing": func(w *world) { w.SetContent(disk(0).WWID, host.Content{Blank: true}) },
		"used raw since":   func(*world) {},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(spec(0, p1))
				w.FailNextFormat(func() { between(w) })
				w.fails(w.mount("v0", on("/a")), volume.Failed)
				if !w.Content(disk(0).WWID).Blank {
					w.ok(w.mount("v0", volume.Mount{Directory: "/raw", Block: true}))
					w.ok(w.unmount("/raw"))
				}
				w.SetContent(disk(0).WWID, data)
				w.fails(w.mount("v0", on("/a")), volume.NotBlank)
			})
		})
	}
}

func TestDeviceIsNeverMadeReadOnlyUnderAWriter(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetContent(disk(0).WWID, ext4)
		w.attach(spec(0, p1))
		w.Use(w.device("v0"), "postgres")
		w.fails(w.mount("v0", volume.Mount{Directory: "/backup", ReadOnly: true}), volume.Busy, "postgres")

		w.AdminLogin(iqn, p2, 1)
		w.AdminMap(disk(1).WWID)
		w.Use(w.mapOf(1).Device, "mysql")
		reader := spec(1, p2)
		reader.ReadOnly = true
		w.fails(w.try(reader, atLeast(1)), volume.Busy, "mysql")
		w.settle()
		w.check(w.Count("SetReadOnly") == 0, "a writer's device was touched")
	})
}

func TestDeviceNameThatPassesToAnotherDiskMisleadsNoMount(t *testing.T) {
	for _, moment := range []int{1, 5, 15, 25, 35, 45, 55, 1000} {
		inWorld(t, func(w *world) {
			w.SetMultipathd(true, false)
			w.attach(spec(0, p1))
			w.AdminLogin(iqn, p2, 1)
			mounted := w.meanwhile(func() error { return w.mount("v0", on("/a")) })
			time.Sleep(time.Duration(moment) * time.Millisecond)
			w.AdminFlush(disk(0).WWID)
			w.AdminMap(disk(1).WWID)
			err := <-mounted
			w.check(w.Content(disk(1).WWID).Blank, "after %d ms: the other disk was formatted", moment)
			there, _ := w.eye.MountsAt("/a")
			w.check((err != nil && len(there) == 0) || there[0].Device == w.device("v0"), "after %d ms: %v, and %+v is mounted", moment, err, there)
		})
	}
}
