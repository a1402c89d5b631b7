package engine_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/host/hosttest/upper"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

// withDirectory is an administrator's attach of a volume and its mount.
func withDirectory(lun uint64, directory string) volume.Spec {
	s := spec(lun, p1, p2)
	s.Mount = new(on(directory))
	return s
}

// immutableAre fails unless exactly these directories are immutable. They are given in order.
func (w *world) immutableAre(directories ...string) {
	w.t.Helper()
	immutable, _ := w.eye.ImmutablePaths()
	w.check(strings.Join(immutable, " ") == strings.Join(directories, " "), "immutable: %q, want %q", immutable, directories)
}

func TestDirectoryIsImmutableFromItsMountToItsUnmountOrDetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.ok(w.mount("v0", on("/b")))
		w.fails(w.mount("v0", volume.Mount{Directory: "/refused", FS: volume.XFS}), volume.NotBlank)
		w.immutableAre("/a", "/b")

		w.Occupy("/a", true)
		w.fails(w.unmount("/a"), volume.Busy)
		w.Occupy("/a", false)
		w.immutableAre("/a", "/b")

		w.ok(w.unmount("/a"))
		w.immutableAre("/b")
		w.ok(w.force("v0"))
		w.immutableAre()
	})
}

func TestMountThatTheKernelRefusesLeavesNothingImmutable(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.SetContent(disk(0).WWID, ext4)
		w.Lag("Mount", time.Second)
		mounting := w.meanwhile(func() error { return w.mount("v0", on("/a")) })
		time.Sleep(time.Second / 2)
		w.immutableAre("/a")
		other := ext4
		other.FS = volume.XFS
		w.SetContent(disk(0).WWID, other)
		w.fails(<-mounting, volume.Failed, "the kernel refused")
		w.status("v0")
		w.immutableAre()
	})
}

func TestImmutableAttributeOutlastsAShutdownAndStaysWhileTheVolumeIsDormant(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.attach(withDirectory(1, "/b"))
		w.upper.StartUnit("v0", upper.VolumeUnit{})
		w.BeginShutdown()
		w.stop()
		w.immutableAre("/a", "/b")
		w.check(w.upper.UnitActive("v0"), "lund stopped a unit at shutdown")

		w.Reboot()
		w.start()
		w.settle()
		w.immutableAre("/a", "/b")

		w.ok(w.unmount("/a"))
		w.immutableAre("/b")
		w.ok(w.detach("v1"))
		w.immutableAre()
	})
}

func TestDormantDirectoryStaysImmutableWhenItsMountFails(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.powerCut()
		w.settle()
		w.attach(spec(0, p1, p2))
		staysDormant := func() {
			w.t.Helper()
			w.settle()
			w.immutableAre("/a")
			mounts := w.status("v0").Mounts
			w.check(len(mounts) == 1 && mounts[0].State == volume.MountDormant, "mounts: %+v", mounts)
		}

		w.fails(w.mount("v0", volume.Mount{Directory: "/a", FS: volume.XFS}), volume.NotBlank)
		staysDormant()

		w.setAll(array.Silent)
		time.Sleep(time.Minute)
		w.fails(w.mount("v0", on("/a")), volume.Timeout)
		w.setAll(array.Serving)
		staysDormant()

		w.ok(w.unmount("/a"))
		w.immutableAre()
	})
}

func TestImmutableAttributeOutlastsDamageToItsRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.restartUnableToRead(records.Unreadable{File: "v0", Path: "/aside/v0.json", Err: errors.New("torn")})
		w.settle()
		w.immutableAre("/a")
	})
}

func TestInnerMountNamesTheDormantDirectoryThatItWaitsFor(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/srv/db"))
		w.powerCut()
		w.settle()
		w.attach(spec(1, p1))
		w.fails(w.mount("v1", on("/srv/db/wal")), volume.Timeout, `"/srv/db"`, "lunctl unmount")
		w.ok(w.unmount("/srv/db"))
		w.ok(w.mount("v1", on("/srv/db/wal")))
	})
}

func TestDirectoryStaysImmutableWhileAnotherVolumeListsIt(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.powerCut()
		w.settle()
		w.attach(withDirectory(1, "/a"))
		w.ok(w.detach("v0"))
		w.immutableAre("/a")
		w.ok(w.unmount("/a"))
		w.immutableAre()
	})
}

