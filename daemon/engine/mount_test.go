package engine_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/host"
	"github.com/lund-storage/lund/daemon/host/hosttest"
	"github.com/lund-storage/lund/daemon/host/hosttest/array"
	"github.com/lund-storage/lund/daemon/records"
	"github.com/lund-storage/lund/daemon/volume"
)

var ext4 = host.Content{FS: volume.Ext4, UUID: "an old uuid", Size: gib}

func on(directory string) volume.Mount { return volume.Mount{Directory: directory, Format: true} }

// pod is an attach as a shim makes it.
func pod(lun uint64, directory string) volume.Spec {
	s := spec(lun, p1, p2)
	s.Mount, s.AutoDetach = new(on(directory)), true
	s.Mount.AssumeUnmounted = true
	return s
}

func (w *world) mount(name string, m volume.Mount) error {
	return w.lund.Mount(context.Background(), name, m, 90*time.Second)
}

func (w *world) unmount(directory string) error {
	return w.lund.Unmount(context.Background(), directory, volume.Unmount{Timeout: 90 * time.Second})
}

func (w *world) mounted(directory string) bool {
	there, _ := w.eye.MountsAt(directory)
	return len(there) == 1 && there[0].Device != ""
}

func TestMountsComeAndGoByTheirDirectories(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fails(w.mount("v0", on("/a")), volume.NotFound)
		w.attach(spec(0, p1, p2))
		w.fails(w.mount("v0", volume.Mount{Directory: "/a"}), volume.Failed, "give format")
		w.fails(w.mount("v0", volume.Mount{Directory: "/a", Format: true, Options: []string{"nonsense"}}), volume.InvalidArgs)
		w.check(w.Count("Format") == 0, "formatted for a mount that could not work")
		for _, directory := range []string{"/a", "/b", "/a"} {
			w.ok(w.mount("v0", on(directory)))
		}
		s := w.becomes(0, "v0", volume.Healthy, 2)
		w.check(len(s.Mounts) == 2 && s.Mounts[1].State == volume.Mounted && s.Mounts[1].FS == volume.Ext4, "got %+v", s.Mounts)
		w.check(w.Count("Format") == 1 && w.Count("Fsck") == 0, "%d formats, %d checks", w.Count("Format"), w.Count("Fsck"))
		w.fails(w.detach("v0"), volume.Busy, "mounted on")

		w.restart()
		w.Occupy("/a", true)
		w.fails(w.unmount("/a"), volume.Busy, "a shell")
		w.Occupy("/a", false)
		w.settle()
		w.check(w.mounted("/a"), "a refused unmount happened later")
		for _, directory := range []string{"/a", "/b", "/a", "/never"} {
			w.ok(w.unmount(directory))
		}
		w.ok(w.mount("v0", on("/a")))
		w.check(w.Count("Format") == 1 && w.Count("Fsck") == 1, "%d formats, %d checks", w.Count("Format"), w.Count("Fsck"))
		w.Occupy("/a", true)
		w.ok(w.lund.Unmount(context.Background(), "/a", volume.Unmount{Force: true, Timeout: time.Minute}))
		w.ok(w.mount("v0", on("/b")))
		w.ok(w.force("v0"))
		w.clean()
	})
}

func TestNothingIsMountedUntilTheAttachHasItsPaths(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Silent)
		w.fails(w.try(pod(0, "/a"), atLeast(2)), volume.TooFewPaths)
		w.check(w.Count("Inspect") == 0, "it went ahead")
		w.clean()
	})
}

func TestMountsThatCannotGoTogether(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		w.fails(w.try(pod(1, "/a"), atLeast(1)), volume.Conflict, `"v0"`)
		w.fails(w.mount("v0", volume.Mount{Directory: "/raw", Block: true}), volume.Conflict)
		w.fails(w.mount("v0", volume.Mount{Directory: "/b", FS: volume.XFS}), volume.NotBlank)
		w.AdminMount("", "/theirs")
		w.fails(w.mount("v0", on("/theirs")), volume.Conflict, "tmpfs")
		w.fails(w.unmount("/theirs"), volume.Conflict, "tmpfs", "umount")
		w.AdminMount("", "/a")
		w.fails(w.unmount("/a"), volume.Busy, "tmpfs")
		w.AdminUnmount("/a")
		w.AdminUnmount("/theirs")

		w.attach(spec(1, p1))
		w.ok(w.mount("v1", volume.Mount{Directory: "/raw", Block: true, ReadOnly: true}))
		w.check(w.mapOf(1).ReadOnly && w.Content(disk(1).WWID).Blank, "a raw reader could write")
		w.fails(w.mount("v1", volume.Mount{Directory: "/raw2", Block: true}), volume.Conflict)
	})
}

