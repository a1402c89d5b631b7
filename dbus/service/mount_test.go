package service

import (
	"context"
	"reflect"
	"testing"
	"time"

	"github.com/lund-storage/lund/daemon/volume"
	"github.com/lund-storage/lund/dbus/api"
	"github.com/lund-storage/lund/dbus/bustest"
)

func mounted(name, directory string) volume.Status {
	status := healthy(name)
	status.Mounts = []volume.MountStatus{{Directory: directory, FS: volume.XFS, State: volume.Mounted}}
	return status
}

func TestMountAndUnmountReachTheEngine(t *testing.T) {
	f := start(t)
	must(t, f.call("Mount", "db", "/srv//db/", opts{}).Err)
	must(t, f.call("Mount", "db", "/srv/../db", opts{
		"fs": "XFS", "format": true, "read_only": true, "options": `noatime, context="a,b"`, "nonempty": true, "timeout": 1,
	}).Err)
	must(t, f.callWith("Mount", opts{"block": true, "options": []string{"a,b", "c"}}).Err)
	must(t, f.call("Unmount", "/srv/./db/", opts{}).Err)
	must(t, f.callWith("Unmount", opts{"force": true, "timeout": "1s"}).Err)
	want := []any{
		mountRequest{"db", volume.Mount{Directory: "/srv/db"}, defaults.Wait.Timeout},
		mountRequest{"db", volume.Mount{
			Directory: "/srv/../db", FS: "xfs", Format: true, ReadOnly: true, Options: []string{"noatime", `context="a,b"`}, NonEmpty: true,
		}, time.Second},
		mountRequest{"db", volume.Mount{Directory: "/srv/db", Block: true, Options: []string{"a", "b", "c"}}, defaults.Wait.Timeout},
		unmountRequest{"/srv/db", volume.Unmount{Timeout: defaults.Wait.Timeout}},
		unmountRequest{"/srv/db", volume.Unmount{Force: true, Timeout: time.Second}},
	}
	if got := f.engine.take(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	f.engine.do(func(context.Context) error { return volume.Errorf(volume.NotBlank, "it holds LVM") })
	wantError(t, f.callWith("Mount", nil).Err, "org.lund.iscsi1.Error.NotBlank", "LVM")
}

func TestAttachMountsInTheSameStep(t *testing.T) {
	f := start(t)
	for _, c := range []struct {
		options opts
		want    volume.Spec
	}{
		{opts{"read_only": true, "auto_detach": true}, volume.Spec{ReadOnly: true, AutoDetach: true}},
		{opts{"directory": ""}, volume.Spec{Mount: &volume.Mount{}}},
		{opts{"directory": "/a/", "read_only": true}, volume.Spec{ReadOnly: true, Mount: &volume.Mount{Directory: "/a", ReadOnly: true}}},
		{opts{"directory": "/a", "options": "ro"}, volume.Spec{Mount: &volume.Mount{Directory: "/a", Options: []string{"ro"}}}},
	} {
		must(t, f.callWith("Attach", c.options).Err)
		spec := f.engine.take()[0].(attachRequest).Spec
		if got := (volume.Spec{ReadOnly: spec.ReadOnly, AutoDetach: spec.AutoDetach, Mount: spec.Mount}); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%v: got %+v with mount %+v", c.options, got, got.Mount)
		}
	}
}

func TestBadMountOptionsAreNamed(t *testing.T) {
	f := start(t)
	for name, value := range (opts{"fs": "xfs", "format": false, "options": "ro", "block": true, "nonempty": true}) {
		wantError(t, f.callWith("Attach", opts{name: value}).Err, invalidArgs, name+" needs option directory")
		wantError(t, f.callWith("Mount", opts{name: 1}).Err, invalidArgs, "option "+name)
		wantError(t, f.callWith("Unmount", opts{name: value}).Err, invalidArgs, "unknown option")
	}
	wantError(t, f.callWith("Attach", opts{"directory": true}).Err, invalidArgs, "option directory")
	if got := f.engine.take(); got != nil {
		t.Errorf("the engine was asked %+v", got)
	}
}

func TestLeaveToAttachIsNotLeaveToMount(t *testing.T) {
	for granted, missing := range map[string]string{"attach": "mount", "mount": "attach"} {
		t.Run(granted, func(t *testing.T) {
			f := startForStranger(t)
			f.decidingPolkit(func(action string) polkitVerdict {
				return polkitVerdict{Authorized: action == api.BusName+"."+granted}
			})
			wantError(t, f.callWith("Attach", opts{"directory": "/srv/db"}).Err, accessDenied, api.BusName+"."+missing)
			if got := f.engine.take(); got != nil {
				t.Errorf("the engine was asked %+v", got)
			}
			must(t, f.callWith(map[string]string{"attach": "Attach", "mount": "Mount"}[granted], nil).Err)
		})
	}
}

func TestPolkitLearnsTheVolumeAndTheDirectory(t *testing.T) {
	f := startForStranger(t)
	f.engine.set(mounted("logs", "/srv/logs"))
	questions := f.fakePolkit(polkitVerdict{Authorized: true})
	next := func(verb, name, directory string) {
		t.Helper()
		if got := bustest.Receive(t, questions); got.action != api.BusName+"."+verb || got.volume != name || got.directory != directory {
			t.Errorf("got %+v, want %s of %q on %q", got, verb, name, directory)
		}
	}
	must(t, f.callWith("Attach", opts{"directory": "/srv//db"}).Err)
	next("attach", "db", "/srv/db")
	next("mount", "db", "/srv/db")
	must(t, f.call("Unmount", "/srv/logs/", opts{}).Err)
	next("mount", "logs", "/srv/logs")
	must(t, f.call("Mount", "db", "/srv/../opt", opts{}).Err)
	next("mount", "db", "")
}