func TestDeclaredDirectoryIsImmutableBeforeTheArrayAnswers(t *testing.T) {
	inWorld(t, func(w *world) {
		w.setAll(array.Silent)
		outer, inner := withDirectory(0, "/srv/db"), withDirectory(1, "/srv/db/wal")
		inner.Portals = []volume.Portal{p3}
		w.declare(volume.Declarations{Specs: []volume.Spec{inner, outer}})
		w.immutableAre("/srv/db")

		w.SetPortal(p1, array.Serving)
		time.Sleep(time.Minute)
		w.immutableAre("/srv/db", "/srv/db/wal")

		w.declared.Specs = []volume.Spec{withDirectory(0, "/srv/new")}
		w.ok(w.force("v1"))
		w.powerCut()
		w.immutableAre("/srv/new")
	})
}

func TestMountsOfAnEarlierReleaseAreMadeImmutableAtTheStart(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.kill()
		w.ClearAllImmutable()
		w.start()
		w.immutableAre("/a")
	})
}

func TestKubeletsDirectoriesAreNeverImmutable(t *testing.T) {
	inWorld(t, func(w *world) {
		filesystem := pod(0, "/pod")
		filesystem.Mount.Once = true
		w.attach(filesystem)
		raw := spec(1, p1)
		raw.Labels = map[string]string{volume.DriverLabel: volume.CSIDriver}
		w.attach(raw)
		w.ok(w.mount("v1", volume.Mount{Directory: "/pod-device", Block: true}))
		w.attach(spec(2, p1))
		w.ok(w.mount("v2", volume.Mount{Directory: "/raw", Block: true}))
		w.restart()
		w.immutableAre("/raw")
	})
}

func TestRootFilesystemWithoutTheAttributeStopsNoMount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.RefuseImmutable()
		w.attach(withDirectory(0, "/a"))
		w.check(w.mounted("/a") && strings.Contains(w.journal(), "cannot make the mount point immutable"), "no mount, or no warning")
		w.ok(w.unmount("/a"))
	})
}

func TestUnitStopsWithTheLastMountAndWithADetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.ok(w.mount("v0", on("/b")))
		w.upper.StartUnit("v0", upper.VolumeUnit{StopTime: 5 * time.Second})

		w.ok(w.unmount("/b"))
		w.check(w.upper.UnitActive("v0") && w.status("v0").UnmountedFrom == "", "the unit went while a mount is left")
		w.ok(w.unmount("/a"))
		w.check(!w.upper.UnitActive("v0") && w.status("v0").UnmountedFrom == "/a", "the unit outlived the last mount")

		w.upper.StartUnit("v0", upper.VolumeUnit{StopTime: 5 * time.Second})
		w.fails(w.mount("v0", volume.Mount{Directory: "/a", FS: volume.XFS}), volume.NotBlank)
		w.check(w.upper.UnitActive("v0"), "a refused mount stopped the unit")
		w.ok(w.detach("v0"))
		w.check(!w.upper.UnitActive("v0"), "the unit outlived the volume")
	})
}

func TestReadOnlyMountDoesNotKeepTheUnitForAWritableOne(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.ok(w.mount("v0", volume.Mount{Directory: "/backup", ReadOnly: true}))
		w.upper.StartUnit("v0", upper.VolumeUnit{})

		w.ok(w.unmount("/a"))
		w.check(!w.upper.UnitActive("v0") && w.status("v0").UnmountedFrom == "/a", "the unit outlived the writable mount")
		w.ok(w.unmount("/backup"))
		w.ok(w.mount("v0", volume.Mount{Directory: "/backup", ReadOnly: true}))
		w.check(w.status("v0").UnmountedFrom == "/a", "a read-only mount passed for the writable one")

		w.ok(w.mount("v0", on("/a")))
		w.check(w.status("v0").UnmountedFrom == "", "the unmount is still remembered")
	})
}

func TestUnitThatAMountUnitRequiresStopsOnlyWithADetach(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(withDirectory(0, "/a"))
		w.upper.StartUnit("v0", upper.VolumeUnit{MountUnit: true})
		w.ok(w.unmount("/a"))
		w.check(w.upper.UnitActive("v0"), "the administrator's mount was stopped")
		w.ok(w.detach("v0"))
		w.check(!w.upper.UnitActive("v0"), "the unit outlived the volume")
	})
}

func TestDirectoryStaysImmutableUntilASlowServiceHasStopped(t *testing.T) {
	for name, call := range map[string]func(*world) error{
		"unmount": func(w *world) error { return w.unmount("/a") },
		"detach":  func(w *world) error { return w.force("v0") },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				w.attach(withDirectory(0, "/a"))
				w.upper.StartUnit("v0", upper.VolumeUnit{StopTime: 5 * time.Minute})
				w.ok(call(w))
				w.declare(volume.Declarations{})
				w.immutableAre("/a")
				time.Sleep(5 * time.Minute)
				w.immutableAre()
			})
		})
	}
}

