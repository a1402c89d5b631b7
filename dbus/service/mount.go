package service

import (
	"context"
	"slices"
	"strings"

	"github.com/godbus/dbus/v5"

	"github.com/lund-storage/lund/daemon/volume"
)

func mount(ctx context.Context, c *call) ([]any, error) {
	m := volume.Mount{Directory: directoryArg(c, 1)}
	timeout := c.engine.Defaults().Wait.Timeout
	o := c.options(2)
	o.mount(&m)
	o.keepsExisting(&m)
	read(o, "read_only", &m.ReadOnly, asBool)
	read(o, "timeout", &timeout, asTimeout)
	if err := o.finish(); err != nil {
		return nil, err
	}
	return nil, c.engine.Mount(ctx, arg[string](c, 0), m, timeout)
}

func unmount(ctx context.Context, c *call) ([]any, error) {
	how := volume.Unmount{Timeout: c.engine.Defaults().Wait.Timeout}
	o := c.options(1)
	read(o, "force", &how.Force, asBool)
	read(o, "timeout", &how.Timeout, asTimeout)
	if err := o.finish(); err != nil {
		return nil, err
	}
	return nil, c.engine.Unmount(ctx, directoryArg(c, 0), how)
}

func aboutMount(c *call) subject {
	return subject{volume: arg[string](c, 0), directory: new(directoryArg(c, 1))}
}

// aboutUnmount finds the volume by its mount, since the caller gives only the directory.
func aboutUnmount(c *call) subject {
	directory := directoryArg(c, 0)
	for _, status := range c.engine.Volumes() {
		if slices.ContainsFunc(status.Mounts, func(m volume.MountStatus) bool { return m.Directory == directory }) {
			return subject{volume: status.Name, directory: &directory}
		}
	}
	return subject{directory: &directory}
}

// mount reads the options that only a mount has, and names one that was given, if any.
func (o *options) mount(to *volume.Mount) (given string) {
	first := len(o.known)
	read(o, "fs", &to.FS, asFilesystem)
	read(o, "format", &to.Format, asBool)
	read(o, "options", &to.Options, asMountOptions)
	read(o, "block", &to.Block, asBool)
	read(o, "nonempty", &to.NonEmpty, asBool)
	read(o, "once", &to.Once, asBool)
	read(o, "assume_unmounted", &to.AssumeUnmounted, asBool)
	for _, name := range o.known[first:] {
		if _, ok := o.given[name]; ok {
			return name
		}
	}
	return ""
}

// mountWithAttach returns the mount that an Attach asks for, or nil.
func (o *options) mountWithAttach(readOnly bool) *volume.Mount {
	m := volume.Mount{ReadOnly: readOnly}
	wanted, given := read(o, "directory", &m.Directory, asDirectory), o.mount(&m)
	if wanted {
		return &m
	}
	if given != "" {
		o.fail(invalid("option %s needs option directory", given))
	}
	return nil
}

func directoryArg(c *call, position int) string {
	return volume.TidyDirectory(arg[string](c, position))
}

func asDirectory(v dbus.Variant) (string, error) {
	s, err := asString(v)
	return volume.TidyDirectory(s), err
}

func asFilesystem(v dbus.Variant) (string, error) {
	s, err := asString(v)
	return strings.ToLower(s), err
}

func asMountOptions(v dbus.Variant) ([]string, error) {
	if s, ok := v.Value().(string); ok {
		return volume.SplitOptions(s), nil
	}
	texts, err := exactly[[]string](v, "a list of strings (as), or one string (s)")
	return volume.SplitOptions(texts...), err
}
