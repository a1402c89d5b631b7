package csi

import (
	"fmt"
	"os"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/lund-storage/lund/dbus/client"
)

func TestWhatEachAccessModeAttaches(t *testing.T) {
	for want, c := range map[string]*spec.VolumeCapability{
		"true if-dead false {xfs true [noatime] false false true true}": filesystem(once),
		"false  true {xfs false [noatime] false false true true}":       filesystem(readers),
		"true if-dead false { false [] false false false false}":        block(oncePod),
		"false  false { false [] false false false false}":              block(writers),
	} {
		f := start(t)
		f.expect(f.stage(c), codes.OK, "Attach")
		if o := f.attached; fmt.Sprintf("%t %s %t %v", o.Exclusive, o.Takeover, o.ReadOnly, o.Mount) != want || o.CHAP.Secret != secret {
			t.Errorf("got %+v, want %s", o, want)
		}
	}
	f := start(t)
	f.expect(f.stage(filesystem(writers)), codes.FailedPrecondition, "", "needs volumeMode Block")
}

func TestAVolumeGoesOnlyAfterItsLastPod(t *testing.T) {
	for calls, c := range map[string]*spec.VolumeCapability{"Unmount Detach": filesystem(once), "Detach": block(once)} {
		f := start(t)
		f.expect(f.publish("/a", c, false), codes.NotFound, "")
		f.expect(f.stage(c), codes.OK, "Attach")
		f.expect(f.publish("/a", c, false), codes.OK, "Mount")
		f.expect(f.publish("/b", c, true), codes.OK, "Mount")
		if m := f.mounted; !m.ReadOnly || m.Format || m.Once == m.Block || m.Block != (c.GetBlock() != nil) || fmt.Sprint(m.Options) != fmt.Sprint(c.GetMount().GetMountFlags()) {
			t.Errorf("mounted with %+v", m)
		}
		f.expect(f.unpublish("/a"), codes.OK, "Unmount")
		f.expect(f.unpublish("/a"), codes.OK, "")
		f.expect(f.unstage("/staging"), codes.FailedPrecondition, "", "still published")
		f.expect(f.unpublish("/b"), codes.OK, "Unmount")
		f.expect(f.unstage("/staging"), codes.OK, calls)
		f.expect(f.unstage("/staging"), codes.OK, "")
	}
}

func TestAVolumeThatWasStagedOnceTakesNoOtherDiskAndNoFormat(t *testing.T) {
	f, c := start(t), filesystem(once)
	f.expect(f.stage(c), codes.OK, "Attach")
	f.expect(f.unstage("/staging"), codes.OK, "Unmount Detach")

	f.expect(f.stage(c), codes.OK, "Attach")

	if f.attached.WWID != "3600a" || f.attached.Mount.Format {
		t.Errorf("it was attached with %+v", f.attached)
	}
	f.volume = nil
	f.refuse(client.WrongDisk)
	f.expect(f.stage(c), codes.FailedPrecondition, "Attach", "has held data on disk 3600a")
}

func TestAVolumeThatIsInUseWhenTheDriverStartsIsPinned(t *testing.T) {
	f, c := start(t), filesystem(once)
	f.expect(f.stage(c), codes.OK, "Attach")
	f.node.pins.Dir = t.TempDir()

	f.expect(PinStaged(t.Context(), []client.Volume{*f.volume}, f.node.pins), codes.OK, "")

	f.volume = nil
	f.expect(f.stage(c), codes.OK, "Attach")
	if f.attached.WWID != "3600a" {
		t.Errorf("it was attached with %+v", f.attached)
	}
}

func TestNoPodGetsAVolumeWhoseDiskCannotBeRemembered(t *testing.T) {
	f := start(t)
	f.node.pins.Dir += "/missing"
	f.expect(f.stage(filesystem(once)), codes.Unavailable, "Attach", "cannot save")
}

func TestANewPodNeverGetsADeadVolume(t *testing.T) {
	for words, kill := range map[string]func(*client.Volume){
		"has died": func(v *client.Volume) { v.Mounts[0].State = client.MountFailed },
		"taken":    func(v *client.Volume) { v.Health = client.HealthFenced },
	} {
		f, c := start(t), filesystem(once)
		f.expect(f.stage(c), codes.OK, "Attach")
		kill(f.volume)
		f.expect(f.publish("/a", c, false), codes.FailedPrecondition, "", words)
	}
}

func TestCallsThatDoNotFitWhatIsStaged(t *testing.T) {
	f, c := start(t), filesystem(oncePod)
	f.expect(f.stage(c), codes.OK, "Attach")
	f.expect(f.stage(block(once)), codes.AlreadyExists, "")
	f.expect(f.publish("/a", block(once), false), codes.FailedPrecondition, "")
	f.expect(f.unstage("/elsewhere"), codes.OK, "")
	f.expect(f.publish("/a", c, false), codes.OK, "Mount")
	f.expect(f.publish("/a", c, false), codes.OK, "Mount")
	f.expect(f.publish("/b", c, false), codes.FailedPrecondition, "", "one target")
	f.refuse(client.Conflict)
	f.expect(f.publish("/a", c, true), codes.AlreadyExists, "Mount")
	f.expect(f.stage(filesystem(readers)), codes.AlreadyExists, "Attach")
}

func TestAfterARebootNothingIsPublishedAndAllCanBeUndone(t *testing.T) {
	f, c := start(t), filesystem(oncePod)
	f.expect(f.stage(c), codes.OK, "Attach")
	f.expect(f.publish("/a", c, false), codes.OK, "Mount")
	f.volume.State, f.volume.Mounts[0].State, f.volume.Mounts[1].State = client.StateDormant, client.MountDormant, client.MountDormant
	f.expect(f.publish("/a", c, false), codes.FailedPrecondition, "", "not staged")
	f.expect(f.unstage("/staging"), codes.OK, "Unmount Detach")
}