func TestUnmountIsRememberedUntilAMountOrACallersAttach(t *testing.T) {
	inWorld(t, func(w *world) {
		s := spec(0, p1)
		s.Persistent = true
		unmountedFrom := func(want string) {
			w.t.Helper()
			got := w.status("v0").UnmountedFrom
			w.check(got == want, "UnmountedFrom is %q, want %q", got, want)
		}
		w.attach(s)
		w.ok(w.mount("v0", on("/a")))
		w.ok(w.unmount("/a"))
		w.powerCut()
		w.settle()
		unmountedFrom("/a")
		w.fails(w.mount("v0", volume.Mount{Directory: "/b", FS: volume.XFS}), volume.NotBlank)
		unmountedFrom("/a")

		w.ok(w.mount("v0", on("/b")))
		unmountedFrom("")
		w.ok(w.unmount("/b"))
		unmountedFrom("/b")
		w.attach(s)
		unmountedFrom("")
	})
}

func TestCrashAtEveryStepOfAnUnmountLeavesTheImmutableAttributeAsRecorded(t *testing.T) {
	stage := func(w *world) {
		s := withDirectory(0, "/a")
		s.Persistent = true
		w.attach(s)
		w.upper.StartUnit("v0", upper.VolumeUnit{})
	}
	after := func(w *world, rebooted bool) {
		if w.mounted("/a") {
			w.immutableAre("/a")
			return
		}
		w.immutableAre()
		w.check(w.status("v0").UnmountedFrom == "/a", "the unit could start on the bare directory")
		w.check(rebooted || !w.upper.UnitActive("v0"), "the unit is still active")
	}
	killEverywhere(t, stage, func(w *world) error { return w.unmount("/a") }, after, "UnmountAt", "StopVolumeUnit", "ClearImmutable")
}

func TestDirectoryOfAnFstabLineIsImmutableWhileTheLineExists(t *testing.T) {
	inWorld(t, func(w *world) {
		both, fstab := host.MountUnit{Directory: "/both", NamesVolume: true}, host.MountUnit{Directory: "/fstab", NamesVolume: true}
		w.attach(withDirectory(0, "/both"))
		synctest.Wait()
		w.upper.SetFstab(both, fstab, host.MountUnit{Directory: "/", NamesVolume: true})
		w.immutableAre("/both", "/fstab")

		w.ok(w.force("v0"))
		w.powerCut()
		w.immutableAre("/both", "/fstab")

		w.upper.FailSystemd(errors.New("no answer"))
		w.powerCut()
		w.immutableAre("/both", "/fstab")

		synctest.Wait()
		w.upper.SetFstab(fstab)
		w.upper.FailSystemd(nil)
		time.Sleep(time.Minute)
		w.immutableAre("/fstab")

		synctest.Wait()
		w.upper.SetFstab()
		w.immutableAre()
	})
}

func TestDirectoryOfALineWithAUUIDIsImmutableOnceItHasBeenSeenOnAVolume(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		mp, _ := w.eye.Map(disk(0).WWID)
		w.upper.SetFstab(host.MountUnit{Directory: "/ours"}, host.MountUnit{Directory: "/theirs"})
		w.immutableAre()

		w.AdminMount(mp.Device, "/ours")
		w.AdminMount("nbd0", "/theirs")
		time.Sleep(time.Minute)
		w.immutableAre("/ours")

		w.AdminUnmount("/ours")
		w.AdminMount("dm-99", "/ours") // as a forced detach leaves it
		time.Sleep(time.Minute)
		w.immutableAre("/ours")

		w.powerCut()
		w.immutableAre("/ours")

		w.AdminMount("nbd1", "/ours")
		time.Sleep(time.Minute)
		w.immutableAre()
	})
}

func TestAnInnerFstabDirectoryIsImmutableOnceTheOuterOneIsMounted(t *testing.T) {
	inWorld(t, func(w *world) {
		synctest.Wait()
		w.upper.SetFstab(host.MountUnit{Directory: "/srv/db", NamesVolume: true}, host.MountUnit{Directory: "/srv/db/wal", NamesVolume: true})
		w.immutableAre("/srv/db")

		w.AdminMount("dm-99", "/srv/db")
		time.Sleep(time.Minute)

		w.immutableAre("/srv/db", "/srv/db/wal")
	})
}
