package engine_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/volume"
)

// onSharedFilesystem tells a story of two hosts that see one LUN, once for each kind of filesystem.
func onSharedFilesystem(t *testing.T, story func(a, b *world)) {
	t.Helper()
	for _, fs := range []string{volume.Ext4, volume.XFS} {
		t.Run(fs, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tell(t, func(a *world) {
					tellOn(t, a.Neighbour(), func(b *world) {
						content := host.Content{FS: fs, UUID: "a uuid", Size: gib}
						a.SetContent(disk(0).WWID, content)
						b.SetContent(disk(0).WWID, content)
						story(a, b)
					})
				})
			})
		})
	}
}

func assumingUnmounted(directory string) volume.Mount {
	return volume.Mount{Directory: directory, AssumeUnmounted: true}
}

func persistentOn(directory string) volume.Spec {
	s := withDirectory(0, directory)
	s.Persistent = true
	return s
}

func (w *world) recordedMark() string {
	synctest.Wait()
	return w.stored()[0].Filesystem.Mark
}

func TestSecondHostIsRefusedUntilTheFirstUnmounts(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		a.attach(withDirectory(0, "/a"))
		a.ok(a.mount("v0", on("/second")))

		b.fails(b.try(withDirectory(0, "/a"), atLeast(1)), volume.Busy, "another host", "assume_unmounted")
		b.clean()
		b.attach(spec(0, p1))
		b.fails(b.mount("v0", on("/a")), volume.Busy, "another host")
		b.check(b.Count("Fsck") == 0 && b.Count("Mount") == 0, "the second host wrote to the disk")

		a.ok(a.unmount("/a"))
		b.fails(b.mount("v0", on("/a")), volume.Busy, "another host")
		a.ok(a.unmount("/second"))
		b.ok(b.mount("v0", on("/a")))
		a.fails(a.mount("v0", on("/a")), volume.Busy, "another host")
	})
}

func TestHostThatMountsDuringTheCheckIsDetected(t *testing.T) {
	onSharedFilesystem(t, func(a, _ *world) {
		a.attach(spec(0, p1))
		a.Lag("MountMark", time.Second)
		mounting := a.meanwhile(func() error { return a.mount("v0", on("/a")) })
		for a.Count("Fsck") == 0 {
			time.Sleep(time.Millisecond)
		}
		a.SetMark(disk(0).WWID, host.MountMark{Mounted: true, ID: "theirs"})
		a.fails(<-mounting, volume.Busy, "another host")
	})
}

func TestHostRemountsAfterItsOwnCrashUnlessAnotherHasMountedSince(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		a.attach(persistentOn("/a"))
		for range 2 {
			a.powerCut()
			a.becomes(time.Minute, "v0", volume.Healthy, 2)
		}

		a.kill()
		a.Reboot()
		b.attach(spec(0, p1))
		b.ok(b.mount("v0", assumingUnmounted("/a")))
		a.start()
		a.becomes(time.Minute, "v0", volume.HealthFailed, 2)
		a.fails(a.mount("v0", on("/a")), volume.Busy, "another host")

		// The mark also goes while the other host reboots or freezes the filesystem.
		b.ok(b.unmount("/a"))
		time.Sleep(time.Hour)
		a.becomes(time.Minute, "v0", volume.HealthFailed, 2)
		a.ok(a.mount("v0", on("/a")))
		a.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}

func TestMarkOfAnotherHostIsNeverTakenForThisHosts(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		a.attach(persistentOn("/a"))
		b.attach(spec(0, p1))
		b.ok(b.mount("v0", assumingUnmounted("/a")))
		a.restart()
		a.settle()
		a.ok(a.mount("v0", on("/second")))
		a.powerCut()
		a.becomes(time.Minute, "v0", volume.HealthFailed, 2)
	})
}

func TestAssumeUnmountedHoldsForOneCall(t *testing.T) {
	onSharedFilesystem(t, func(a, _ *world) {
		a.SetMark(disk(0).WWID, host.MountMark{Mounted: true, ID: "a dead host's"})
		s := spec(0, p1)
		s.Mount = new(assumingUnmounted("/a"))
		a.attach(s)

		a.AdminUnmount("/a")
		a.SetMark(disk(0).WWID, host.MountMark{Mounted: true, ID: "a live host's"})
		a.becomes(time.Minute, "v0", volume.HealthFailed, 1)
	})
}

func TestOneCallFreesADeclaredMount(t *testing.T) {
	// The call may come at any point of a try that lund has begun by itself.
	for delay := time.Duration(0); delay < 5*time.Second; delay += 700 * time.Millisecond {
		inWorld(t, func(w *world) {
			w.SetContent(disk(0).WWID, ext4)
			w.SetMark(disk(0).WWID, host.MountMark{Mounted: true, ID: "a dead host's"})
			w.Lag("MountMark", 2*time.Second)
			w.declare(volume.Declarations{Specs: []volume.Spec{withDirectory(0, "/a")}})
			w.becomes(time.Minute, "v0", volume.HealthFailed, 2)
			time.Sleep(delay)
			w.ok(w.mount("v0", assumingUnmounted("/a")))
		})
	}
}

