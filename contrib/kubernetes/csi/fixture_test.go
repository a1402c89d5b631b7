package csi

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/lund-storage/lund/contrib/kubernetes/pins"
	"github.com/lund-storage/lund/dbus/client"
)

const secret = "hunter2-hunter2"

// fixture is a lund with room for one volume, "db", and a driver on it.
type fixture struct {
	t    *testing.T
	node *node
	dir  string

	volume   *client.Volume
	calls    []string
	attached client.AttachOptions
	mounted  client.MountOptions
	before   func() error // runs before each change, which its error stops
	after    error        // comes despite the change
}

func start(t *testing.T) *fixture {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	f := &fixture{t: t, dir: dir, before: func() error { return nil }}
	f.node = &node{lund: f, pins: &pins.Store{Dir: t.TempDir()}}
	return f
}

func failure(kind client.Kind) error { return &client.Error{Kind: kind, Message: "no"} }

func (f *fixture) refuse(kind client.Kind) { f.before = func() error { return failure(kind) } }

func (f *fixture) change(name string, do func()) error {
	f.calls = append(f.calls, name)
	if err := f.before(); err != nil {
		return err
	}
	do()
	return f.after
}

func (f *fixture) add(directory string, m client.MountSettings) {
	if _, there := mountAt(f.volume.Mounts, directory); !there && directory != "" {
		f.volume.Mounts = append(f.volume.Mounts, client.Mount{Directory: directory, FS: m.FS, Options: m.Options, State: client.MountMounted})
	}
}

func (f *fixture) Attach(_ context.Context, name, target string, _ []string, _ uint64, o client.AttachOptions) (string, error) {
	return "", f.change("Attach", func() {
		f.attached = o
		if f.volume == nil {
			f.volume = &client.Volume{Name: name, Target: target, WWID: "3600a", Labels: o.Labels, State: client.StateAttached, Health: client.HealthHealthy, Size: 2048}
		}
		f.add(o.Directory, o.Mount)
	})
}

func (f *fixture) Mount(_ context.Context, _, directory string, o client.MountOptions) error {
	return f.change("Mount", func() { f.mounted = o; f.add(directory, o.MountSettings) })
}

func (f *fixture) Unmount(_ context.Context, directory string, _ client.UnmountOptions) error {
	return f.change("Unmount", func() {
		f.volume.Mounts = slices.DeleteFunc(slices.Clone(f.volume.Mounts), func(m client.Mount) bool { return m.Directory == directory })
	})
}

func (f *fixture) Detach(context.Context, string, client.DetachOptions) error {
	return f.change("Detach", func() { f.volume = nil })
}

func (f *fixture) Resize(context.Context, string, client.ResizeOptions) (uint64, error) {
	return 4096, f.change("Resize", func() {})
}

func (f *fixture) Volume(context.Context, string) (client.Volume, error) {
	if f.volume == nil {
		return client.Volume{}, failure(client.NotFound)
	}
	return *f.volume, nil
}

func (*fixture) Daemon(context.Context) (client.Daemon, error) {
	return client.Daemon{HostID: "c0de"}, nil
}

func filesystem(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	return &spec.VolumeCapability{
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{FsType: "xfs", MountFlags: []string{"noatime"}}},
	}
}

func block(mode spec.VolumeCapability_AccessMode_Mode) *spec.VolumeCapability {
	c := filesystem(mode)
	c.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	return c
}

const (
	once    = spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	oncePod = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	readers = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	writers = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
)

func (f *fixture) stage(c *spec.VolumeCapability) error {
	_, err := f.node.NodeStageVolume(f.t.Context(), &spec.NodeStageVolumeRequest{
		VolumeId: "db", StagingTargetPath: f.dir + "/staging", VolumeCapability: c,
		VolumeContext: map[string]string{"targetPortal": "192.0.2.17", "iqn": "iqn.2026-01.org.example:db", "lun": "0"},
		Secrets:       map[string]string{"node.session.auth.username": "db", "node.session.auth.password": secret},
	})
	return err
}

func (f *fixture) unstage(path string) error {
	_, err := f.node.NodeUnstageVolume(f.t.Context(), &spec.NodeUnstageVolumeRequest{VolumeId: "db", StagingTargetPath: f.dir + path})
	return err
}

func (f *fixture) publish(path string, c *spec.VolumeCapability, readOnly bool) error {
	_, err := f.node.NodePublishVolume(f.t.Context(), &spec.NodePublishVolumeRequest{
		VolumeId: "db", StagingTargetPath: f.dir + "/staging", TargetPath: f.dir + path, VolumeCapability: c, Readonly: readOnly,
	})
	return err
}

func (f *fixture) unpublish(path string) error {
	_, err := f.node.NodeUnpublishVolume(f.t.Context(), &spec.NodeUnpublishVolumeRequest{VolumeId: "db", TargetPath: f.dir + path})
	return err
}

// expect checks a result, and the changes that lund was asked for since the last check.
func (f *fixture) expect(err error, code codes.Code, calls string, words ...string) {
	f.t.Helper()
	if got := strings.Join(f.calls, " "); status.Code(err) != code || got != calls {
		f.t.Fatalf("got %v after %q, want %s after %q", err, got, code, calls)
	}
	f.calls = nil
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			f.t.Fatalf("%v lacks %q", err, word)
		}
	}
}