func TestPodThatLeavesNeverRobsOneThatArrives(t *testing.T) {
	for delay := time.Duration(0); delay < 150*time.Millisecond; delay += 4 * time.Millisecond {
		inWorld(t, func(w *world) {
			w.attach(pod(0, "/old"))
			leaving := w.meanwhile(func() error { return w.unmount("/old") })
			time.Sleep(delay)
			w.attach(pod(0, "/new"))
			w.ok(<-leaving)
			w.settle()
			w.check(w.mounted("/new") && !w.mounted("/old"), "the host has %v", w.Contents())
			w.ok(w.unmount("/new"))
			w.clean()
		})
	}
}

func TestAutomaticDetachThatIsRefusedIsRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		device := w.device("v0")
		w.Use(device, "a container")
		w.fails(w.unmount("/a"), volume.Busy, "it is unmounted", "a container")
		w.restart()
		time.Sleep(time.Hour)
		w.Use(device, "")
		time.Sleep(10 * time.Second)
		w.clean()
	})
}

func TestPodsAfterAReboot(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/deleted"))
		w.attach(pod(1, "/back"))
		w.attach(pod(1, "/forgotten"))
		w.powerCut()
		w.ok(w.unmount("/deleted"))
		w.attach(pod(1, "/back"))
		w.settle()
		w.check(w.mounted("/back") && !w.mounted("/forgotten") && len(w.lund.Volumes()) == 1, "the host has %v", w.Contents())
		w.ok(w.unmount("/back"))
		w.clean()
	})
}

func TestShutDownFilesystemIsFailedUntilMountedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		w.setAll(array.Silent)
		time.Sleep(time.Hour)
		w.FailFilesystem(w.device("v0"))
		w.setAll(array.Serving)
		for range 200 {
			w.check(w.status("v0").Health != volume.Healthy, "a failed filesystem was called healthy")
			time.Sleep(5 * time.Millisecond)
		}
		w.restart()
		s := w.becomes(time.Second, "v0", volume.HealthFailed, 2)
		w.check(strings.Contains(s.Reason, "shut down") && s.Mounts[0].State == volume.MountFailed, "got %+v", s)
		w.fails(w.mount("v0", on("/a")), volume.Failed, "shut down")
		w.fails(w.mount("v0", on("/b")), volume.Failed, "shut down")
		w.ok(w.unmount("/a"))
		w.ok(w.mount("v0", on("/a")))
		w.check(len(w.becomes(0, "v0", volume.Healthy, 2).Mounts) == 1, "a refused mount stayed")
	})
}

func TestMountRemovedByHandComesBackUnlessADetachFollows(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		w.AdminUnmount("/a")
		w.becomes(time.Second, "v0", volume.Degraded, 2)
		w.becomes(10*time.Second, "v0", volume.Healthy, 2)
		w.check(w.mounted("/a"), "not mounted")
		w.AdminUnmount("/a")
		time.Sleep(time.Second)
		w.ok(w.detach("v0"))
		w.clean()
	})
}

func TestMountWithOnceComesBackOnlyIfAsked(t *testing.T) {
	for name, meanwhile := range map[string]func(*world){
		"at once":          func(*world) {},
		"across a restart": (*world).restart,
		"on a full state disk": func(w *world) {
			time.Sleep(time.Minute)
			w.locked(func() { w.diskFull = false })
		},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(w *world) {
				s := pod(0, "/a")
				s.Mount.Once = true
				for range 2 {
					w.attach(s)
					w.check(w.mounted("/a"), "not mounted")
					w.locked(func() { w.diskFull = name == "on a full state disk" })
					w.AdminUnmount("/a")
					meanwhile(w)
					w.settle()
					got := w.becomes(0, "v0", volume.Healthy, 2)
					w.check(!w.mounted("/a") && got.Mounts[0].State == volume.MountDormant, "got %+v", got.Mounts)
				}
				w.ok(w.unmount("/a"))
				w.clean()
			})
		})
	}
}

func TestResizeGrowsTheFilesystemNowOrAtItsNextMount(t *testing.T) {
	inWorld(t, func(w *world) {
		grow := func(size uint64) {
			w.SetLUN(iqn, 0, hosttest.LUN{WWID: disk(0).WWID, Size: size})
			_, err := w.resize("v0")
			w.ok(err)
		}
		w.attach(spec(0, p1, p2))
		w.ok(w.mount("v0", on("/a")))
		grow(2 * gib)
		w.check(w.Content(disk(0).WWID).Size == 2*gib, "the filesystem did not grow")
		w.ok(w.unmount("/a"))
		grow(3 * gib)
		w.ok(w.mount("v0", on("/a")))
		w.settle()
		w.check(w.Content(disk(0).WWID).Size == 3*gib, "the filesystem did not catch up")
	})
}