func TestExclusiveVolumeIsMountedOnlyIfItHasFencedTheHostThatHadIt(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		s := withDirectory(0, "/a")
		s.Exclusive = true
		b.SetMark(disk(0).WWID, host.MountMark{Mounted: true, ID: "a host's that holds no reservation"})
		b.attach(volume.Spec{Name: s.Name, Target: iqn, Portals: s.Portals, RideOut: s.RideOut, Exclusive: true})
		b.fails(b.mount("v0", on("/a")), volume.Busy, "another host")
		b.ok(b.mount("v0", assumingUnmounted("/a")))

		b.kill()
		wait := atLeast(1)
		wait.Takeover = volume.IfDead
		a.ok(a.try(s, wait))
	})
}

func TestWritableMountDoesNotJoinReadersThatAnotherHostHasOvertaken(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		a.attach(spec(0, p1))
		a.ok(a.mount("v0", volume.Mount{Directory: "/view", ReadOnly: true}))
		b.attach(withDirectory(0, "/a"))
		a.fails(a.mount("v0", on("/a")), volume.Busy, "read-only mounts")
		a.fails(a.mount("v0", assumingUnmounted("/a")), volume.Busy, "read-only mounts")

		b.ok(b.unmount("/a"))
		a.restart()
		a.fails(a.mount("v0", on("/a")), volume.Busy, "read-only mounts")

		a.ok(a.unmount("/view"))
		a.ok(a.mount("v0", volume.Mount{Directory: "/view", ReadOnly: true}))
		a.ok(a.mount("v0", on("/a")))
	})
}

func TestReadOnlyMountOfAWritableDeviceIsRefusedToo(t *testing.T) {
	onSharedFilesystem(t, func(a, b *world) {
		a.attach(withDirectory(0, "/a"))
		b.declare(volume.Declarations{Specs: []volume.Spec{withDirectory(0, "/a")}})
		b.becomes(time.Minute, "v0", volume.HealthFailed, 2)
		b.fails(b.mount("v0", volume.Mount{Directory: "/view", ReadOnly: true}), volume.Busy, "another host")
	})
}

func TestMarkIsClearedByACleanUnmountOnly(t *testing.T) {
	onSharedFilesystem(t, func(a, _ *world) {
		a.attach(persistentOn("/a"))
		a.FailFilesystem(a.device("v0"))
		a.ok(a.unmount("/a"))
		a.settle()
		a.check(a.recordedMark() != "", "the mark of a failed filesystem was cleared")
		a.ok(a.mount("v0", on("/a")))

		a.ok(a.unmount("/a"))
		a.settle()
		a.check(a.recordedMark() == "", "the mark outlasts an unmount")

		a.ok(a.mount("v0", on("/a")))
		a.BeginShutdown()
		a.stop()
		a.check(a.recordedMark() == "", "the mark outlasts a shutdown")
	})
}

func TestMountOfAnEarlierReleaseIsRemountedAfterACrash(t *testing.T) {
	onSharedFilesystem(t, func(a, _ *world) {
		a.attach(persistentOn("/a"))
		a.kill()
		rec := a.stored()[0]
		rec.Filesystem.Mark = ""
		a.ok(store{a, func(string) bool { return true }}.Save(rec))
		a.SetMark(disk(0).WWID, host.MountMark{Mounted: true}) // as an XFS has it
		a.start()
		a.settle()
		a.powerCut()
		a.becomes(time.Minute, "v0", volume.Healthy, 2)
	})
}

// lund is killed at each step of the mount that follows a crash, and the host then crashes again.
func TestCrashAtEveryStepOfARemountLeavesTheMarkOwned(t *testing.T) {
	for _, fs := range []string{volume.Ext4, volume.XFS} {
		stage := func(w *world) {
			w.SetContent(disk(0).WWID, host.Content{FS: fs, UUID: "a uuid", Size: gib})
			w.attach(withDirectory(0, "/a"))
			w.powerCut()
			w.settle()
			w.attach(spec(0, p1, p2))
		}
		after := func(w *world, rebooted bool) {
			if rebooted && w.survivors[0].Filesystem.MarkPending {
				return // the disk may have a mark that this host never saw, and a refusal is the safe answer
			}
			w.powerCut()
			w.attach(withDirectory(0, "/a"))
		}
		killEverywhere(t, stage, func(w *world) error { return w.mount("v0", on("/a")) }, after, "MountMark", "Mount", "Save")
	}
}