func TestAnotherCallersVolumeIsLeftAlone(t *testing.T) {
	f := start(t)
	f.volume = &client.Volume{Name: "db", Target: "iqn.b", Mounts: []client.Mount{{Directory: f.dir + "/staging"}}}
	f.expect(f.stage(filesystem(once)), codes.FailedPrecondition, "", "did not attach")
	f.expect(f.unpublish("/staging"), codes.OK, "")
	f.expect(f.unstage("/staging"), codes.OK, "")

	f.volume = &client.Volume{Name: "db", Reason: "its record is damaged"}
	f.expect(f.unstage("/staging"), codes.Unavailable, "", "damaged")
	f.expect(f.unpublish("/a"), codes.Unavailable, "", "damaged")
}

func TestUnpublishRemovesNoData(t *testing.T) {
	f := start(t)
	if err := os.MkdirAll(f.dir+"/a/data", 0o700); err != nil {
		t.Fatal(err)
	}
	f.expect(f.unpublish("/a"), codes.Internal, "", "not empty")
}

func TestACodeIsFinalOnlyIfNothingIsLeft(t *testing.T) {
	f, c := start(t), filesystem(once)
	f.refuse(client.Reserved)
	f.expect(f.stage(c), codes.FailedPrecondition, "Attach", "Reserved")
	f.refuse(client.Unsupported)
	f.expect(f.stage(c), codes.FailedPrecondition, "Attach", `exclusive: "false"`)
	f.before, f.after = func() error { return nil }, failure(client.Failed)
	f.expect(f.stage(c), codes.Unavailable, "Attach")
	f.expect(f.publish("/a", c, false), codes.Unavailable, "Mount")
	f.refuse(client.Fenced)
	f.expect(f.stage(c), codes.Unavailable, "Attach", "Fenced")
	f.expect(f.publish("/b", c, false), codes.FailedPrecondition, "Mount")
}

func TestAnErrorShowsNoSecret(t *testing.T) {
	f := start(t)
	f.before = func() error { return &client.Error{Kind: client.AuthenticationFailed, Message: "not " + secret} }
	f.expect(f.stage(filesystem(once)), codes.PermissionDenied, "Attach", "not (secret)")
}

func TestOneChangeAtATime(t *testing.T) {
	f := start(t)
	f.before = func() error {
		f.expect(f.unstage("/staging"), codes.Aborted, "Attach")
		return nil
	}
	f.expect(f.stage(filesystem(once)), codes.OK, "")
}

func TestExpand(t *testing.T) {
	f := start(t)
	expand := func(bytes int64) error {
		r, err := f.node.NodeExpandVolume(t.Context(), &spec.NodeExpandVolumeRequest{VolumeId: "db", VolumePath: "/a", CapacityRange: &spec.CapacityRange{RequiredBytes: bytes}})
		if err == nil && r.GetCapacityBytes() != 4096 {
			t.Errorf("got %v", r)
		}
		return err
	}
	f.expect(f.stage(block(once)), codes.OK, "Attach")
	f.expect(expand(4000), codes.OK, "Resize")
	f.expect(expand(4097), codes.OutOfRange, "Resize", "grow it on the array")
	f.refuse(client.Busy)
	f.expect(expand(4096), codes.Unavailable, "Resize")
}

func TestTheLUKSHeaderCountsTowardsAClaim(t *testing.T) {
	f := start(t)
	f.expect(f.stage(block(once)), codes.OK, "Attach")
	f.volume.Encrypted = true
	request := &spec.NodeExpandVolumeRequest{VolumeId: "db", VolumePath: "/a", CapacityRange: &spec.CapacityRange{RequiredBytes: 16<<20 + 4096}}
	_, err := f.node.NodeExpandVolume(t.Context(), request)
	f.expect(err, codes.OK, "Resize")
}

func TestUsageAndHealth(t *testing.T) {
	f := start(t)
	f.expect(f.stage(filesystem(once)), codes.OK, "Attach")
	f.expect(f.publish("", filesystem(once), false), codes.OK, "Mount")
	var want unix.Statfs_t
	if err := unix.Statfs(f.dir, &want); err != nil {
		t.Fatal(err)
	}
	stats, err := f.node.NodeGetVolumeStats(t.Context(), &spec.NodeGetVolumeStatsRequest{VolumeId: "db", VolumePath: f.dir})
	if err != nil || uint64(stats.GetUsage()[0].GetTotal()) != want.Blocks*uint64(want.Bsize) {
		t.Errorf("got %v, %v; want %+v", stats, err, want)
	}
	for health, want := range map[client.Health]string{
		client.HealthHealthy: "", client.HealthDegraded: "DEGRADED PathLost why", client.HealthFenced: "INACCESSIBLE VolumeFenced why",
	} {
		f.volume.Health, f.volume.Reason = health, "why"
		r, err := f.node.NodeGetVolumeHealth(t.Context(), &spec.NodeGetVolumeHealthRequest{VolumeId: "db"})
		var got string
		for _, s := range r.GetVolumeHealth().GetHealthStatuses() {
			got += fmt.Sprintf("%s %s %s", s.GetStatus(), s.GetReason(), s.GetMessage())
		}
		if err != nil || got != want {
			t.Errorf("%s: got %q, %v", health, got, err)
		}
	}
}