func TestDeclaredMountsComeInOrderAndGoAtShutdown(t *testing.T) {
	inWorld(t, func(w *world) {
		outer, inner := spec(0, p1), spec(1, p2)
		outer.Mount, inner.Mount = new(on("/srv/db")), new(on("/srv/db/wal"))
		w.SetPortal(p1, array.Refusing)
		w.declare(volume.Declarations{Specs: []volume.Spec{outer, inner}})
		time.Sleep(time.Minute)
		w.check(!w.mounted("/srv/db/wal"), "mounted on a directory that will be hidden")
		w.SetPortal(p1, array.Serving)
		w.becomes(20*time.Second, "v1", volume.Healthy, 1)

		w.Occupy("/srv/db", true)
		time.AfterFunc(5*time.Second, func() { w.Occupy("/srv/db", false) })
		w.BeginShutdown()
		w.stop()
		w.holds(nil)

		w.Reboot()
		inner.Mount = new(on("/srv/wal"))
		w.declared.Specs[1] = inner
		w.start()
		w.settle()
		w.check(w.mounted("/srv/db") && w.mounted("/srv/wal") && !w.mounted("/srv/db/wal"), "the host has %v", w.Contents())
	})
}

func TestNothingIsMountedDuringAShutdown(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		w.BeginShutdown()
		w.AdminUnmount("/a")
		time.Sleep(time.Minute)
		w.check(!w.mounted("/a"), "mounted behind systemd's back")
	})
}

// After a crash at any step of a pod's arrival or departure, kubelet's next call is enough.
func TestCrashAtEveryStepOfAPod(t *testing.T) {
	for _, retry := range []bool{false, true} {
		after := func(w *world, _ bool) {
			if retry {
				w.attach(pod(0, "/a"))
				w.check(w.mounted("/a") && w.Content(disk(0).WWID).FS == volume.Ext4, "the host has %v", w.Contents())
			}
			w.ok(w.unmount("/a"))
			w.clean()
		}
		killEverywhere(t, func(*world) {}, func(w *world) error { return w.try(pod(0, "/a"), atLeast(2)) }, after,
			"Save", "Inspect", "Format", "Format's end", "Mount")
		killEverywhere(t, func(w *world) { w.attach(pod(0, "/a")) }, func(w *world) error { return w.unmount("/a") }, after,
			"UnmountAt", "Flush", "RemoveMap", "Delete")
	}
}

func TestBlockMountNeverOutlivesItsDevice(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(spec(0, p1))
		w.ok(w.mount("v0", volume.Mount{Directory: "/raw", Block: true}))
		w.AdminFlush(disk(0).WWID)
		time.Sleep(100 * time.Millisecond)
		there, _ := w.eye.MountsAt("/raw")
		w.check(len(there) == 0, "the file still has the old device's number: %+v", there)
		w.becomes(2*time.Second, "v0", volume.Healthy, 1)
		w.check(w.mounted("/raw"), "it was not bound again")
	})
}

func TestFailedAttachOfAnAttachedVolumeMountsNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		w.SetPortal(p2, array.Silent)
		w.attach(pod(0, "/a"))
		w.fails(w.try(pod(0, "/b"), atLeast(2)), volume.TooFewPaths)
		w.check(w.Count("Mount") == 1, "it was mounted with too few paths")
		w.fails(w.mount("v0", volume.Mount{Directory: "/a", FS: volume.XFS}), volume.Conflict)
		w.ok(w.unmount("/a"))
		w.clean()
	})
}

func TestPodWhoseMountFailsAfterARebootCanStillBeCleanedUp(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		w.powerCut()
		w.SetContent(disk(0).WWID, host.Content{Other: "data"})
		w.fails(w.try(pod(0, "/a"), atLeast(1)), volume.NotBlank)
		w.ok(w.unmount("/a"))
		w.clean()
	})
}

func TestUnmountDoesNotClaimSuccessForAnUnreadableRecord(t *testing.T) {
	inWorld(t, func(w *world) {
		w.attach(pod(0, "/a"))
		w.restartUnableToRead(records.Unreadable{File: "v0", Path: "/aside/v0.json"})
		w.fails(w.unmount("/a"), volume.Failed, "cannot be read")
		w.ok(w.unmount("/b"))
	})
}

func TestDeclaredVolumeIsNeverHealthyWithoutAMount(t *testing.T) {
	inWorld(t, func(w *world) {
		first, second := spec(0, p1), spec(1, p1)
		first.Mount, second.Mount = new(on("/srv/db")), new(on("/srv/db"))
		w.declare(volume.Declarations{Specs: []volume.Spec{first}})
		w.declare(volume.Declarations{Specs: []volume.Spec{first, second}})
		s := w.becomes(10*time.Second, "v1", volume.HealthFailed, 1)
		w.check(len(s.Mounts) == 1 && s.Mounts[0].State == volume.MountFailed, "got %+v", s)
		w.settle()

		first.ReadOnly = true // which is refused
		w.declared.Specs = []volume.Spec{first}
		w.powerCut()
		w.settle()
		w.check(w.mounted("/srv/db"), "the host has %v", w.Contents())
	})
}
